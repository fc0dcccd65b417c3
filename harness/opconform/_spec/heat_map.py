"""Where in a tensor the error lies, small enough for report.json."""

import math
from typing import Any

import numpy as np

from .dtypes import Array

MOST_ROWS, MOST_COLUMNS = 48, 64
LARGEST_SHARE = 1e300  # JSON has no infinity.


def heat_map(tensor: str, shares: Array) -> dict[str, Any]:
    """Columns run along the last axis and rows along the others. A cell is its block's worst."""
    grid = np.nan_to_num(shares.astype(np.float64), nan=np.inf, posinf=np.inf).clip(
        0, LARGEST_SHARE
    )
    grid = grid.reshape(-1, shares.shape[-1] if shares.ndim else 1)
    block = [math.ceil(n / most) for n, most in zip(grid.shape, (MOST_ROWS, MOST_COLUMNS))]
    for axis, step in enumerate(block):
        grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], step), axis)
    return {"tensor": tensor, "shape": list(shares.shape), "block": block, "shares": grid.tolist()}
