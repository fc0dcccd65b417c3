"""opconform.check: the verdict on one torch function."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opconform._backends.onnx.node import Node
from opconform._backends.torch.exportable import Exportable
from opconform._backends.torch.forking import safest_start
from opconform._cases.draw import Draw
from opconform._cases.signatures.signature import Signature
from opconform._process import OutOfTime, Start, time_limited
from opconform._run.accuracy import accuracy_table
from opconform._run.checks import CHECKS
from opconform._run.failures import save_files
from opconform._run.plan import OUT_OF_TIME
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import CHECK_CASES, PROFILES, SURROUNDINGS, Settings, Surroundings
from opconform._run.subject import Subject
from opconform._spec import (
    Answer,
    Backend,
    Case,
    Implementation,
    Inferred,
    Operator,
    Registry,
    Result,
    as_list,
)
from opconform._spec.declarations import Arithmetic, Unsupported
from opconform._spec.dtypes import numpy_dtype, usual_dtype
from opconform._spec.errors import UsageError, require_known

from .replay import read_saved, replay, require_usable
from .report import Report

if TYPE_CHECKING:
    from opconform._infer import Described, Options

FUNCTION_BACKEND = "function"
DEFAULT_CHECKS = (
    "values",
    "gradients",
    "golden",
    "layouts",
    "memory",
    "reuse",
    "deployed",
    "stream",
    "offsets",
)


def check(
    op: str | Operator | Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    examples: Sequence[Any] | Callable[[Draw], Any] | None = None,
    dtypes: Sequence[str] | None = None,
    seed: int = 0,
    checks: Sequence[str] | None = None,
    device: str | None = None,
    arithmetic: str | None = None,
    cases: Sequence[str | os.PathLike[str]] | None = None,
    supports: Callable[[Case], object] | None = None,
    gradients: bool = True,
    no_gradient: Sequence[str] = (),
    shrink: bool = True,
    libraries: Sequence[str | os.PathLike[str]] = (),
    custom_translation_table: Mapping[Any, Any] | None = None,
    fixed: Sequence[str] | Mapping[str, int | Sequence[int] | None] = (),
    signature: Signature | None = None,
    effort: float | None = None,
    time_limit: float | None = None,
    keep_going: bool = False,
    in_process: bool = False,
    interpret: bool = False,
    baseline: Callable[..., Any] | None = None,
) -> Report:
    """Tests whether a function of torch tensors gives the same results and gradients as a
    reference.

    `op` is the name of an operator in the catalogue, an Operator, or a plain function together with
    `examples` of calls to it. The kernel runs in a child process, on some 200 generated cases. In
    each dtype it stops at the first check that fails. docs/check.md explains the other arguments.
    """
    import torch

    from opconform._backends.torch.function import FunctionAdapter
    from opconform._backends.torch.settings import CallersSettings
    from opconform._infer import Options, device_of, example_of

    if not callable(kernel):
        raise UsageError(
            f"the kernel must be a function of torch tensors or a Node, not {kernel!r}"
        )
    if baseline is not None and (not callable(baseline) or isinstance(kernel, Node)):
        raise UsageError("baseline must be a function of torch tensors, and so must the kernel")
    if not isinstance(signature, Signature | None):
        raise UsageError(f"signature must come from opconform.signature, not {signature!r}")
    if callable(op) and examples is None and signature and signature.shapes:
        examples = [example_of(signature, op)]
    surroundings = SURROUNDINGS.get() or Surroundings()
    effort = PROFILES[surroundings.profile] / PROFILES["default"] if effort is None else effort
    _require_positive(effort=effort, time_limit=time_limit)
    named = None if checks is None else _listed(checks)
    for name in named or ():
        require_known("check", name, CHECKS)
    asked = [str(dtype).removeprefix("torch.") for dtype in _listed(dtypes)]
    paths = None if cases is None else list(map(Path, _listed(cases)))
    settings = Settings(
        seed or surroundings.seed,
        math.ceil(CHECK_CASES * effort),
        shrink,
        failure_folder=surroundings.failure_folder,
        keep_going=keep_going or surroundings.keep_going,
        by_check=True,
    )
    gradients = gradients and not isinstance(kernel, Node)
    main = device_of(examples, kernel) if device is None else str(device)
    callers = CallersSettings.of_this_thread(main, is_named=device is not None)
    given = op
    results, notes, signatures = list[Result](), list[str](), list[Signature | None]()

    def kernels(target: "Described") -> Iterator[tuple[Backend, Implementation]]:
        if isinstance(kernel, Node):
            for runtime in kernel.libraries or ["onnxruntime"]:
                backend = replace(load_registry().backend(runtime), dialects=["node"])
                yield backend, Implementation("node", target.op.name, kernel, gradients=False)
            return
        call, paths = target.kernel, [Path(x).absolute() for x in _listed(libraries)]
        if paths or custom_translation_table is not None:
            call = Exportable(call, paths, custom_translation_table)
        adapter = FunctionAdapter(target.placement, arithmetic or "float32", callers, interpret)
        yield (
            Backend(FUNCTION_BACKEND, adapter, ["torch"], own_code=True),
            Implementation("torch", target.op.name, call, gradients=gradients, exports=True),
        )

    def run(
        target: "Described", backend: Backend, implementation: Implementation
    ) -> Iterator[Result]:
        op = target.op
        for dtype in asked:
            require_known(f"dtype of {op.name}", dtype, op.dtypes)
            numpy_dtype(dtype)  # It may need a slow import, which the workers then inherit.
        declared = [] if arithmetic is None else [Arithmetic(backend.name, op.name, arithmetic)]
        registry = Registry().add(op, backend, implementation, *declared)
        other = replace(backend, name="baseline", dialects=["baseline"])
        if baseline:
            with contextlib.ExitStack() as own:
                call = _targets(given, baseline, examples, replace(options, infers=False), own)[
                    0
                ].kernel
            registry.add(other, Implementation("baseline", op.name, call))
        with (
            _progress() as progress,
            Session(registry, replace(settings, progress=progress), start) as session,
        ):
            session.start(op, backend)  # Before `supports` is added, which need not be copied.
            if supports is not None:
                reason = "the kernel's `supports` declines it"
                registry.add(
                    Unsupported(backend.name, op.name, reason, when=lambda c: not supports(c))
                )
            if paths is not None:
                for saved in read_saved(paths, registry.operator):
                    require_usable(session, saved)
                    yield replay(session, saved, backend)
                return
            due = {
                dtype: _default_checks(Subject(registry, op, backend, dtype))
                if named is None
                else named
                for dtype in (target.dtypes if dtypes is None else asked)
            }
            yield from session.results(op, backend, due)
            if baseline:
                subjects = [Subject(registry, op, backend, dtype) for dtype in due]
                notes.append(accuracy_table(session, subjects, other))

    # Whatever the caller has turned off, or all gradients would be 0 on both sides.
    with torch.inference_mode(False), torch.enable_grad(), callers.suspended():
        start = Start.IN_PROCESS if in_process else safest_start(main, gradients)
        options = Options(
            start,
            main,
            callers,
            fixed,
            effort,
            settings.seed,
            gradients,
            _listed(no_gradient),
            signature,
        )
        with time_limited(time_limit), contextlib.ExitStack() as stack:
            try:
                targets = _targets(op, kernel, examples, options, stack)
                for target in targets if paths is None else _reading(targets, paths):
                    signatures.append(target.signature)
                    own = [result for pair in kernels(target) for result in run(target, *pair)]
                    results += own
                    notes += target.notes(own)
            except OutOfTime:
                name = str(getattr(op, "name", None) or getattr(op, "__name__", op))
                unfinished = Result(name, FUNCTION_BACKEND, (asked or ["any"])[0], "values")
                results.append(unfinished.add(Answer.UNFINISHED, OUT_OF_TIME, cases=0))
    report = Report(
        results,
        list(dict.fromkeys(notes)),
        list(kernel.libraries) if isinstance(kernel, Node) else (),
        named_checks=named or (),
        signature=next(iter(signatures), None),
    )
    for failure in report.failures:
        save_files(failure.files, surroundings.failure_folder)
    surroundings.reports.append(report)
    return report


def _require_positive(**numbers: float | None) -> None:
    for label, number in numbers.items():
        if number is not None and not (isinstance(number, int | float) and number > 0):
            raise UsageError(f"{label} must be a positive number, not {number!r}")
    if numbers["effort"] == math.inf:
        raise UsageError("effort must be finite")


def _default_checks(subject: Subject) -> list[str]:
    applying = subject.checks(in_every_dtype=True)
    return [name for name in DEFAULT_CHECKS if name in applying]


def _targets(
    op: Any, kernel: Any, examples: Any, options: "Options", stack: contextlib.ExitStack
) -> list["Described"]:
    """The operators to test. There are several only for examples that are unlike each other."""
    from opconform._infer import as_described, describe_each

    if callable(op) and examples is not None:
        targets = describe_each(op, None if isinstance(kernel, Node) else kernel, examples, options)
        for target in targets:
            stack.callback(target.close)
        return targets
    if not isinstance(op, str | Operator) or examples is not None:
        raise UsageError(
            "the first argument must be an operator's name, an Operator, or a reference function "
            "together with examples=[...]"
        )
    if options.fixed:
        raise UsageError("fixed needs examples: an operator's own generator chooses its cases")
    op = load_registry().operator(op) if isinstance(op, str) else op
    count = math.ceil(PROFILES["default"] * options.effort)
    op._for_run(Settings(options.seed, count), usual_dtype(op.dtypes))
    if isinstance(op, Inferred) and not isinstance(kernel, Node):
        kernel = op.as_kernel(kernel)
    return [as_described(op, kernel, [usual_dtype(op.dtypes)], options)]


def _reading(targets: list["Described"], paths: Sequence[Path]) -> list["Described"]:
    """The first whose operator can read the files, or else the last, to say why not."""
    for target in targets[:-1]:
        with contextlib.suppress(UsageError):
            read_saved(paths, Registry().add(target.op).operator)
            return [target]
    return targets[-1:]


def _listed(values: Any) -> list[Any]:
    """Returns any iterable as a list; a single string becomes one item."""
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_many else as_list(values)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Result], None]]:
    """Counts on one line of a terminal. A progress bar's thread would spoil forks."""

    def show(text: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield lambda x: show(f"{x.op} {x.check} {x.dtype}: case {x.coverage.planned + 1}")
    finally:
        show("")
