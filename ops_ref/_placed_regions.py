"""Pooling a list of regions, each from its own map and image."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opconform import Array, Case

from ._regions import RotatedRegion, UprightRegion, samples_per_bin


class Placed(NamedTuple):
    level: int
    image: int
    region: UprightRegion | RotatedRegion


def pool_all(maps: Sequence[Array], placed: Iterator[Placed], attrs: dict[str, Any]) -> Array:
    pooled = [region.pool(maps[level][n]) for level, n, region in placed]
    shape = (len(pooled), maps[0].shape[1], attrs["output_height"], attrs["output_width"])
    return np.reshape(pooled, shape)


def unpool_all(cotangent: Array, maps: Sequence[Array], placed: Iterator[Placed]) -> list[Array]:
    grads = [np.zeros_like(map) for map in maps]
    for upstream, (level, n, region) in zip(cotangent, placed):
        grads[level][n] += region.unpool(maps[level][n], upstream)
    return grads


def longest_sum(place: Callable[..., Iterator[Placed]]) -> Callable[[Case], int]:
    """The terms of a bin, or the samples of all regions that reach one pixel."""

    def accumulation(case: Case) -> int:
        inputs = [tensor.astype(np.float64) for tensor in case.inputs.values()]
        per_bin = 1.0
        per_pixel: dict[tuple[int, int], float] = defaultdict(float)
        for level, n, region in place(*inputs, **case.attrs):
            rows, columns = region.rows, region.columns
            # A pixel is read from a square of side 2, whose diagonal a turned region may follow.
            reach = 2 if isinstance(region, UprightRegion) else 3
            per_bin = max(per_bin, 4 * samples_per_bin(rows, columns))
            per_pixel[level, n] += rows.samples_within(reach) * columns.samples_within(reach)
        return int(per_bin + max(per_pixel.values(), default=0))

    return accumulation
