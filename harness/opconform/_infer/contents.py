"""How an input of floats, or a mask, is filled at a new shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from opconform._cases.draw import Draw
from opconform._cases.signature import awkward_or_plain
from opconform._spec import FLOATS, Array, is_float
from opconform._spec.dtypes import finfo

from .example import Sizes, stretched
from .structures import structures_of

Shape = Sequence[int]
MASKED = -1e4  # Entries from here down hide what they are added to.
LARGEST_DRAWN = 1e12  # Its cube still fits float32.


@dataclass
class Contents:
    """The values of one input. This base class keeps those of the example."""

    name: str
    example: Array

    @property
    def description(self) -> str:
        return "as given"

    @property
    def is_free(self) -> bool:
        """Whether any of its elements may stand in any place."""
        return False

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        """Values like the example's. Raises InvalidInput if there are none at these sizes."""
        return stretched(self.example, shape)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        return self.plain(shape, sizes, draw.rng)


class Unread(Contents):
    """A workspace, or an output. One that starts as zeros may have to."""

    @property
    def description(self) -> str:
        return "not read by the reference"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        values = np.unique(self.example)
        if len(values) == 1 and np.isfinite(values).all():
            return np.full(shape, values[0])
        return np.asarray(rng.integers(1, 9, shape)).astype(self.example.dtype)


class Reals(Contents):
    """Floats, which keep the example's structures, and mostly its sign."""

    @cached_property
    def _range(self) -> tuple[float, float]:
        finite = self.example[np.isfinite(self.example)]
        return (finite.min(), finite.max()) if finite.size else (0, 0)

    @cached_property
    def _structures(self) -> dict[str, Callable[[Array], Array]]:
        return structures_of(self.example)

    @property
    def _sign(self) -> int:
        low, high = self._range
        return int(low >= 0) - int(high <= 0)

    @property
    def description(self) -> str:
        sign = {1: ["mostly positive"], -1: ["mostly negative"], 0: []}[self._sign]
        return ", ".join(["floats", *sign, *self._structures])

    @property
    def is_free(self) -> bool:
        return not self._structures

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return self._with_structures(np.asarray(rng.uniform(*self._range, shape)))

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        if draw.dtype not in FLOATS:
            values = draw.rng.standard_normal(shape)
        elif is_first and draw.corner("near_the_dtypes_range", 0.06):
            largest = min(float(finfo(draw.dtype).max) / 5, LARGEST_DRAWN)
            values = draw.rng.standard_normal(shape) * largest * 10 ** -draw.rng.uniform(0, 1.5)
        else:
            values = awkward_or_plain(draw, shape, is_first)
        if self._sign and not draw.flag(0.15):
            if self._sign > 0 and (values < 0).all() and "all_negative" in draw._reached:
                draw._reached.remove("all_negative")
            values = self._sign * np.abs(values)
        return self._with_structures(np.asarray(values, np.float64))

    def _with_structures(self, values: Array) -> Array:
        for impose in self._structures.values():
            values = impose(values)
        return values


def _leading_block(shape: Shape, rng: Generator) -> Array:
    """Of another length in each row. The last element stays visible."""
    return np.arange(shape[-1]) < rng.integers(shape[-1], size=(*shape[:-1], 1))


def _long_leading_block(shape: Shape, rng: Generator) -> Array:
    return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - 1 - shape[-1] // 8, shape)


def _scattered(shape: Shape, rng: Generator) -> Array:
    spared = np.arange(shape[-1]) == rng.integers(shape[-1], size=(*shape[:-1], 1))
    return np.asarray((rng.random(shape) < 0.5) & ~spared)


PATTERNS: dict[str, Callable[[Shape, Generator], Array]] = {
    "nowhere": lambda shape, rng: np.zeros(shape, bool),
    "scattered": _scattered,
    "in_trailing_blocks": lambda shape, rng: _leading_block(shape, rng)[..., ::-1],
    "in_leading_blocks": _leading_block,
    "in_a_long_leading_block": _long_leading_block,
    "in_whole_rows": lambda shape, rng: np.broadcast_to(rng.random((*shape[:-1], 1)) < 0.4, shape),
}


class Mask(Contents):
    """Booleans, or zeros and ones. Which of the two hides is not known, so both take each turn."""

    @property
    def description(self) -> str:
        return "a mask: none, all, scattered, in blocks and in whole rows"

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        pattern = _drawn_pattern(
            draw, shape, {f"{self.name}_true": True, f"{self.name}_false": False}
        )
        return (
            self.plain(shape, sizes, draw.rng)
            if pattern is None
            else pattern.astype(self.example.dtype)
        )


class MaskedReals(Contents):
    """Floats, some of which are -inf or nearly so."""

    @cached_property
    def _visible(self) -> Contents:
        shown = self.example[self.example > MASKED]
        values = np.where(self.example > MASKED, self.example, shown.max() if shown.size else 0)
        return (Reals if values.any() else Contents)(self.name, values)

    @property
    def description(self) -> str:
        return f"with {self.example.min():.3g} nowhere, scattered, in blocks and in whole rows"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        hidden = stretched(self.example <= MASKED, shape)
        return np.where(hidden, self.example.min(), self._visible.plain(shape, sizes, rng))

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        hidden = _drawn_pattern(draw, shape, {f"{self.name}_masked": True})
        hidden = stretched(self.example <= MASKED, shape) if hidden is None else hidden
        values = self._visible.awkward(shape, sizes, draw, is_first)
        return np.where(hidden, self.example.min(), values)


def _drawn_pattern(draw: Draw, shape: Shape, polarities: dict[str, bool]) -> Array | None:
    corners = {
        f"{prefix}_{name}": (pattern, polarity)
        for prefix, polarity in polarities.items()
        for name, pattern in PATTERNS.items()
    }
    if 0 in shape or not (corner := draw.one_corner(*corners, chance=0.8)):
        return None
    pattern, polarity = corners[corner]
    return np.asarray(pattern(shape or [1], draw.rng) == polarity).reshape(shape)


def is_binary(array: Array) -> bool:
    if array.dtype == bool:
        return True
    zeros, ones = array == 0, array == 1
    return bool(array.size > 3 and zeros.any() and ones.any() and (zeros | ones).all())


def real_contents(name: str, array: Array) -> Contents:
    assert is_float(array)
    is_low = array <= MASKED
    # A mask repeats one value, far from all else. Data that is merely large does not.
    is_masked = is_low.any() and (array[is_low] == array.min()).all()
    if is_masked and (np.abs(array[~is_low]) < -array.min() / 100).all():
        return MaskedReals(name, array)
    return (Mask if is_binary(array) else Reals)(name, array)
