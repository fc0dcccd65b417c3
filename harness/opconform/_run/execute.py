"""The part of a trial that runs in the worker. Each request has a typed answer."""

import functools
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opconform._backends.native import NativeLibrary
from opconform._process import Raised
from opconform._spec import Adapter, Array, Case, NotRun, Operator, Registry, Runner
from opconform._spec.backward import as_run
from opconform._spec.dtypes import as_bytes
from opconform._spec.errors import (
    CannotRun,
    NoGradient,
    TableError,
    TooLarge,
    Violation,
    describe_error,
    one_line,
)
from opconform._spec.guesses import KernelCost

from .refusals import BUGS, Cause, cause_of


class Probe(NamedTuple):
    """What an adapter says of this machine."""

    why_unavailable: str | None
    versions: dict[str, str]
    only_builds: bool = False
    is_broken: bool = False


class CostOf(NamedTuple):
    """Asks for a KernelCost, in place of the case's results."""

    case: Case


class Unreached:
    """Asks for the lines of the kernel that no call has reached."""


class KernelError(NamedTuple):
    """The kernel raised."""

    raised: Raised
    cause: Cause


Reply = list[dict[str, Array]] | NotRun | Violation | NoGradient | CannotRun | KernelError


def serve(
    registry: Registry, backend_name: str, op_name: str, request: Case | CostOf | Unreached | None
) -> Reply | Probe | KernelCost | Raised | list[str]:
    """Without a request, gives a Probe."""
    backend, op = registry.backends[backend_name], registry.operators[op_name]
    adapter: Any = backend.adapter
    implementation = registry.implementation(backend, op)
    assert implementation is not None
    if request is None:
        return _probe(adapter, implementation.call)
    if isinstance(request, Unreached):
        return list(adapter.unreached())
    if isinstance(request, CostOf):
        return adapter.cost(lambda: _execute(adapter, implementation.call, op, request.case))
    try:
        return _execute(adapter, implementation.call, *as_run(op, request))
    except (Violation, NoGradient, CannotRun) as finding:
        return finding
    except TooLarge as error:
        return NotRun("unsupported", str(error))
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        raised = Raised.of(error)
        if raised.is_device_crash:
            return raised
        return KernelError(raised, cause_of(error, request, raised.spoils_device))


def _probe(adapter: Any, call: Any) -> Probe:
    if reason := adapter.unavailable(call):
        return Probe(reason, {})
    if reason := getattr(call, "_why_outdated", lambda: None)():
        return Probe(reason, {}, is_broken=True)
    only_builds = getattr(adapter, "only_builds", False)
    return Probe(None, {**adapter.versions(call), **_hashes(adapter, call)}, only_builds)


def _hashes(adapter: Any, call: Any) -> dict[str, str]:
    """Of the libraries that the kernel comes from, by their names."""
    own = getattr(call, "libraries", ())
    own = [path for paths in own.values() for path in paths] if isinstance(own, dict) else own
    native = [call.file(), call.file("cuda")] if isinstance(call, NativeLibrary) else []
    # A plugin library's name may end in that of its init function.
    paths = (Path(x) for x in (*getattr(adapter, "libraries", ()), *own, *native))
    files = filter(Path.is_file, (x.with_name(x.name.partition(":")[0]) for x in paths))
    return {file.name: _hash_of(file) for file in files}


@functools.cache
def _hash_of(file: Path) -> str:
    with file.open("rb") as opened:
        return f"sha256:{hashlib.file_digest(opened, 'sha256').hexdigest()[:12]}"


def _execute(adapter: Adapter, call: Any, op: Operator, case: Case) -> Reply:
    """The results of the case's history, and then its own."""
    cases = [*case.history, case]
    before = [{name: _contents(x) for name, x in step.tensors.items()} for step in cases]
    runners: dict[str, Runner] = {}
    pending = []
    for step in cases:
        key = repr((step.attrs, [(name, x.ndim, x.dtype) for name, x in step.tensors.items()]))
        if key not in runners:
            prepared = _prepare(adapter, call, op, step)
            if isinstance(prepared, NotRun):
                return prepared
            runners[key] = prepared
        pending.append(runners[key](step))
    # Read only now, so that a later call that overwrites an earlier result shows.
    answers = [_by_name(op, step, list(results)) for step, results in zip(cases, pending)]
    for step, contents in zip(cases, before):
        for name, tensor in step.tensors.items():
            if _contents(tensor) != contents[name] and name not in op.output_dtypes(step):
                raise Violation(f"modified its input {name}")
    return answers


def _prepare(adapter: Adapter, call: Any, op: Operator, case: Case) -> Runner | NotRun:
    try:
        return adapter.prepare(call, op, case)
    except Exception as error:
        if not op.is_optional or isinstance(error, (*BUGS, TableError, TypeError, AttributeError)):
            raise
        return NotRun("unsupported", f"it does not load: {one_line(describe_error(error), 200)}")


def _contents(tensor: Array) -> bytes:
    return hashlib.sha256(as_bytes(tensor)).digest()


def _by_name(op: Operator, case: Case, results: list[Array]) -> dict[str, Array]:
    """Less the optional outputs that the kernel left out."""
    names, optional = list(op.result_dtypes(case)), [x.name for x in op.outputs if x.optional]
    results = op._with_absent(results, len(op.gradient_dtypes(case)))
    if len(results) != len(names):
        raise Violation(f"gave {len(results)} results, expected {', '.join(names)}")
    return {n: np.asarray(x) for n, x in zip(names, results) if not (x is None and n in optional)}
