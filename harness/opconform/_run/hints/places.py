"""Where in their tensor the wrong elements of a failure lie."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opconform._spec import Array

from .bench import Hint
from .error_patterns import Mismatch

# The largest chance that each case's fault would lie there anyway, for all cases together.
MOST_CHANCE = 0.01
# Of those that fit equally well, the largest claims least.
BLOCKS = (256, 128, 64, 32, 16, 8, 4, 2)


def place_hint(name: str, seen: Sequence[Mismatch]) -> Hint | None:
    """The smallest region that holds the wrong elements of every case."""
    is_batched = any(x.wrong.ndim > 1 for x in seen)
    regions = [dict(_regions(x.wrong.shape, is_batched)) for x in seen]
    chances = {
        words: math.prod(_chance(x.wrong, found[words]) for x, found in zip(seen, regions))
        for words in regions[0]
        if all(
            words in found and not (x.wrong & ~found[words]).any()
            for x, found in zip(seen, regions)
        )
    }
    # A region that is the whole tensor shows nothing.
    shown = [x for x in chances if sum(not found[x].all() for found in regions) > 1]
    best = min(shown, key=chances.__getitem__, default=None)
    if best is None or chances[best] > MOST_CHANCE:
        return None
    return Hint(f"{name} is wrong only {best}")


def _chance(wrong: Array, region: Array) -> float:
    """A few wrong elements may have one cause, so they count as two at most."""
    share = float(np.broadcast_to(region, wrong.shape).mean())
    return share ** min(int(wrong.sum()), 2)


def _regions(shape: Sequence[int], is_batched: bool) -> Iterator[tuple[str, Array]]:
    indices, rank = np.indices(shape, sparse=True), len(shape)
    flat = np.arange(math.prod(shape)).reshape(shape)
    yield "in its last element", flat == flat.size - 1
    for axis, (index, extent) in enumerate(zip(indices, shape)):
        along = f"along axis {axis - rank}"
        yield f"at the last index {along}", index == extent - 1
        yield f"at the first index {along}", index == 0
        for block in BLOCKS:
            yield f"in the last, partial block of {block} {along}", index >= extent // block * block
    for block in BLOCKS:
        yield f"in the last, partial block of {block} elements", flat >= flat.size // block * block
    if is_batched:
        yield "in the second batch item", indices[0] == 1
        yield "after the first batch item", indices[0] > 0
    if rank > 1:
        edges = [(i == 0) | (i == extent - 1) for i, extent in zip(indices[-2:], shape[-2:])]
        yield "on the border of its last two axes", edges[0] | edges[1]
        ends = [i == extent - 1 for i, extent in zip(indices[-2:], shape[-2:])]
        yield "in its last row and column", ends[0] | ends[1]
