"""Which sizes of an example must change together, learnt by trying the reference."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .example import Place
from .probes import Shapes

Sizes = Mapping[Place, int]

MOST_SUBSETS = 120  # Tried for the places of one extent.
SMALL = 8
STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128)
GROUPS = ((3, 2), (5, 3))
PRIMES = (3, 5, 7, 11, 13, 17, 19, 23)


@dataclass(eq=False)
class Tie:
    """Sizes that change together: each is its unit times one count."""

    units: dict[Place, int]
    given: int  # The example's count.
    # Leading axes of 1 that may take the count too, as a shared table becomes one for each sample.
    broadcast: list[Place] = field(default_factory=list)
    times: "Tie | None" = None  # Whose count multiplies its own, as groups do the heads in each.

    @property
    def unit(self) -> int:
        return max(self.units.values())

    def at(self, count: int) -> dict[Place, int]:
        return {place: unit * count for place, unit in self.units.items()}

    def count_in(self, sizes: Sizes) -> int:
        place, unit = next(iter(self.units.items()))
        return max(sizes[place] // unit // (self.times.count_in(sizes) if self.times else 1), 1)


class TieFinder:
    """Finds the ties among the `free` places. `sizes` become small on the way, for speed."""

    def __init__(
        self,
        given: Sizes,
        axes: Collection[Place],
        free: Sequence[Place],
        result_shapes: Callable[[Sizes], Shapes | None],
    ) -> None:
        """`result_shapes` gives None for sizes that the reference refuses."""
        self.sizes, self.ties = dict(given), list[Tie]()
        self._given, self._axes, self._left = given, axes, list(free)
        self._result_shapes = result_shapes

    def find(self, unsplit: Collection[int]) -> list[Tie]:
        """All places that have one of the `unsplit` extents stay tied."""
        extents = sorted({self._given[place] for place in self._left} - {0, 1}, reverse=True)
        for extent in (extent for extent in extents if extent > SMALL):
            self._make_small(self._with_extent(extent))
        for extent in extents:
            places = self._with_extent(extent)
            self._tie_among([places] if extent in unsplit else self._subsets(places))
        for count in (2, 3):
            for several in itertools.combinations(extents, count):
                if all(classes := list(map(self._with_extent, several))):
                    self._tie_among([list(itertools.chain(*classes))])
        if not unsplit:
            self._tie_leading_ones()
            self._tie_ones()
            self._join_batches()
            self._find_groups()
            self._find_broadcast()
        return self.ties

    def _with_extent(self, extent: int) -> list[Place]:
        return [place for place in self._left if self._given[place] == extent]

    def _takes(self, changes: Sizes) -> bool:
        return self._result_shapes({**self.sizes, **changes}) is not None

    def _make_small(self, places: Sequence[Place]) -> None:
        axes = [place for place in places if place in self._axes]
        if axes and (tie := self._with_step(axes)):
            # A length may have a least value, such as that of a filter.
            smaller = (tie.at(count) for count in (3, 5, *STEPS[4:]) if count < tie.given)
            self.sizes |= next((sizes for sizes in smaller if self._takes(sizes)), {})

    def _subsets(self, places: Sequence[Place]) -> Iterator[Sequence[Place]]:
        """The smallest first, less those with a place that has been tied meanwhile."""
        every = (s for n in range(1, len(places)) for s in itertools.combinations(places, n))
        open_ones = (s for s in itertools.islice(every, 2**14) if set(s) <= set(self._left))
        # Two axes of one tensor are seldom tied.
        likely = (s for s in open_ones if len(s) < 4 or len({x.name for x in s}) == len(s))
        yield from itertools.islice(likely, MOST_SUBSETS)
        yield [place for place in places if place in self._left]

    def _tie_among(self, subsets: Iterable[Sequence[Place]]) -> None:
        """Ties that can only grow come last: a loop over one tensor ignores another's surplus."""
        growing = []
        for tie in filter(None, map(self._tie_of, subsets)):
            smaller = {place: self.sizes[place] - unit for place, unit in tie.units.items()}
            if min(smaller.values()) > 0 and self._takes(smaller):
                self._keep(tie)
            else:
                growing.append(tie)
        for tie in growing:
            if set(tie.units) <= set(self._left):
                self._keep(tie)

    def _tie_of(self, places: Sequence[Place]) -> Tie | None:
        if not any(place in self._axes for place in places):
            return None
        is_large = all(self.sizes[x] > 2 * SMALL and self.sizes[x] % 2 == 0 for x in places)
        scaled = {x: self.sizes[x] // 2 if is_large else self.sizes[x] * 2 for x in places}
        is_movable = self._takes(scaled) or self._takes({x: self.sizes[x] + 1 for x in places})
        return self._with_step(places) if is_movable else None

    def _keep(self, tie: Tie) -> None:
        self.ties.append(tie)
        self._left = [place for place in self._left if place not in tie.units]

    def _with_step(self, places: Sequence[Place]) -> Tie | None:
        """With the smallest units at which two other counts are taken."""
        common = math.gcd(*(self._given[place] for place in places))
        for step in (step for step in dict.fromkeys([*STEPS, common]) if common % step == 0):
            tie = Tie({x: self._given[x] // common * step for x in places}, common // step)
            tries = [(3, 5)] * (tie.given > SMALL) + [(tie.given + 1, tie.given + 2)]
            if any(all(self._takes(tie.at(count)) for count in counts) for counts in tries):
                return tie
        return None

    def _tie_leading_ones(self) -> None:
        """An axis that is 1 in every input that has it is a batch, or a step, of them all."""
        ranks = Counter(place.name for place in self._axes)
        for position in range(max(ranks.values(), default=0) - 1):
            rank = next(n for n in ranks.values() if n > position + 1)
            alike = [x for x in self._axes if x.position == position and ranks[x.name] >= rank]
            ones = [x for x in self._with_extent(1) if x in alike and self._size(x.name) > 1]
            if len(alike) == len(ones) > 1 and self._takes(dict.fromkeys(ones, 3)):
                self._keep(Tie(dict.fromkeys(ones, 1), 1))

    def _find_groups(self) -> None:
        """An extent that is stuck may divide another, as the heads of k do those of q."""
        for extent in sorted({self._given[place] for place in self._left} - {0}):
            places = [x for x in self._with_extent(extent) if x in self._axes]
            places = [x for x in places if extent > 1 or self._size(x.name) > 1]
            for tie in self.ties if places else ():
                units = {place: unit // extent for place, unit in tie.units.items()}
                if tie.times or any(unit % extent for unit in tie.units.values()):
                    continue
                if any(other.times is tie for other in self.ties) or tie.given == 1 == extent:
                    continue
                tries = (Tie(units, 1).at(a * b) | dict.fromkeys(places, a) for a, b in GROUPS)
                if all(map(self._takes, tries)) and not self._takes(dict.fromkeys(places, 7)):
                    tie.units, tie.times = units, Tie(dict.fromkeys(places, 1), extent)
                    self._keep(tie.times)
                    break

    def _tie_ones(self) -> None:
        """A 1 broadcasts, so it may grow alone. Two are tied if they cannot grow differently."""
        first = next(iter(self._axes), None)
        # A lone number stays one: a kernel for one scale is not one for a scale per channel.
        ones = [
            x
            for x in self._with_extent(1)
            if self._size(x.name) > 1 or (first and x.name == first.name)
        ]
        one, other = [*(n for n in PRIMES if n not in self.sizes.values()), 29, 31][:2]
        ties: list[Tie] = []
        for subset in self._subsets(ones) if ones else ():
            tie = Tie(dict.fromkeys(subset, 1), 1)
            if not (subset and self._takes(tie.at(one))):
                continue
            self._left = [place for place in self._left if place not in subset]
            for earlier in list(ties):
                together = earlier.at(one) | dict.fromkeys(subset, one)
                if not self._takes(together | earlier.at(other)) and self._takes(together):
                    tie.units = earlier.units | tie.units
                    ties.remove(earlier)
            ties.append(tie)
        self.ties += ties

    def _join_batches(self) -> None:
        """Tensors that go side by side, as q and k through a rotation, have one batch.

        The reference cannot show that, since they never meet in it.
        """
        batches = [
            tie
            for tie in self.ties
            if all(x.position == 0 and Place(x.name, 2) in self._axes for x in tie.units)
        ]
        for first, second in itertools.combinations(batches, 2):
            if first in self.ties and second in self.ties and self._are_apart(first, second):
                first.units |= second.units
                self.ties.remove(second)

    def _are_apart(self, first: Tie, second: Tie) -> bool:
        """Whether they start out equal, and each sizes results that the other does not."""
        if (first.given, first.unit) != (second.given, second.unit):
            return False
        usual = self._result_shapes(self.sizes) or ()
        sized = []
        for tie in (first, second):
            grown = self._result_shapes(self.sizes | {x: self.sizes[x] * 2 for x in tie.units})
            sized.append({i for i, (a, b) in enumerate(zip(usual, grown or ())) if a != b})
        return all(sized) and sized[0].isdisjoint(sized[1])

    def _find_broadcast(self) -> None:
        def is_shared_table(place: Place) -> bool:
            longer = [x for x in self._axes if x.name == place.name and self._given[x] > 1]
            return place.position == 0 and len(longer) > 1

        shared = list(filter(is_shared_table, self._with_extent(1)))
        for places in ([shared] if len(shared) > 1 else []) + [[place] for place in shared]:
            for tie in (tie for tie in self.ties if tie.unit == 1 and not tie.times):
                if all(self._takes(tie.at(n) | dict.fromkeys(places, n)) for n in (5, 7)):
                    tie.broadcast += places
                    break
            if any(tie.broadcast == shared for tie in self.ties):
                return

    def _size(self, name: str) -> int:
        return math.prod(self._given[place] for place in self._axes if place.name == name)
