"""What a generator draws from: Hypothesis picks the structure, and a seed fills the tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from opconform._spec.dtypes import FLOAT8, FLOATS, Array, cast, finfo, widen

from .fillings import EXTREME_FILLINGS, FILLINGS, INTEGER_FILLINGS, small_integers

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from .hypothesis_engine import Choices

T = TypeVar("T")

# On both sides of the block sizes that kernels use. A forced corner takes the last that fits.
LONG_EXTENTS = (17, 31, 32, 33, 63, 64, 65, 70, 128, 129, 255, 256, 257, 259, 513, 1024, 1031)
LONGEST_SHRUNK = 2**31


class Draw:
    """The source of randomness that a generator is given, to make one case from.

    A failure shrinks towards earlier options and smaller numbers. Choose sizes and attributes with
    these methods, and fill tensors with `tensor`, `noise` or the numpy generator `rng`.
    """

    def __init__(self, choices: Choices, dtype: str, forced: str | None = None) -> None:
        self.dtype = dtype
        self.exact = False
        self._choices, self._forced = choices, forced
        self._seed = choices.integer(0, 2**24)
        self.rng = np.random.default_rng(self._seed)
        self._asked: list[str] = []
        self._reached: list[str] = []
        self._notes: dict[str, Callable[[], object]] = {}

    def __call__(self, strategy: SearchStrategy[T]) -> T:
        """Draws from any Hypothesis strategy."""
        return self._choices.of_strategy(strategy)

    def integer(self, low: int, high: int) -> int:
        """Returns a whole number from low to high, both included."""
        return self._choices.integer(low, high)

    def choice(self, *options: T) -> T:
        """Returns one of the options."""
        return options[self.integer(0, len(options) - 1)]

    def flag(self, chance: float = 0.5) -> bool:
        """Returns True with this chance."""
        return self._choices.flag(chance)

    def corner(self, name: str, chance: float = 0.15, *, exact: bool = False) -> bool:
        """Whether this case is the named corner. Every run has at least one that is.

        `exact` promises small dyadic numbers on which no decision rounds.
        """
        chosen = self.one_corner(name, chance=chance) is not None
        self.exact |= exact and chosen
        return chosen

    def one_corner(self, *names: str, chance: float = 0.4) -> str | None:
        """At most one of several corners that exclude each other."""
        self._asked += names
        forced = self._forced in names
        if not self._choices.flag(chance, forced=forced or None):
            return None
        position = names.index(self._forced) if forced else None
        name = names[self._choices.integer(0, len(names) - 1, forced=position)]
        self._reached.append(name)
        return name

    def note(self, name: str, when: Callable[[], object] = lambda: True) -> None:
        """Counts this case under a name in the report, as a corner is.

        `when` is called only for cases that a run lists, so it may be slow.
        """
        self._notes[name] = when

    def stored(self, values: ArrayLike) -> Array:
        """The values as the operator will get them, rounded to the dtype."""
        return widen(cast(values, self.dtype))

    @property
    def spacing(self) -> float:
        """From 1 to the next value of the dtype."""
        return float(finfo(self.dtype).eps) if self.dtype in FLOATS else 1.0

    def shape(
        self,
        *,
        empty: Collection[str] = (),
        long: Collection[str] | None = None,
        longest: int = 259,
        ones: float = 0.15,
        **most: int,
    ) -> tuple[int, ...]:
        """Independent extents from 1 to the given limits, by name.

        As corners, one of them is 1 (with the chance `ones`), or 0 (of those in `empty`), or past a
        block of 32, 64 or 256 (of those in `long`: by default all).
        """
        extents = {name: self.integer(1, limit) for name, limit in most.items()}
        if not most:
            return ()
        if self.corner("size_one_axis", ones):
            extents[self.choice(*most)] = 1
        long_axes = {f"long_{name}": name for name in (most if long is None else long)}
        if long_axes and (corner := self.one_corner(*long_axes, chance=0.25)):
            fitting = [extent for extent in LONG_EXTENTS if extent <= longest]
            extents[long_axes[corner]] = fitting[self._position(len(fitting), last_for=corner)]
        empty_axes = {f"empty_{name}": name for name in empty}
        if empty_axes and (corner := self.one_corner(*empty_axes, chance=0.05)):
            extents[empty_axes[corner]] = 0
        return tuple(extents.values())

    def _position(self, count: int, last_for: str) -> int:
        """One of `count`, and the last in the case that is made for this corner."""
        last = count - 1
        return self._choices.integer(0, last, forced=last if last_for == self._forced else None)

    def _simplifies(self) -> bool:
        """False, unless shrinking has chosen it."""
        return not self._choices.until_shrunk(1)

    def _shrinkable(self, extent: int) -> int:
        """The extent, which shrinking may lower to any other."""
        return min(extent, 1 + self._choices.until_shrunk(LONGEST_SHRUNK)) if extent else 0

    def tensor(self, *shape: int, extreme: bool = False) -> Array:
        """Dense data, of a kind drawn as a corner.

        `extreme` adds the ends of the dtype and near ties, for data that is compared or copied.
        """
        fillings = FILLINGS if self.dtype in FLOATS else INTEGER_FILLINGS
        if self.exact or self.dtype in ("bool", *FLOAT8):
            return small_integers(self.rng, shape, self.dtype)
        if extreme:
            fillings = fillings | EXTREME_FILLINGS
        if kind := self.one_corner(*fillings, chance=0.55):
            return fillings[kind](self.rng, shape, self.dtype)
        return self.noise(*shape)

    def noise(self, *shape: int) -> Array:
        """Plain data of both signs near 1, as for a weight."""
        if self.exact or not self.flag(0.85) or self.dtype in ("bool", *FLOAT8):
            return small_integers(self.rng, shape, self.dtype)
        if self.dtype in FLOATS:
            return self.rng.standard_normal(shape)
        return self.rng.integers(-1000, 1000, shape)
