"""opconform.check: the verdict on one torch function."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opconform._backends.reference.adapter import ReferenceAdapter
from opconform._backends.torch.forking import safest_worker
from opconform._backends.torch.function import FunctionAdapter
from opconform._run.checks import CHECKS
from opconform._run.failures import save_files
from opconform._run.registry import load_registry
from opconform._run.repro import FUNCTION_BACKEND
from opconform._run.session import Session
from opconform._run.settings import CHECK_CASES, Settings
from opconform._run.subject import Death, Subject
from opconform._spec import Backend, Case, Implementation, Operator, Registry, Result, as_list
from opconform._spec.declarations import Arithmetic, Unsupported
from opconform._spec.dtypes import usual_dtype
from opconform._spec.errors import UsageError, require_known

from .replay import read_saved, replay, require_usable
from .report import Report

DEFAULT_CHECKS = ("values", "gradients", "golden", "layouts", "memory", "reuse")


@contextmanager
def _with_autograd() -> Iterator[None]:
    """Whatever the caller has turned off, or all gradients would be 0 on both sides."""
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        yield


@_with_autograd()
def check(
    op: str | Operator | Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    examples: Sequence[Any] | None = None,
    dtypes: Sequence[str] | None = None,
    seed: int = 0,
    checks: Sequence[str] | None = None,
    device: str = "cpu",
    arithmetic: str = "float32",
    cases: Sequence[str | os.PathLike[str]] | None = None,
    supports: Callable[[Case], object] | None = None,
    gradients: bool = True,
    shrink: bool = True,
    libraries: Sequence[str | os.PathLike[str]] = (),
) -> Report:
    """Tests whether a function of torch tensors gives the same results and gradients as a
    reference.

    `op` is the name of an operator in the catalogue, an Operator, or a plain function together with
    `examples` of calls to it. The kernel runs in a child process, on some 200 generated cases. In
    each dtype it stops at the first check that fails. docs/check.md explains the other arguments.
    """
    if not callable(kernel):
        raise UsageError(f"the kernel must be a function of torch tensors, not {kernel!r}")
    notes = []
    if callable(op) and examples is not None:
        from .examples import describe

        described = describe(op, kernel, examples)
        op, kernel, notes = described.op, described.kernel, described.notes
        dtypes = described.dtypes if dtypes is None else dtypes
        if str(device) == "cpu" != described.device:
            notes.append(f"the kernel ran on the CPU, not on {described.device}: see `device`")
    elif not isinstance(op, str | Operator) or examples is not None:
        raise UsageError(
            "the first argument must be an operator's name, an Operator, or a reference function "
            "together with examples=[...]"
        )
    elif isinstance(op, str):
        op = load_registry().operator(op)
    device = str(device)
    dtype_names = [str(dtype).removeprefix("torch.") for dtype in _listed(dtypes)]
    for dtype in dtype_names:
        require_known(f"dtype of {op.name}", dtype, op.dtypes)
    for name in _listed(checks):
        require_known("check", name, CHECKS)

    adapter = FunctionAdapter(device, list(map(Path, _listed(libraries))), arithmetic)
    backend = Backend(FUNCTION_BACKEND, adapter, ["torch"], own_code=True)
    registry = Registry().add(
        op,
        backend,
        Backend("reference", ReferenceAdapter(), ["reference"]),
        Implementation("torch", op.name, kernel, gradients=gradients, exports=True),
        Arithmetic(backend.name, op.name, arithmetic),
    )
    if supports is not None:
        reason = "the kernel's `supports` declines it"
        registry.add(Unsupported(backend.name, op.name, reason, when=lambda c: not supports(c)))
    settings = Settings(seed, CHECK_CASES, shrink)
    if dtypes is None:
        dtype_names = [usual_dtype(op.dtypes)]

    with Session(registry, settings, safest_worker(device)) as session:
        if cases is None:
            results = list(_generated(session, op, backend, dtype_names, checks))
        else:
            results = list(_replayed(session, backend, map(Path, _listed(cases))))
        if any(result.cases for result in results):
            notes += session.warnings
    report = Report(results, notes)
    for failure in report.failures:
        save_files(failure.files, settings.failure_folder)
    return report


def _listed(values: Any) -> list[Any]:
    """Returns any iterable as a list; a single string becomes one item."""
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_many else as_list(values)


def _generated(
    session: Session,
    op: Operator,
    backend: Backend,
    dtypes: Sequence[str],
    checks: Sequence[str] | None,
) -> Iterator[Result]:
    for dtype in dtypes:
        applicable = Subject(session.registry, op, backend, dtype).checks()
        names = (
            [n for n in DEFAULT_CHECKS if n in applicable] if checks is None else _listed(checks)
        )
        for name in names:
            yield (result := session.result(op, backend, dtype, name))
            if result.failure and isinstance(result.failure.verdict, Death):
                return
            if result.failure:
                break


def _replayed(session: Session, backend: Backend, paths: Iterable[Path]) -> Iterator[Result]:
    for saved in read_saved(paths, session.registry.operator):
        require_usable(session, saved)
        yield replay(session, saved, backend)
