"""opconform.check: the verdict on one torch function."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._adapters.reference import ReferenceAdapter
from ._adapters.torch import TorchAdapter
from ._backend import Arithmetic, Backend, Implementation, Unsupported
from ._case import Case
from ._checks import CHECKS
from ._dtypes import usual_dtype
from ._errors import UsageError, require_known
from ._failures import save_files
from ._forking import safest_worker
from ._operator import Operator
from ._registry import Registry, load_registry
from ._replay import read_saved, replay, require_usable
from ._repro import FUNCTION_BACKEND
from ._results import Failure, Result, fails_run, run_problems
from ._session import Session
from ._settings import CHECK_CASES, Settings
from ._subject import Death, Subject

DEFAULT_CHECKS = ("values", "gradients", "golden", "layouts", "memory", "reuse")


@dataclass(frozen=True, repr=False)
class Report:
    results: Sequence[Result]
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Something was compared, and all of it held."""
        records = [result.record() for result in self.results]
        return not (run_problems(records) or any(map(fails_run, records)))

    @property
    def cases(self) -> int:
        return sum(result.cases for result in self.results)

    @property
    def failures(self) -> list[Failure]:
        return [result.failure for result in self.results if result.failure]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [
            f"{r.op} {r.check} {r.backend} {r.dtype}: {r.status}, {r.cases} cases"
            + (f": {r.message}" if r.message else "")
            for r in self.results
        ]
        return "\n".join([*lines, *run_problems(r.record() for r in self.results), *self.notes])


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
    """Checks `kernel(*tensors, **attrs)` against an operator's reference, in a child process.

    In each dtype it stops at the first check that fails. docs/check.md explains the arguments.
    """
    if not callable(kernel):
        raise UsageError(f"the kernel must be a function of torch tensors, not {kernel!r}")
    notes = []
    if callable(op) and examples is not None:
        from ._examples import describe

        described = describe(op, kernel, examples)
        op, kernel, notes = described.op, described.kernel, described.notes
        dtypes = described.dtypes if dtypes is None else dtypes
    elif not isinstance(op, str | Operator) or examples is not None:
        raise UsageError(
            "the first argument must be an operator's name, an Operator, or a reference function "
            "together with examples=[...]"
        )
    elif isinstance(op, str):
        op = load_registry().operator(op)
    dtype_names = [str(dtype).removeprefix("torch.") for dtype in _listed(dtypes)]
    for dtype in dtype_names:
        require_known(f"dtype of {op.name}", dtype, op.dtypes)
    for name in _listed(checks):
        require_known("check", name, CHECKS)

    adapter = TorchAdapter(str(device), list(map(Path, _listed(libraries))))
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

    worker_type, warning = safest_worker(str(device))
    with Session(registry, settings, worker_type) as session:
        if cases is None:
            results = list(_generated(session, op, backend, dtype_names, checks))
        else:
            results = list(_replayed(session, backend, map(Path, _listed(cases))))
    if warning and any(result.cases for result in results):
        notes.append(warning)
    report = Report(results, notes)
    for failure in report.failures:
        save_files(failure.files, settings.failure_folder)
    return report


def _listed(values: Any) -> list[Any]:
    """One name, given bare, is not a list of its letters."""
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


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
