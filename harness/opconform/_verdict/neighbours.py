"""The size of the values around an element, with which a right kernel may round it."""

import math
from collections.abc import Sequence

import numpy as np

from opconform._spec import Array

# Enough to reach the largest of ordinary data, and not a mask's -1e4.
REACH = 16
DIGITS = np.uint64(45)  # Dropping these leaves a float64's first seven.

ROW_REACH, FEW_ROWS = 64, 256  # Among so many rows, one may be so many times smaller by chance.


def magnitude(values: Array) -> Array:
    """Absolute values, with 0 for what is not finite."""
    sizes = np.abs(values)
    return np.where(sizes < np.inf, sizes, 0.0)


def distinct_count(values: Array) -> int:
    """How many magnitudes there are, if those within a percent or so count as one."""
    return len(np.unique(np.abs(values).view(np.uint64) >> DIGITS))


def row_size(want: Array, *, borrowing: bool) -> Array:
    """The size of each row. One that may be small by chance can borrow that of the others."""
    rows = neighbours_size(want, range(want.ndim - 1))
    if not borrowing or rows.size == 1:
        return rows
    # The more rows there are, and the shorter, the smaller is the smallest of them by chance.
    reach = ROW_REACH * max(rows.size / FEW_ROWS, 1) ** (1 / max(want.shape[-1], 1))
    return np.clip(neighbours_size(want, ()), rows, reach * rows)


def neighbours_size(want: Array, kept_axes: Sequence[int], reach: float = REACH) -> Array:
    """The largest magnitude in each slice, but at most `reach` times the typical one.

    The typical one is the median of the distinct magnitudes other than 0. So a mask counts once,
    however much it covers. A slice is what has one index along all of the `kept_axes`.
    """
    if not want.size:
        return np.zeros(want.shape)
    kept = sorted({axis % want.ndim for axis in kept_axes}) if want.ndim else []
    shape = [extent if axis in kept else 1 for axis, extent in enumerate(want.shape)]
    sizes = np.moveaxis(magnitude(np.asarray(want, np.float64)), kept, range(len(kept)))
    (rows := np.ascontiguousarray(sizes.reshape(math.prod(shape), -1))).sort()
    leading = (rows.view(np.uint64) >> DIGITS).astype(np.int32)
    is_new = leading > 0
    is_new[:, 1:] &= leading[:, 1:] != leading[:, :-1]
    ranks = is_new.cumsum(axis=1, dtype=np.int32)
    typical = rows[np.arange(len(rows)), (2 * ranks >= ranks[:, -1:]).argmax(axis=1)]
    return np.asarray(np.minimum(rows[:, -1], reach * typical).reshape(shape))
