"""How far each symbol can go within a budget of work, and drawing counts for them all."""

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from opconform._cases.draw import Draw
from opconform._cases.hypothesis_engine import Choices
from opconform._cases.signatures.sizes import Size
from opconform._spec import Array
from opconform._verdict import Work

from .example import Place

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


@dataclass(eq=False)
class Symbol:
    """A symbol of a signature, with the axes that it sizes."""

    name: str
    places: dict[Place, Size]
    given: int  # Its value in the example.
    options: Sequence[int] | None  # Sorted, if the signature lists them.
    may_be_long: bool
    may_be_empty: bool
    least: int = 1

    @property
    def unit(self) -> int:
        return max((size.factor for size in self.places.values()), default=1)

    @property
    def label(self) -> str:
        return self.name.replace("...", "leading_axes")


Counts = dict[Symbol, int]
Corners = dict[str, tuple[Symbol, list[int]]]  # By name, a symbol and the counts that it may take.


class Extents:
    """The shapes that are drawn for one example."""

    def __init__(
        self, symbols: Sequence[Symbol], accepts: Callable[[Counts], bool], budget: float
    ) -> None:
        """`budget` is the work of a whole run. Nothing can be drawn before `measure`."""
        self.symbols, self._accepts, self._budget = symbols, accepts, budget
        self.small: Counts = {x: _nearest(x.options or [x.given], x.given) for x in symbols}
        self._make_small()
        self._large_work = min(budget / (1.5 * len(symbols) + 2), MOST_WORK)

    def measure(self, work_at: Callable[[Counts], Work | None]) -> None:
        self._base = work_at(self.small) or Work().add_steps(1)
        self._carried: dict[Symbol, Symbol] = {}  # A symbol that must stay as long as another.
        self._most: dict[Symbol, float] = dict.fromkeys(self.symbols, math.inf)
        self._table = self._base.table()
        # For each symbol and count, how many times as large each size of the base's table becomes.
        self._growth = {
            symbol: {self.small[symbol]: np.ones(self._table.shape)} for symbol in self.symbols
        }
        self._factor = functools.cache(self._factor_of)
        for symbol in self.symbols:
            self._climb(symbol, work_at)
        self._usual_work = max(self._budget / 150, 1.5 * self._base.total())
        self._long = self._corners([USUAL_BAND])
        self._very_long = self._corners([band for band in BANDS if band != USUAL_BAND])

    @property
    def typical_work(self) -> float:
        return min(
            self._work({symbol: max(n, 4) for symbol, n in self.small.items()}), self._usual_work
        )

    @property
    def moderate(self) -> Counts:
        return {x: n if x.options else max(n, min(x.given, 5)) for x, n in self.small.items()}

    def draw(self, draw: Draw, chosen: Counts | None = None) -> Counts:
        """Mostly small, with one or two long, or with one very long and the others tiny."""
        counts = {x: draw.integer(x.least, x.least + LARGEST_USUAL - 1) for x in self.symbols}
        if not counts:
            return counts
        if draw.flag(0.15):
            counts = {symbol: symbol.given for symbol in self.symbols}
        if not chosen and draw.corner("size_one_axis"):
            symbol = draw.choice(*self.symbols)
            counts[symbol] = symbol.least
        long = chosen or self._draw_long(draw, self._very_long, 0.02)
        long = long or self._draw_long(draw, self._long, 0.3)
        if long and draw.flag(0.4) and (second := draw.choice(*self.symbols)).may_be_long:
            counts[second] = max(_count(second, draw.choice(*BANDS[USUAL_BAND])), second.least)
        counts = self._within_budget(counts | long, long)
        counts = {symbol: max(draw._shrinkable(n), symbol.least) for symbol, n in counts.items()}
        return self._as_listed(draw, counts)

    def _as_listed(self, draw: Draw, counts: Counts) -> Counts:
        """Keeps to what the signature says of each symbol. Each of a few options is a corner."""
        if not (listed := {x: x.options for x in self.symbols if x.options}):
            corners = {}
        else:
            counts = self.within(counts, listed)
            ends = {x: some if len(some) <= 12 else [some[0]] for x, some in listed.items()}
            corners = {f"{x.label}_at_{n}": {x: n} for x in ends for n in ends[x]}
        corners |= {f"empty_{x.label}": {x: 0} for x in self.symbols if x.may_be_empty}
        corner = corners and draw.one_corner(*corners, chance=0.1)
        return counts | corners[corner] if corner else counts

    def draw_among(self, draw: Draw, shapes: int, seed: int) -> Counts:
        """As `draw`, but one shape for each corner and only so many others."""
        corners = ["size_one_axis", *self._long, *self._very_long] if self.symbols else []
        corner = draw.one_corner(*corners, chance=0.2) if corners else None
        random = Random(f"{seed} {corner or draw.integer(0, shapes - 1)}")
        return self.draw(Draw(Choices.following(random), draw.dtype, corner))

    def within(self, counts: Counts, taken: Mapping[Symbol, Sequence[int]]) -> Counts:
        """The nearest counts among those that a kernel takes. Small ones go by their order."""

        def nearest(symbol: Symbol, count: int) -> int:
            options = taken.get(symbol, [count])
            if _nearest(options, count) != count and count < symbol.least + LARGEST_USUAL:
                return options[(count - symbol.least) % len(options)]
            return _nearest(options, count)

        found = {symbol: nearest(symbol, n) if n else 0 for symbol, n in counts.items()}
        least = {symbol: taken.get(symbol, [self.small[symbol]])[0] for symbol in counts}
        long = {
            symbol: n
            for symbol, n in found.items()
            if counts[symbol] >= symbol.least + LARGEST_USUAL
        }
        allowed = max(self._usual_work, 4 * self._work(least), self._large_work * bool(long))
        while self._work(found) > allowed and (over := [x for x in found if found[x] > least[x]]):
            symbol = max(
                over, key=lambda symbol: (symbol not in long, found[symbol] / least[symbol])
            )
            options = taken.get(symbol, [found[symbol] // 2])
            lower = options[: bisect.bisect_right(options, found[symbol] * 3 // 4)]
            found[symbol] = max([least[symbol], *lower[-1:]])
        return found

    def affords_beside(self, base: Counts, symbols: Sequence[Symbol], count: int) -> bool:
        is_near = count <= 3 * base[symbols[0]]
        allowed = max(self._large_work, 3 ** len(symbols) * self._work(base) * is_near)
        is_possible = all(symbol.least <= count <= self._most[symbol] for symbol in symbols)
        is_possible &= all(count in (x.options or [count]) for x in symbols)
        is_possible &= all(x.may_be_long or count <= max(x.given, LARGEST_USUAL) for x in symbols)
        return is_possible and self._work(base | dict.fromkeys(symbols, count)) <= allowed

    def _draw_long(self, draw: Draw, corners: Corners, chance: float) -> Counts:
        if not corners or not (corner := draw.one_corner(*corners, chance=chance)):
            return {}
        symbol, counts = corners[corner]
        return {symbol: counts[draw._position(len(counts), last_for=corner)]}

    def _corners(self, bands: Sequence[int]) -> Corners:
        corners: Corners = {}
        for symbol, band in itertools.product(self.symbols, bands):
            counts = [
                n for n in (_count(symbol, x) for x in BANDS[band]) if self.affords({symbol: n})
            ]
            corners |= {f"long_{symbol.label}_near_{band}": (symbol, counts)} if counts else {}
        return corners

    def affords(self, counts: Counts) -> bool:
        """Whether a case may have these counts, if the others are small."""
        is_possible = all(
            x.may_be_long and x.least <= n <= self._most[x] and n in (x.options or [n])
            for x, n in counts.items()
        )
        return is_possible and self._work(self.small | counts) <= self._large_work

    def _within_budget(self, counts: Counts, long: Counts) -> Counts:
        """Halves the longest of the other symbols, until the case costs no more than its share."""
        allowed = max(self._usual_work, min(2 * self._work(self.small | long), self._large_work))
        counts = {symbol: int(min(count, self._most[symbol])) for symbol, count in counts.items()}
        while self._work(counts) > allowed:
            others = [
                symbol
                for symbol in counts
                if symbol not in long and counts[symbol] > self.small[symbol]
            ]
            if not others:
                break
            longest = max(others, key=counts.__getitem__)
            counts[longest] = max(counts[longest] // 2, self.small[longest])
        for symbol, other in self._carried.items():
            counts[other] = max(counts[other], _count(other, counts[symbol] * symbol.unit))
        return counts

    def _work(self, counts: Counts) -> float:
        """Each size of a step is a product of extents, so the symbols' own growths multiply."""
        table = self._table
        for symbol, count in counts.items():
            table = table * self._factor(symbol, count)
        return self._base.total(table)

    def _factor_of(self, symbol: Symbol, count: int) -> Array:
        """By a power law through the nearest two counts that were measured."""
        growth = self._growth[symbol]
        if len(growth) == 1:
            return np.asarray(max(count / self.small[symbol], 1))
        pairs = list(itertools.pairwise(growth))
        low, high = next((pair for pair in pairs if count <= pair[1]), pairs[-1])
        power = np.log(np.maximum(growth[high] / growth[low], 1)) / math.log(high / low)
        return np.asarray(growth[low] * (max(count, self.small[symbol]) / low) ** power)

    def _make_small(self) -> None:
        def first_taken(symbol: Symbol, counts: Sequence[int]) -> int:
            counts = [n for n in counts if n in (symbol.options or [n])]
            taken = (n for n in counts if self._accepts(self.small | {symbol: n}))
            return next(taken, self.small[symbol])

        by_extent = sorted(self.symbols, key=lambda symbol: symbol.given * symbol.unit)
        # The longest first, for speed. Then the shortest first, which may have held up others.
        for symbol in [*by_extent[::-1], *by_extent]:
            lower = [n for n in (2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128) if n < self.small[symbol]]
            self.small[symbol] = first_taken(symbol, lower)
        for symbol in self.symbols:
            symbol.least = first_taken(symbol, [1])
        for symbol in (symbol for symbol in self.symbols if symbol.given == 1):
            self.small[symbol] = first_taken(symbol, [2])

    def _climb(self, symbol: Symbol, work_at: Callable[[Counts], Work | None]) -> None:
        growth = self._growth[symbol]
        for rung in RUNGS if symbol.may_be_long else RUNGS[:1]:
            count = max(_count(symbol, rung), 2 * max(growth))
            if len(growth) > 1 and self._work(self.small | {symbol: count}) > self._large_work:
                return
            known = [self._carried[symbol]] if symbol in self._carried else [symbol, *self.symbols]
            with contextlib.suppress(StopIteration):
                other = next(x for x in known if self._accepts(self._beside(symbol, count, x)))
                self._carried |= {} if other is symbol else {symbol: other}
                if work := work_at(self._beside(symbol, count, other)):
                    growth[count] = self._base.table(work) / self._table
                    self._factor.cache_clear()
                    continue
            self._most[symbol] = max(*growth, symbol.given + 2)
            return

    def _beside(self, symbol: Symbol, count: int, other: Symbol) -> Counts:
        carried = max(self.small[other], _count(other, count * symbol.unit))
        return self.small | {other: carried, symbol: count}


def _count(symbol: Symbol, extent: int) -> int:
    return -(-extent // symbol.unit)


def _nearest(options: Sequence[int], count: int) -> int:
    """Of sorted options, by their ratio to the count."""
    at = bisect.bisect_left(options, count)
    return min(
        options[max(at - 1, 0) : at + 1], key=lambda n: abs(math.log((n + 0.5) / (count + 0.5)))
    )
