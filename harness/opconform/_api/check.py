"""opconform.check: the verdict on one torch function."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opconform._backends.reference.adapter import ReferenceAdapter
from opconform._backends.torch.forking import safest_worker
from opconform._backends.torch.function import FunctionAdapter
from opconform._cases.draw import Draw
from opconform._process import Worker
from opconform._run.checks import CHECKS
from opconform._run.failures import save_files
from opconform._run.registry import load_registry
from opconform._run.repro import FUNCTION_BACKEND
from opconform._run.session import Session
from opconform._run.settings import CHECK_CASES, PROFILES, SURROUNDINGS, Settings, Surroundings
from opconform._spec import Backend, Case, Implementation, Operator, Registry, Result, as_list
from opconform._spec.declarations import Arithmetic, Unsupported
from opconform._spec.dtypes import usual_dtype
from opconform._spec.errors import UsageError, require_known

from .check_run import CheckRun
from .pacing import Clock
from .replay import read_saved, replay, require_usable
from .report import Report

if TYPE_CHECKING:
    from .examples import Described

USUAL_SECONDS = 30  # For each dtype of a reference with examples, whose cost is anyone's guess.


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
    examples: Sequence[Any] | Callable[[Draw], Any] | None = None,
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
    fixed: Sequence[str] | Mapping[str, int | Sequence[int] | None] = (),
    effort: float | None = None,
    time_limit: float | None = None,
    keep_going: bool = False,
) -> Report:
    """Tests whether a function of torch tensors gives the same results and gradients as a
    reference.

    `op` is the name of an operator in the catalogue, an Operator, or a plain function together with
    `examples` of calls to it. The kernel runs in a child process, on some 200 generated cases. In
    each dtype it stops at the first check that fails. docs/check.md explains the other arguments.
    """
    if not callable(kernel):
        raise UsageError(f"the kernel must be a function of torch tensors, not {kernel!r}")
    surroundings = SURROUNDINGS.get() or Surroundings()
    effort = PROFILES[surroundings.profile] / PROFILES["default"] if effort is None else effort
    for label, number in (("effort", effort), ("time_limit", time_limit)):
        if number is not None and not (isinstance(number, int | float) and number > 0):
            raise UsageError(f"{label} must be a positive number, not {number!r}")
    if effort == math.inf:
        raise UsageError("effort must be finite")
    names = None if checks is None else _listed(checks)
    for name in names or ():
        require_known("check", name, CHECKS)
    asked = [str(dtype).removeprefix("torch.") for dtype in _listed(dtypes)]
    usual_seconds = USUAL_SECONDS * max(effort, 1) if examples is not None else math.inf
    clock = Clock(time_limit or usual_seconds * max(len(asked), 1), time_limit is not None)

    device, count = str(device), math.ceil(CHECK_CASES * effort)
    worker_type = safest_worker(device)
    targets = _targets(op, kernel, examples, fixed, effort, clock)
    if cases is not None:
        targets = _reading(targets, list(map(Path, _listed(cases))))
    results, notes, workers = list[Result](), list[str](), list[Worker]()
    clock.kernel_seconds = lambda: sum(worker.seconds for worker in workers)
    for number, target in enumerate(targets):
        op, notes = target.op, notes + target.notes
        for dtype in asked:
            require_known(f"dtype of {op.name}", dtype, op.dtypes)
        if device == "cpu" != target.device:
            notes.append(f"the kernel ran on the CPU, not on {target.device}: see `device`")
        adapter = FunctionAdapter(device, list(map(Path, _listed(libraries))), arithmetic)
        backend = Backend(FUNCTION_BACKEND, adapter, ["torch"], own_code=True)
        registry = Registry().add(
            op,
            backend,
            Backend("reference", ReferenceAdapter(), ["reference"]),
            Implementation("torch", op.name, target.kernel, gradients=gradients, exports=True),
            Arithmetic(backend.name, op.name, arithmetic),
        )
        if supports is not None:
            reason = "the kernel's `supports` declines it"
            registry.add(Unsupported(backend.name, op.name, reason, when=lambda c: not supports(c)))
        settings = Settings(
            seed or surroundings.seed,
            target.near.affordable(count) if target.near else count,
            shrink,
            failure_folder=surroundings.failure_folder,
            keep_going=keep_going or surroundings.keep_going,
        )
        with Session(registry, settings, worker_type) as session:
            workers.append(session.worker(backend))
            run = CheckRun(session, op, backend, clock, target.near)
            if cases is None:
                run.run(
                    target.dtypes if dtypes is None else asked, names, 1 / (len(targets) - number)
                )
            else:
                run.results += _replayed(session, backend, map(Path, _listed(cases)))
            results += run.results
            notes += [
                *run.notes(),
                *(session.warnings if any(x.cases for x in run.results) else ()),
            ]
    report = Report(results, list(dict.fromkeys([*notes, *clock.notes()])))
    for failure in report.failures:
        save_files(failure.files, surroundings.failure_folder)
    surroundings.reports.append(report)
    return report


def _targets(
    op: Any, kernel: Callable[..., Any], examples: Any, fixed: Any, effort: float, clock: Clock
) -> list["Described"]:
    """The operators to test. There are several only for examples that are unlike each other."""
    from .examples import Described, describe_each

    if callable(op) and examples is not None:
        is_late = clock.share(0.3, "learning what may vary")
        return describe_each(op, kernel, examples, fixed=fixed, effort=effort, is_late=is_late)
    if not isinstance(op, str | Operator) or examples is not None:
        raise UsageError(
            "the first argument must be an operator's name, an Operator, or a reference function "
            "together with examples=[...]"
        )
    if fixed:
        raise UsageError("fixed needs examples: an operator's own generator chooses its cases")
    op = load_registry().operator(op) if isinstance(op, str) else op
    return [Described(op, kernel, [usual_dtype(op.dtypes)], [], "cpu", None)]


def _reading(targets: list["Described"], paths: Sequence[Path]) -> list["Described"]:
    """The first whose operator can read the files, or else the last, to say why not."""
    for target in targets[:-1]:
        with suppress(UsageError):
            read_saved(paths, Registry().add(target.op).operator)
            return [target]
    return targets[-1:]


def _listed(values: Any) -> list[Any]:
    """Returns any iterable as a list; a single string becomes one item."""
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_many else as_list(values)


def _replayed(session: Session, backend: Backend, paths: Iterable[Path]) -> Iterator[Result]:
    for saved in read_saved(paths, session.registry.operator):
        require_usable(session, saved)
        yield replay(session, saved, backend)
