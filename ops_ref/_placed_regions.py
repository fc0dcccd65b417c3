"""Pooling a list of regions, each from its own map and image."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opconform import Array, Case

from ._regions import RotatedRegions, UprightRegions

BATCH_ELEMENTS = 2**14  # Pixels and samples pooled at once. More would fall out of the cache.


class Placed(NamedTuple):
    regions: UprightRegions | RotatedRegions
    images: Array
    levels: Array | int = 0

    @property
    def sources(self) -> list[tuple[int, int]]:
        """Each region's level and image."""
        images = self.images.astype(int)
        return list(zip(np.full_like(images, self.levels).tolist(), images.tolist()))


def pool_all(maps: Sequence[Array], placed: Placed) -> Array:
    bins = placed.regions.rows.bins, placed.regions.columns.bins
    pooled = np.zeros((len(placed.images), maps[0].shape[1], *bins), maps[0].dtype)
    for level, n, which in _batches(maps, placed):
        pooled[which] = placed.regions[which].pool(maps[level][n])
    return pooled


def unpool_all(cotangent: Array, maps: Sequence[Array], placed: Placed) -> list[Array]:
    grads = [np.zeros_like(map) for map in maps]
    for level, n, which in _batches(maps, placed):
        grads[level][n] += placed.regions[which].unpool(maps[level][n], cotangent[which])
    return grads


def _batches(maps: Sequence[Array], placed: Placed) -> Iterator[tuple[int, int, Array]]:
    """A level, an image, and regions there with the same numbers of samples."""
    rows, columns = placed.regions.rows, placed.regions.columns
    alike = defaultdict(list)
    for region, key in enumerate(zip(placed.sources, rows.count.tolist(), columns.count.tolist())):
        alike[key].append(region)
    for ((level, n), gh, gw), regions in alike.items():
        elements = maps[level][n].size + int(rows.bins * gh * columns.bins * gw)
        size = 1 + BATCH_ELEMENTS // (1 + elements)
        for first in range(0, len(regions), size):
            yield level, n, np.array(regions[first : first + size])


def longest_sum(place: Callable[..., Placed]) -> Callable[[Case], int]:
    """The terms of a bin, or the samples of all regions that reach one pixel."""

    def accumulation(case: Case) -> int:
        inputs = [tensor.astype(np.float64) for tensor in case.inputs.values()]
        placed = place(*inputs, **case.attrs)
        rows, columns = placed.regions.rows, placed.regions.columns
        # A pixel is read from a square of side 2, whose diagonal a turned region may follow.
        reach = 2 if isinstance(placed.regions, UprightRegions) else 3
        reaching = rows.samples_within(reach) * columns.samples_within(reach)
        per_pixel: dict[tuple[int, int], float] = defaultdict(float)
        for source, samples in zip(placed.sources, reaching.tolist()):
            per_pixel[source] += samples
        per_bin = (4 * rows.count * columns.count).max(initial=1)
        return int(per_bin + max(per_pixel.values(), default=0))

    return accumulation
