"""How large the rounding error of one step is, for each element of its results."""

from collections.abc import Sequence

import numpy as np

from opconform._spec import Array, Precision
from opconform._spec.dtypes import FLOATS, finfo, unit_roundoff

from ..neighbours import magnitude, row_size
from .kinds import Call, Kind, is_real


def error_sizes(
    call: Call, results: Sequence[Array], precision: Precision, dtype: str
) -> list[Array | None]:
    """For each result, the standard deviation of its imagined errors, or None if it has none."""
    if call.kind in (Kind.DECISION, Kind.PICK):
        return [None] * len(results)
    if call.kind is Kind.CAST_BACK:
        return [cast_error(results[0], precision, dtype)]
    sizes: list[Array | None] = []
    for result, inner in zip(results, _inner_sizes(call, results, precision)):
        if not is_real(result):
            sizes.append(None)
            continue
        size = precision.roundoff * magnitude(result) + precision.underflow * (result != 0)
        if call.kind is Kind.POINTWISE:
            for operand in filter(is_real, call.operands):
                size = size * (result != operand)  # As in adding 0, nothing was rounded.
        sizes.append(np.asarray(size + inner, np.float64))
    return sizes


def _inner_sizes(call: Call, results: Sequence[Array], precision: Precision) -> list[Array | float]:
    """The errors made inside a step, before its result is rounded."""
    roundoff = precision.sum_roundoff
    if call.kind is Kind.BOUNDED:
        return [precision.roundoff] * len(results)
    operands = list(filter(is_real, call.operands))
    if call.name in ("mul", "multiply") and any(type(x) is float and x == 0 for x in call.operands):
        # Such a factor is mostly `1 - weight`, which cancelled in Python where no step shows it.
        return [precision.roundoff * magnitude(operands[0])]
    if call.kind not in (Kind.SUM, Kind.UNKNOWN):
        return [0.0] * len(results)
    if call.kind is Kind.UNKNOWN:
        # It may sum along any axis, or compute positions on it.
        longest = max((extent for x in (*operands, *results) for extent in x.shape), default=1)
        # It may also take a difference of terms near 1, as a logarithm or a loss does.
        unit = min(max((magnitude(x).max(initial=0) for x in operands), default=0), 1)
        return [roundoff * ((1 + longest / 8) * size_around(x) + unit) for x in results]
    # Equal terms all round the same way, by a sixth of a rounding each in the root mean square.
    per_term = roundoff / 6 / precision.rms_limit
    totals, counts = (
        call.compute([np.asarray(of(x), x.dtype) if is_real(x) else x for x in call.operands])
        for of in (np.abs, lambda x: x != 0)
    )
    if call.name == "mean" or "avg_pool" in call.name:  # These gave a share, and not a count.
        counts = [count * operands[0].size / max(count.size, 1) for count in counts]
    return [
        roundoff * magnitude(total) + per_term * magnitude(count) * magnitude(result)
        for result, total, count in zip(results, totals, counts)
    ]


def inner_extremes(call: Call, result: Array) -> tuple[Array, Array] | None:
    """The least and the greatest value on the way to each result, if those are far from it."""
    if call.name in ("prod", "cumprod"):
        # In a kernel's order, the small factors may come first, or the large ones.
        sizes, rest = np.abs(call.operands[0]), call.operands[1:]
        parts = np.where(sizes > 0, np.minimum(sizes, 1), 1), np.maximum(sizes, 1)
        low, high = (call.compute([np.asarray(x), *rest])[0] for x in parts)
        return low, high
    if call.name == "linalg_vector_norm" and np.isfinite(order := [*call.operands, 2][1]):
        return (np.asarray(np.abs(result) ** order),) * 2
    return None


def cast_error(result: Array, precision: Precision, dtype: str) -> Array | None:
    if dtype not in FLOATS:
        return None
    error = unit_roundoff(dtype) * magnitude(result) + float(finfo(dtype).smallest_subnormal)
    # The limits of fine arithmetic leave room for other formulas. One known rounding needs none.
    return np.asarray(error * (result != 0) / (1 if precision.coarse else precision.rms_limit))


def size_around(values: Array) -> Array:
    """For each element, its own magnitude or that of its neighbours, whichever is larger."""
    sizes = magnitude(values)
    return np.asarray(np.maximum(sizes, row_size(sizes, borrowing=True)))


def operand_size(call: Call, operand: Array) -> Array:
    """A stable algorithm is exact for an operand that is off by some roundings of this size."""
    size = size_around(operand)
    if "linalg" in call.name and operand.ndim > 1:
        # A factorisation mixes all rows of a matrix, whatever their scales.
        return np.maximum(size, magnitude(operand).max((-2, -1), keepdims=True, initial=0))
    return size
