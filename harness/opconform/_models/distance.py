"""How far a tensor is from another model's, beside the errors that its part may have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform._spec import Array

# In root mean squares of the imagined errors. Fine arithmetic leaves room for other formulas.
FINE_LIMIT, COARSE_LIMIT, COARSE_FROM = 8, 3, 1e-4
MASKED = -5000  # Converters write a mask as -inf, as the lowest float, or as -1e4.
# A drowned miss must do more than rounding errors, and explain what is left beyond chance.
LEAST_EFFECT, LEAST_EXPLAINED, STANDARD_ERRORS = 2.5, 0.6, 4


class Runs(NamedTuple):
    """One tensor in each run of a graph. The first four are exact, and go on from other tensors."""

    own: Array  # From each twin.
    unled: Array  # From its own tensors, so that a twin that was mistaken spoils nothing.
    mended: Array  # At a miss too, from what the tensor was meant to be.
    control: Array  # At a miss, from a tensor that is off by no more than its rounding errors.
    noisy: Sequence[Array]


class Distance(NamedTuple):
    """Between a tensor and another model's."""

    share: float  # Of its bound.
    width: float  # Of that bound, as a share of the tensor.
    relative: float
    worst: tuple[int, ...]  # The index of that element.
    is_from_the_miss: bool  # Whether mending an earlier miss would bring the two closer.


def mask_level(tensor: Array) -> float:
    """Values below it are masks. Large sums of both signs are none."""
    return min(MASKED, -8 * float(tensor.max(initial=0, where=np.isfinite(tensor))))


@np.errstate(all="ignore")
def distance(runs: Runs, twin: Array, dtype: str) -> Distance:
    own = runs.own
    # What is NaN or masked on both sides counts for nothing.
    counted = ~((np.maximum(own, twin) < mask_level(twin)) | (np.isnan(own) & np.isnan(twin)))
    counted &= ~np.isinf(twin) | (own != twin)
    errors = np.where(counted, np.nan_to_num(np.abs(own - twin), nan=np.inf, posinf=np.inf), 0)
    sizes = _square_of(twin, np.zeros(twin.shape)) * counted
    variance = _variance(runs, sizes, counted, dtype)
    count, size = max(int(counted.sum()), 1), float(sizes.sum()) ** 0.5 or np.inf
    noise = float((variance * counted).sum()) ** 0.5 / size
    limit = (COARSE_LIMIT if noise > COARSE_FROM else FINE_LIMIT) + 6 / count**0.5
    ratios = (np.square(errors) / variance).reshape(own.shape)
    share = float(ratios.sum() / count) ** 0.5 / limit
    relative = float(np.linalg.norm(errors)) / size if size < np.inf else np.inf
    if 0 < noise <= COARSE_FROM:  # An error in a few huge channels is lost among the others.
        share = max(share, relative / noise / limit)
    return Distance(
        share,
        limit * noise,
        relative,
        tuple(map(int, np.unravel_index(ratios.argmax(), own.shape))),
        runs.mended is not own
        and _is_explained(runs, twin, np.reshape(counted / variance**0.5, own.shape)),
    )


def _variance(runs: Runs, sizes: Array, counted: Array, dtype: str) -> Array:
    """Of each element's errors. `sizes` are the squares of its values."""
    rounding = np.finfo(np.float64 if dtype == "float64" else np.float32)
    variance = sum(_square_of(x, runs.own) for x in runs.noisy) / len(runs.noisy)
    # Whole steps may differ by one at a tie.
    least = 1 / 12 if "int" in dtype else sizes * (rounding.eps / 2) ** 2
    variance = np.atleast_1d((variance + _square_of(runs.unled, runs.own) + least) * counted)
    # A few runs say little of one element, so each gets at least what is usual around it.
    counts = np.atleast_1d(counted).sum(-1, keepdims=True)
    rows = variance.sum(-1, keepdims=True) / np.maximum(counts, 1)
    usual = np.median(rows[rows > 0]) / 4 if rows.any() else float(rounding.tiny) ** 1.5
    return np.asarray(np.maximum(variance, np.maximum(rows, usual)))


def _is_explained(runs: Runs, twin: Array, weights: Array) -> bool:
    """Whether a miss has only sunk under later errors, as one does in a residual sum.

    If a later node makes up for it, mending it does harm. If one ignores it, that does nothing.
    """
    own, others = runs.own, (twin, runs.mended, runs.control)
    if any(x.shape != own.shape for x in others):
        return False
    differences = (((own - x) * weights).ravel() for x in others)
    error, effect, control = (np.where(np.isfinite(x), x, 0) for x in differences)
    if not (size := np.linalg.norm(effect)) > LEAST_EFFECT * np.linalg.norm(control):
        return False
    explained = error @ effect / size**2
    # All rows share the errors of the weights, so few of the elements are independent.
    chance = np.linalg.norm(error - explained * effect) / size / own.size**0.25
    return bool(explained > max(LEAST_EXPLAINED, STANDARD_ERRORS * chance))


def _square_of(run: Array, exact: Array) -> Array:
    """Of their difference. A run that overflows, or has other shapes, widens no bound."""
    if run.shape != exact.shape:
        return np.zeros(exact.shape)
    squares = np.square(np.subtract(run, exact, dtype=np.float64))
    return np.where(squares < np.inf, squares, 0)
