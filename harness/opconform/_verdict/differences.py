"""Gradients by float64 differences of the reference."""

from collections.abc import Callable

import numpy as np

from opconform._spec import Array, Case, InvalidInput, Operator

from .reference import (
    moved_cotangent,
    moved_inputs,
    outputs_at,
    reference_gradients,
    reference_outputs,
)
from .rounding import Move, reference_run

DIFFERENCE_ELEMENTS = 128  # Of each input, where an operator has no gradient function.
RELATIVE_STEP = 2.0**-20
KINK = 2.0**-8  # Sides that differ by this share of the largest slope do not agree.


def difference_gradients(
    op: Operator, case: Case, elements: int, move: Move | None = None
) -> list[tuple[Array, Array]]:
    """Each input's gradient and its uncertainty, at a sample of this many elements.

    The gradient is NaN, which means undecided, at the other elements and at kinks.
    """
    cotangent = moved_cotangent(case, move)
    with reference_run(case.dtype, None if case.exact else move):
        inputs = moved_inputs(op, case, np.float64)

    def first_output() -> Array:
        try:
            output = outputs_at(op, case, {name: x.copy() for name, x in inputs.items()})[0]
        except InvalidInput:
            return np.full(cotangent.shape, np.nan)
        return output if output.shape == cotangent.shape else np.full(cotangent.shape, np.nan)

    rng = np.random.default_rng(case.seed)
    with reference_run(case.dtype):
        return [
            _slopes(
                first_output, cotangent, inputs[name], rng.permutation(inputs[name].size)[:elements]
            )
            for name in op.differentiable(case)
        ]


def _slopes(
    evaluate: Callable[[], Array], cotangent: Array, x: Array, sample: Array
) -> tuple[Array, Array]:
    """Nudges x, which `evaluate` reads, one element at a time."""
    base = evaluate()
    finite = np.abs(x[np.isfinite(x)])
    typical = (np.median(finite) if finite.any() else 0.0) or 1.0
    size = np.abs(base[np.isfinite(base)]).max(initial=0.0) + finite.max(initial=0.0)
    slopes, gap, rounding = np.full((3, x.size), np.nan)
    for i in sample:
        value = x.flat[i]
        step = RELATIVE_STEP * max(abs(value), typical)
        sides = []
        # Unequal steps, or the two sides of an odd function would share one error.
        for steps in (1, -2):
            x.flat[i] = value + steps * step
            output = evaluate()
            sides.append(
                np.where(output == base, 0, cotangent * (output - base)) / (x.flat[i] - value)
            )
        x.flat[i] = value
        slopes[i] = (sides[0].sum() + sides[1].sum()) / 2
        gap[i] = np.abs(sides[0] - sides[1]).sum()  # By element, since kinks can cancel in a sum.
        touched = np.abs(cotangent[sides[0] != 0]).sum() + np.abs(cotangent).max(initial=0.0)
        rounding[i] = 2.0**-48 * size * touched / step
    largest = np.fmax.reduce(np.abs(slopes) - gap, initial=0.0)
    slopes = np.where(gap <= KINK * largest + rounding, slopes, np.nan)
    uncertainty = np.nan_to_num(4 * gap + rounding) + RELATIVE_STEP * largest
    return slopes.reshape(x.shape), uncertainty.reshape(x.shape)


def expected_results(op: Operator, case: Case) -> list[Array]:
    """Outputs and then gradients, unrounded. NaN is undecided."""
    results = reference_outputs(op, case)
    if case.cotangent is not None and op.gradient:
        results += reference_gradients(op, case, list(results))
    elif case.cotangent is not None:
        results += [slope for slope, _ in difference_gradients(op, case, DIFFERENCE_ELEMENTS)]
    return results
