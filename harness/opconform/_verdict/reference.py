"""Calling an operator's reference and its gradient, and checking what they return."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._spec import Array, Case, Operator, as_list, cast, is_float, widen
from opconform._spec.errors import DescriptionError, InvalidInput, describe_error, require
from opconform._spec.torch_reference import TorchReference

from .rounding import Disturbance, Move, reference_run

Change = Disturbance | Move | None


def reference_outputs(
    op: Operator, case: Case, change: Change = None, real: type = np.float64
) -> list[Array]:
    """Raises InvalidInput for a forbidden case."""
    with reference_run(case.dtype, _unless_exact(case, change)) as run:
        return outputs_at(op, case, disturbed_inputs(op, case, run, real), run)


def reference_gradients(
    op: Operator,
    case: Case,
    outputs: Sequence[Array],
    change: Change = None,
    real: type = np.float64,
) -> list[Array]:
    assert op.gradient is not None
    # A judged operator has several right outputs, and its cotangent follows the one returned.
    picks = {"outputs": outputs} if op.judge else {}
    case = with_declared_cotangents(op, case)
    with reference_run(case.dtype, _unless_exact(case, change)) as run:
        cotangents = {name: _disturbed(x, run, real) for name, x in op.cotangents(case).items()}
        inputs = op.arguments(disturbed_inputs(op, case, run, real))
        arguments = [op.cotangent_argument(cotangents, case.dtype), *inputs]
        returned = _call(op, "gradient", op.gradient, arguments, {**case.attrs, **picks}, run)
    names = op.differentiable(case)
    gradients = _as_arrays(op, "gradient", [x for x in returned if x is not None], names)
    for name, gradient in zip(names, gradients):
        if gradient.shape != case.inputs[name].shape:
            problem = f"the gradient of {name} has shape {gradient.shape}"
            raise DescriptionError(op.name, f"{problem}, not {case.inputs[name].shape}")
    return gradients


def with_declared_cotangents(op: Operator, case: Case) -> Case:
    """Adds one of zeros for each later output that has `grad`, and none in the case."""
    declared = op.later_outputs(case.dtype)
    if case.cotangent is None or case.later_cotangents.keys() >= set(declared):
        return case
    zeros = {
        name: cast(np.zeros(output.shape), dtype)
        for (name, dtype), output in zip(
            op.output_dtypes(case).items(), reference_outputs(op, case)
        )
        if name in declared
    }
    return replace(case, later_cotangents={**zeros, **case.later_cotangents})


def _unless_exact(case: Case, change: Change) -> Change:
    """A plain move would change the decisions of an exact case."""
    return None if case.exact and isinstance(change, Move) else change


def disturbed_inputs(
    op: Operator, case: Case, run: Disturbance, real: type = np.float64
) -> dict[str, Array]:
    return {
        name: _disturbed(tensor, run if op.input(name).moved else Disturbance(), real)
        for name, tensor in case.inputs.items()
    }


def _disturbed(tensor: Array, run: Disturbance, real: type) -> Array:
    if not is_float(tensor):
        return tensor.copy()
    return run.input(tensor.astype(np.float64)).astype(real, copy=False)


def outputs_at(
    op: Operator, case: Case, inputs: Mapping[str, Array], run: Disturbance
) -> list[Array]:
    for spec in op.attrs:
        allowed = not spec.choices or case.attrs[spec.name] in spec.choices
        require(allowed, f"{spec.name} must be one of {', '.join(map(str, spec.choices))}")
    returned = _call(op, "reference", op.reference, op.arguments(inputs), case.attrs, run)
    names = [output.name for output in op.outputs]
    return _as_arrays(op, "reference", op.with_updated(returned, inputs), names)


def _call(
    op: Operator,
    role: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    run: Disturbance,
) -> Sequence[Any]:
    try:
        with run.following_torch() if isinstance(op.reference, TorchReference) else nullcontext():
            returned = function(*arguments, **keywords)
    except InvalidInput:
        raise
    except Exception as error:
        raise DescriptionError(op.name, f"its {role} raised {describe_error(error)}") from error
    return as_list(returned)


def _as_arrays(op: Operator, role: str, values: Sequence[Any], names: Sequence[str]) -> list[Array]:
    if len(values) != len(names):
        problem = f"its {role} returned {len(values)} tensors, but must give {', '.join(names)}"
        raise DescriptionError(op.name, problem)
    for name, value in zip(names, values):
        is_array = isinstance(value, np.ndarray | np.generic | int | float)
        if not is_array or widen(np.asarray(value)).dtype.kind not in "fiub":
            problem = f"its {role} gave {value!r:.60} for {name}, not a numpy array of numbers"
            raise DescriptionError(op.name, problem)
    return [widen(x) if x.itemsize == 1 else x for x in map(np.asarray, values)]


def reference_results(op: Operator, case: Case) -> dict[str, Array]:
    """Computed in float64, and rounded once."""
    results = reference_outputs(op, case)
    if case.cotangent is not None:
        results = results + reference_gradients(op, case, results)
    dtypes = op.result_dtypes(case)
    return {name: cast(result, dtypes[name]) for name, result in zip(dtypes, results)}
