"""Finding the reference's weight from which a 16-bit or a quantised one was rounded."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from opconform._spec import Array
from opconform._verdict import WeightFile

FEWEST = 16  # Elements. Fewer could round alike by chance.
SAMPLE = 256
SLACK = 2.0**-22  # Of a weight, since converters divide in float32.
LEAST_FACTOR = 2.0**-10  # One that is closer to 1 may be a second rounding, to float16.
MOST_CHANGED = 0.1  # Of its elements. Quantisers that do not round to the nearest step move more.


class Rounded(NamedTuple):
    """A weight, and for each element how far from it the value that was rounded may lie."""

    name: str
    values: Array
    reach: Array
    is_end: Array | bool = False  # Where it may have been clipped instead.


class Original(NamedTuple):
    """What a weight was before. It may be off by `spread`, as a share of each channel."""

    values: Array
    spread: Array


class Originals:
    """The reference's weights.

    Converters transpose them, and fold factors into them. So a weight is known by rounding from
    some multiple of one of these. Whether that factor is right shows in the graph's results.
    """

    def __init__(self, files: Mapping[str, WeightFile]) -> None:
        self._by_size: dict[int, dict[str, WeightFile]] = {}
        for name, file in files.items():
            self._by_size.setdefault(file.size, {})[name] = file

    def has(self, weight: Rounded) -> bool:
        """Whether it is one of them, with no factor."""
        return any(_rounds_to(x, weight) for _, x in self._alike(weight))

    def find(self, weight: Rounded) -> list[Original]:
        """Stops at two that differ."""
        alike = list(self._alike(weight))
        namesakes = [
            (name, x) for name, x in alike if name == weight.name and _rounds_to(x, weight)
        ]
        found: list[Original] = []
        for _, x in namesakes or (alike if weight.values.size >= FEWEST else ()):
            # A matrix may have a factor too close to 1 to show, such as a new batch norm's.
            is_plain = x.size == max(x.shape, default=1) and _rounds_to(x, weight)
            original = Original(x, np.zeros(())) if is_plain else next(_multiples(x, weight), None)
            if original and not (found and np.array_equal(found[0].values, original.values)):
                found.append(original)
            if len(found) > 1:
                break
        if not found and weight.values.ndim > 1:
            found = list(itertools.islice((y for _, x in alike for y in _changed(x, weight)), 2))
        return found

    def _alike(self, weight: Rounded) -> Iterator[tuple[str, Array]]:
        """Those of its size and mostly of its signs, in its shape."""
        shape, size = weight.values.shape, weight.values.size
        some = np.random.default_rng(0).integers(size or 1, size=SAMPLE * (size > 0))
        values = weight.values.flat[some]
        reach = np.broadcast_to(weight.reach, shape).flat[some]
        signs = np.sign(values) * (np.abs(values) > 3 * reach)
        for name, file in self._by_size.get(size, {}).items():
            stored = file.read()
            is_transposed = stored.ndim == 2 and stored.T.shape == shape
            for x in (stored.reshape(shape), *[stored.T] * is_transposed):
                if (x.flat[some] * signs < 0).sum() <= MOST_CHANGED * np.count_nonzero(signs):
                    yield name, x


def _rounds_to(x: Array, weight: Rounded) -> bool:
    return bool((np.abs(x - weight.values) <= weight.reach + SLACK * np.abs(x)).all())


def _multiples(x: Array, weight: Rounded) -> Iterator[Original]:
    """That round to the weight: by one factor, or else by one for each first or last index."""
    divisor = np.where(x == 0, np.float32(1e-30), x)
    ratio = weight.values / divisor
    room = np.abs(weight.reach / divisor) + SLACK * np.abs(ratio)
    lows, highs = ratio - room, ratio + room
    for kept in (None, 0, x.ndim - 1):
        if kept is None or x.size >= FEWEST * x.shape[kept]:
            axes = tuple(axis for axis in range(x.ndim) if axis != kept)
            low, high = lows.max(axes, keepdims=True), highs.min(axes, keepdims=True)
            if (low <= high).all():
                factor = np.where((low <= 1) & (high >= 1), 1, low / 2 + high / 2)
                spread = np.maximum(high - factor, factor - low) / np.abs(factor)
                offset = np.abs(factor - 1)
                spread = np.maximum(spread, offset * (offset < LEAST_FACTOR))
                yield Original(x * factor, np.fmin(spread, 1))


def _changed(x: Array, weight: Rounded) -> Iterator[Original]:
    """It with the weight's own elements where those are too far off for any way of rounding."""
    shifts = (weight.values - x) / weight.reach
    if abs(shifts.mean()) > 1.5 and shifts.std() < 1:  # As by a wrong zero point.
        yield Original(weight.values, np.zeros(()))
    errors = np.abs(x - weight.values) - SLACK * np.abs(x)
    is_clipped = weight.is_end & (np.abs(x) > np.abs(weight.values)) & (x * weight.values > 0)
    is_off = (errors > weight.reach) & ~is_clipped
    is_far = is_off & (errors > 2 * weight.reach)
    if is_off.mean() + is_clipped.mean() <= MOST_CHANGED and 2 * is_far.sum() > is_off.sum():
        yield Original(np.where(is_far, weight.values, x), np.zeros(()))
