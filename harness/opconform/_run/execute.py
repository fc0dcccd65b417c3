"""The part of a trial that runs in the worker."""

from typing import Any, NamedTuple

import numpy as np

from opconform._backends.tensorrt.adapter import only_builds
from opconform._spec import Adapter, Array, Case, Invalid, NotRun, Operator, Registry, Runner
from opconform._spec.backward import as_run
from opconform._spec.errors import Accident, NoGradient, Violation, describe_error, is_accident

Answer = list[dict[str, Array]] | NotRun | Violation | NoGradient


class Probe(NamedTuple):
    """What an adapter says of this machine."""

    why_unavailable: str | None
    versions: dict[str, str]
    only_builds: bool = False


def serve(registry: Registry, backend_name: str, op_name: str, case: Case | None) -> Any:
    """Without a case, gives a Probe."""
    backend, op = registry.backends[backend_name], registry.operators[op_name]
    adapter, implementation = backend.adapter, registry.implementation(backend, op)
    assert implementation is not None
    if case is None:
        if reason := adapter.unavailable(implementation.call):
            return Probe(reason, {})
        return Probe(None, dict(adapter.versions(implementation.call)), only_builds(adapter))
    try:
        return _execute(adapter, implementation.call, *as_run(op, case))
    except (Violation, NoGradient) as finding:
        return finding
    except Exception as error:
        if Invalid.of(case) and is_accident(error):
            return Accident(describe_error(error))
        raise


def _execute(adapter: Adapter, call: Any, op: Operator, case: Case) -> Answer:
    """The results of the case's history, and then its own."""
    cases = [*case.history, case]
    before = [{name: x.tobytes() for name, x in step.tensors.items()} for step in cases]
    runners: dict[str, Runner] = {}
    pending = []
    for step in cases:
        key = repr((step.attrs, [(name, x.ndim, x.dtype) for name, x in step.tensors.items()]))
        if key not in runners:
            prepared = adapter.prepare(call, op, step)
            if isinstance(prepared, NotRun):
                return prepared
            runners[key] = prepared
        pending.append(runners[key](step))
    # Read only now, so that a later call that overwrites an earlier result shows.
    answers = [_by_name(op, step, list(results)) for step, results in zip(cases, pending)]
    for step, contents in zip(cases, before):
        for name, tensor in step.tensors.items():
            if tensor.tobytes() != contents[name] and name not in op.output_dtypes(step):
                raise Violation(f"modified its input {name}")
    return answers


def _by_name(op: Operator, case: Case, results: list[Array]) -> dict[str, Array]:
    """Less the optional outputs that the kernel left out."""
    names, optional = list(op.result_dtypes(case)), [x.name for x in op.outputs if x.optional]
    results = op._with_absent(results, len(op.gradient_dtypes(case)))
    if len(results) != len(names):
        raise ValueError(f"gave {len(results)} results, expected {', '.join(names)}")
    return {n: np.asarray(x) for n, x in zip(names, results) if not (x is None and n in optional)}
