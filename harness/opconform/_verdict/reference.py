"""Calling an operator's reference and its gradient, and checking what they return."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opconform._spec import Array, Case, Operator, as_list, cast, is_float
from opconform._spec.errors import DescriptionError, InvalidInput, describe_error, require

from .rounding import Move, reference_run, rounded


def reference_outputs(
    op: Operator, case: Case, move: Move | None = None, real: type = np.float64
) -> list[Array]:
    """Raises InvalidInput for a forbidden case."""
    with reference_run(case.dtype, None if case.exact else move):
        return outputs_at(op, case, moved_inputs(op, case, real))


def reference_gradients(
    op: Operator,
    case: Case,
    outputs: Sequence[Array],
    move: Move | None = None,
    real: type = np.float64,
) -> list[Array]:
    assert op.gradient is not None
    cotangent: Array = moved_cotangent(case, move).astype(real)
    # A judged operator has several right outputs, and its cotangent follows the one returned.
    picks = {"outputs": outputs} if op.judge else {}
    with reference_run(case.dtype, None if case.exact else move):
        arguments = op.arguments(moved_inputs(op, case, real))
        returned = _call(
            op, "gradient", op.gradient, [cotangent, *arguments], {**case.attrs, **picks}
        )
    names = op.differentiable(case)
    gradients = _as_arrays(op, "gradient", [x for x in returned if x is not None], names)
    for name, gradient in zip(names, gradients):
        if gradient.shape != case.inputs[name].shape:
            problem = f"the gradient of {name} has shape {gradient.shape}"
            raise DescriptionError(op.name, f"{problem}, not {case.inputs[name].shape}")
    return gradients


def is_valid(op: Operator, case: Case) -> bool:
    try:
        reference_outputs(op, case)
    except InvalidInput:
        return False
    return True


def moved_inputs(op: Operator, case: Case, real: type) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    for name, tensor in case.inputs.items():
        if is_float(tensor) and op.input(name).moved:
            inputs[name] = np.asarray(rounded(tensor.astype(np.float64)), real)
        else:
            inputs[name] = tensor.astype(real if is_float(tensor) else tensor.dtype)
    return inputs


def moved_cotangent(case: Case, move: Move | None) -> Array:
    """Moved in exact cases too: a gradient is linear in it, so no decision depends on it."""
    assert case.cotangent is not None
    with reference_run(case.dtype, move and Move(move.seed + 2**32, move.step)):
        return np.asarray(rounded(case.cotangent.astype(np.float64)))


def outputs_at(op: Operator, case: Case, inputs: Mapping[str, Array]) -> list[Array]:
    for spec in op.attrs:
        allowed = not spec.choices or case.attrs[spec.name] in spec.choices
        require(allowed, f"{spec.name} must be one of {', '.join(map(str, spec.choices))}")
    returned = _call(op, "reference", op.reference, op.arguments(inputs), case.attrs)
    names = [output.name for output in op.outputs]
    return _as_arrays(op, "reference", op.with_updated(returned, inputs), names)


def _call(
    op: Operator,
    role: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Sequence[Any]:
    try:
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
        if not is_array or np.asarray(value).dtype.kind not in "fiu":
            problem = f"its {role} gave {value!r:.60} for {name}, not a numpy array of numbers"
            raise DescriptionError(op.name, problem)
    return [np.asarray(value) for value in values]


def reference_results(op: Operator, case: Case) -> dict[str, Array]:
    """Computed in float64, and rounded once."""
    results = reference_outputs(op, case)
    if case.cotangent is not None:
        results = results + reference_gradients(op, case, results)
    dtypes = op.result_dtypes(case)
    return {name: cast(result, dtypes[name]) for name, result in zip(dtypes, results)}
