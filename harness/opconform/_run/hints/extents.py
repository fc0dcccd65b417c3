"""At which extents of an axis a failure shows."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opconform._spec import Case, is_float

from .bench import Bench, Failed, Hint

MOST_TIES = 24  # Sets of equal axes that are tried, to find those that must change together.
MOST_AXES = 8
BLOCK = 64
WITNESSES = 4
LARGEST_GROWN = 2**18
TELLING_EXTENT = 8  # A smaller one may have stopped shrinking by chance.


class Axis(NamedTuple):
    """An axis of an input, whose extent a failure may depend on."""

    name: str
    position: int

    def extent(self, case: Case) -> int | None:
        shape = case.inputs[self.name].shape if self.name in case.inputs else ()
        return shape[self.position] if -len(shape) <= self.position < len(shape) else None


def extent_hints(bench: Bench, case: Case, others: Sequence[Failed]) -> Iterator[Hint]:
    extents = {
        Axis(name, i - x.ndim): extent
        for name, x in case.inputs.items()
        # A few integers may be a shape, and one more of them a huge result.
        if is_float(x) or x.ndim > 1 or x.size > MOST_AXES or not x.size
        for i, extent in enumerate(x.shape)
    }
    done: set[Axis] = set()
    for axis in sorted(extents, key=lambda axis: -extents[axis]):
        if axis not in done and extents[axis]:
            equal = [x for x in extents if extents[x] == extents[axis] and x.name != axis.name]
            tie = _tie(bench, case, axis, equal)
            done.update(tie)
            yield from _Resizer(bench, case, tie).hints(others) if tie else ()
        elif not extents[axis] and len(others) > 1 and not any(axis.extent(x.case) for x in others):
            yield Hint(f"each failed case that was tried is empty along {_words(case, axis)}")


def _tie(bench: Bench, case: Case, axis: Axis, equal: Sequence[Axis]) -> list[Axis]:
    """The fewest axes that can change together. Growing shows it, where 1 would broadcast."""
    sets = (x for n in range(1, len(equal) + 1) for x in itertools.combinations(equal, n))
    extent = axis.extent(case) or 0
    batches = [x for x in equal if x.position == -case[x.name].ndim]
    for more in itertools.islice(itertools.chain([(), batches], sets), MOST_TIES):
        if _Resizer(bench, case, [axis, *more]).at(extent + 1):
            return [axis, *more]
    return []


def _words(case: Case, axis: Axis) -> str:
    return f"axis {axis.position + case[axis.name].ndim} of {axis.name}"


class _Resizer(NamedTuple):
    bench: Bench
    case: Case
    tie: Sequence[Axis]

    def at(self, extent: int, start: int = 0) -> Case | None:
        """The case with its data cut off, or repeated, along the axes."""
        inputs = dict(self.case.inputs)
        for name, position in self.tie:
            if inputs[name].size // inputs[name].shape[position] * extent > LARGEST_GROWN:
                return None
            inputs[name] = inputs[name].take(start + np.arange(extent), position, mode="wrap")
        return self.bench.changed(self.case, inputs)

    def hints(self, others: Sequence[Failed]) -> Iterator[Hint]:
        axis = self.tie[0]
        extent, words = axis.extent(self.case) or 0, _words(self.case, axis)

        def extents(axis: Axis) -> list[int]:
            return [x for failed in others if (x := axis.extent(failed.case)) is not None]

        # In cases of other ranks, the same axis may be counted from the end or from the start.
        from_start = axis._replace(position=axis.position + self.case[axis.name].ndim)
        axis = max(axis, from_start, key=lambda x: min([extent, *extents(x)]))
        seen = extents(axis)
        if (block := self._block(extent)) and all(x % block for x in seen):
            yield Hint(
                f"fails when {words} is {extent}, and passes at the multiples of {block} tried",
                lambda failed: (axis.extent(failed.case) or 1) % block != 0,
            )
        elif first := self._threshold(extent):

            def fits(failed: Failed) -> bool:
                return (axis.extent(failed.case) or first) >= first

            is_general = len(seen) > 1 and min(seen) >= first
            if is_general or (first >= TELLING_EXTENT and self._is_no_accident(first, others)):
                larger = (first + 1, first + 2, 2 * first, 2 * first + 1)
                more = " or more" * all(self.bench.fails(self.at(x)) for x in larger)
                lead = "fails" if min(seen, default=first) >= first else "this case fails"
                yield Hint(f"{lead} when {words} is {first}{more}, and passes at {first - 1}", fits)
        elif len(seen) > 1 and {extent, *seen} == {1} and all(self._passes(2, 3)):
            yield Hint(
                f"fails when {words} is 1, and passes at 2 and 3",
                lambda failed: axis.extent(failed.case) == 1,
            )

    def _is_no_accident(self, first: int, others: Sequence[Failed]) -> bool:
        """If a smaller input fails too, another case must show the same threshold."""
        name = self.tie[0].name
        cases = [x.case for x in others if name in x.case.inputs]
        if all(max(x[name].shape, default=0) >= first for x in cases):
            return True
        longer = [x for x in cases[1:] if all((y.extent(x) or 0) >= first for y in self.tie)]
        return any(
            self.bench.passes(other.at(first - 1)) and self.bench.fails(other.at(first))
            for other in (self._replace(case=x) for x in longer[:WITNESSES])
        )

    def _passes(self, *extents: int) -> Iterator[bool]:
        return (self.bench.passes(self.at(x)) for x in extents)

    def _threshold(self, extent: int) -> int | None:
        """An extent that fails, where one less passes whichever end is cut off."""
        passes = self.bench.passes
        if extent < 2 or not (passes(self.at(extent - 1)) or passes(self.at(1))):
            return None
        first = extent
        if not passes(self.at(extent - 1)):
            first = 1 + bisect.bisect(range(1, extent), False, key=lambda x: not passes(self.at(x)))
        shorter = (self.at(first - 1), self.at(first - 1, 1))
        return first if all(map(passes, shorter)) and self.bench.fails(self.at(first)) else None

    def _block(self, extent: int) -> int | None:
        """The least power of two whose next multiples pass, while the extents after them fail."""

        def holds(block: int) -> bool:
            first = (extent // block + 1) * block
            multiples = (first, first + block, first + 2 * block)
            return all(self._passes(*multiples)) and all(
                self.bench.fails(self.at(x + 1)) for x in multiples
            )

        if not self.bench.passes(self.at((extent // (2 * BLOCK) + 1) * 2 * BLOCK)):
            return None
        return next((2**n for n in range(1, 8) if extent % 2**n and holds(2**n)), None)
