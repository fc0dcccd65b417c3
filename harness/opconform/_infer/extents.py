"""How far each tie of sizes can go within a budget of work, and drawing counts for them all."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from random import Random

import numpy as np

from opconform._cases.draw import Draw
from opconform._cases.hypothesis_engine import Choices
from opconform._spec import Array
from opconform._verdict import Work

from .example import Place, Sizes
from .ties import Tie

# On both sides of the sizes of blocks, and of the limits of a grid. A forced corner takes the last.
BANDS = {
    256: (17, 31, 32, 33, 63, 64, 65, 70, 127, 128, 129, 255, 256, 257, 259),
    1024: (513, 1023, 1024, 1025, 1031),
    4096: (2049, 4095, 4096, 4097, 4099),
    65536: (8193, 32769, 65536, 65537),
}
USUAL_BAND, LARGEST_USUAL = 256, 7
RUNGS = (24, 96, 384)  # The extents at which work is measured.
MOST_WORK = 4e6  # Of one case, for the sake of memory.

Counts = dict[Tie, int]
Corners = dict[str, tuple[Tie, list[int]]]  # By name, a tie and the counts that it may take.


class Extents:
    """The shapes that are drawn for one example."""

    def __init__(
        self,
        given: Sizes,
        ties: Sequence[Tie],
        accepts: Callable[[Sizes], bool],
        budget: float,
        only_grows: bool,
    ) -> None:
        """`budget` is the work of a whole run. Nothing can be drawn before `measure`."""
        self.ties, self._given, self._accepts, self._budget = ties, given, accepts, budget
        self._small: Counts = {tie: tie.given for tie in ties}
        self._make_small(only_grows)
        self._large_work = min(budget / (1.5 * len(ties) + 2), MOST_WORK)

    def measure(self, work_at: Callable[[Sizes], Work | None]) -> None:
        self._base = work_at(self.sizes(self._small)) or Work().add_steps(1)
        self._carried: dict[Tie, Tie] = {}  # A tie that must stay as long as another.
        self._most: dict[Tie, float] = dict.fromkeys(self.ties, math.inf)
        self._table = self._base.table()
        # For each tie and count, how many times as large each size of the base's table becomes.
        self._growth = {tie: {self._small[tie]: np.ones(self._table.shape)} for tie in self.ties}
        self._factor = functools.cache(self._factor_of)
        for tie in self.ties:
            self._climb(tie, work_at)
        self._usual_work = max(self._budget / 150, 1.5 * self._base.total())
        self._long = self._corners([USUAL_BAND])
        self._very_long = self._corners([band for band in BANDS if band != USUAL_BAND])

    @property
    def typical_work(self) -> float:
        return min(self._work({tie: max(n, 4) for tie, n in self._small.items()}), self._usual_work)

    def sizes(self, counts: Mapping[Tie, int]) -> dict[Place, int]:
        return dict(self._given) | {p: n for tie in counts for p, n in tie.at(counts[tie]).items()}

    @property
    def small_sizes(self) -> dict[Place, int]:
        return self.sizes(self._small)

    def draw(self, draw: Draw) -> Counts:
        """Mostly small, with one or two long, or with one very long and the others tiny."""
        counts = {tie: draw.integer(tie.least, tie.least + LARGEST_USUAL - 1) for tie in self.ties}
        if not counts:
            return counts
        if draw.flag(0.15):
            counts = {tie: tie.given for tie in self.ties}
        if draw.corner("size_one_axis"):
            tie = draw.choice(*self.ties)
            counts[tie] = tie.least
        long = self._draw_long(draw, self._very_long, 0.02)
        long = long or self._draw_long(draw, self._long, 0.3)
        if long and draw.flag(0.4):
            second = draw.choice(*self.ties)
            counts[second] = max(_count(second, draw.choice(*BANDS[USUAL_BAND])), second.least)
        return self._within_budget(counts | long, long)

    def draw_among(self, draw: Draw, shapes: int, seed: int) -> Counts:
        """As `draw`, but one shape for each corner and only so many others."""
        corners = ["size_one_axis", *self._long, *self._very_long] if self.ties else []
        corner = draw.one_corner(*corners, chance=0.2) if corners else None
        random = Random(f"{seed} {corner or draw.integer(0, shapes - 1)}")
        return self.draw(Draw(Choices.following(random), draw.dtype, corner))

    def within(self, counts: Counts, taken: Mapping[Tie, Sequence[int]]) -> Counts:
        """The nearest counts among those that a kernel takes. Small ones go by their order."""

        def nearest(tie: Tie, count: int) -> int:
            options = taken.get(tie, [count])
            if count not in options and count < tie.least + LARGEST_USUAL:
                return options[(count - tie.least) % len(options)]
            return min(options, key=lambda option: abs(math.log(option / count)))

        found = {tie: nearest(tie, count) for tie, count in counts.items()}
        least = {tie: taken.get(tie, [self._small[tie]])[0] for tie in counts}
        long = {tie: n for tie, n in found.items() if counts[tie] >= tie.least + LARGEST_USUAL}
        allowed = max(self._usual_work, 4 * self._work(least), self._large_work * bool(long))
        while self._work(found) > allowed and (over := [x for x in found if found[x] > least[x]]):
            tie = max(over, key=lambda tie: (tie not in long, found[tie] / least[tie]))
            lower = [n for n in taken.get(tie, [found[tie] // 2]) if n < found[tie]]
            found[tie] = max([least[tie], *lower])
        return found

    def affords_beside(self, base: Counts, ties: Sequence[Tie], count: int) -> bool:
        is_near = count <= 3 * base[ties[0]]
        allowed = max(self._large_work, 3 ** len(ties) * self._work(base) * is_near)
        is_possible = all(tie.least <= count <= self._most[tie] for tie in ties)
        return is_possible and self._work(base | dict.fromkeys(ties, count)) <= allowed

    def _draw_long(self, draw: Draw, corners: Corners, chance: float) -> Counts:
        if not corners or not (corner := draw.one_corner(*corners, chance=chance)):
            return {}
        tie, counts = corners[corner]
        return {tie: counts[draw._position(len(counts), last_for=corner)]}

    def _corners(self, bands: Sequence[int]) -> Corners:
        corners: Corners = {}
        for tie, band in itertools.product(self.ties, bands):
            counts = [n for n in (_count(tie, x) for x in BANDS[band]) if self._affords(tie, n)]
            name, position = next(iter(tie.units))
            corners |= {f"long_{name}_{position}_near_{band}": (tie, counts)} if counts else {}
        return corners

    def _affords(self, tie: Tie, count: int) -> bool:
        is_possible = tie.least <= count <= self._most[tie]
        return is_possible and self._work(self._small | {tie: count}) <= self._large_work

    def _within_budget(self, counts: Counts, long: Counts) -> Counts:
        """Halves the longest of the other ties, until the case costs no more than its share."""
        allowed = max(self._usual_work, min(2 * self._work(self._small | long), self._large_work))
        counts = {tie: int(min(count, self._most[tie])) for tie, count in counts.items()}
        while self._work(counts) > allowed:
            others = [tie for tie in counts if tie not in long and counts[tie] > self._small[tie]]
            if not others:
                break
            longest = max(others, key=counts.__getitem__)
            counts[longest] = max(counts[longest] // 2, self._small[longest])
        for tie, other in self._carried.items():
            counts[other] = max(counts[other], _count(other, counts[tie] * tie.unit))
        return counts

    def _work(self, counts: Counts) -> float:
        """Each size of a step is a product of extents, so the ties' own growths multiply."""
        table = self._table
        for tie, count in counts.items():
            table = table * self._factor(tie, count)
        return self._base.total(table)

    def _factor_of(self, tie: Tie, count: int) -> Array:
        """By a power law through the nearest two counts that were measured."""
        growth = self._growth[tie]
        if len(growth) == 1:
            return np.asarray(max(count / self._small[tie], 1))
        pairs = list(itertools.pairwise(growth))
        low, high = next((pair for pair in pairs if count <= pair[1]), pairs[-1])
        power = np.log(np.maximum(growth[high] / growth[low], 1)) / math.log(high / low)
        return np.asarray(growth[low] * (max(count, self._small[tie]) / low) ** power)

    def _make_small(self, only_grows: bool) -> None:
        def first_taken(tie: Tie, counts: Sequence[int]) -> int:
            taken = (n for n in counts if self._accepts(self.sizes(self._small | {tie: n})))
            return next(taken, self._small[tie])

        by_extent = sorted(self.ties, key=lambda tie: tie.given * tie.unit)
        # The longest first, for speed. Then the shortest first, which may have held up others.
        for tie in [] if only_grows else [*by_extent[::-1], *by_extent]:
            lower = [n for n in (2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128) if n < self._small[tie]]
            self._small[tie] = first_taken(tie, lower)
        for tie in self.ties:
            tie.least = tie.given if only_grows else first_taken(tie, [1])
        for tie in (tie for tie in self.ties if tie.given == 1):
            self._small[tie] = first_taken(tie, [2])

    def _climb(self, tie: Tie, work_at: Callable[[Sizes], Work | None]) -> None:
        growth = self._growth[tie]
        for rung in RUNGS:
            count = max(_count(tie, rung), 2 * max(growth))
            if len(growth) > 1 and self._work(self._small | {tie: count}) > self._large_work:
                return
            known = [self._carried[tie]] if tie in self._carried else [tie, *self.ties]
            with contextlib.suppress(StopIteration):
                other = next(x for x in known if self._accepts(self._beside(tie, count, x)))
                self._carried |= {} if other is tie else {tie: other}
                if work := work_at(self._beside(tie, count, other)):
                    growth[count] = self._base.table(work) / self._table
                    self._factor.cache_clear()
                    continue
            self._most[tie] = max(*growth, tie.given + 2)
            return

    def _beside(self, tie: Tie, count: int, other: Tie) -> dict[Place, int]:
        carried = max(self._small[other], _count(other, count * tie.unit))
        return self.sizes(self._small | {other: carried, tie: count})


def _count(tie: Tie, extent: int) -> int:
    return -(-extent // tie.unit)
