"""How an input of integers is filled at a new shape, for each thing that it may mean."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from opconform._cases.draw import Draw
from opconform._spec import Array, widen
from opconform._spec.errors import require

from .contents import Contents, Shape
from .example import Place, Sizes


@dataclass
class Quantised(Contents):
    """Small integers or float8 numbers, which are data."""

    @functools.cached_property
    def _values(self) -> Array:
        """Those of the dtype in the example's range, or all if that holds most of them."""
        size = self.example.itemsize
        every = np.arange(256**size, dtype=f"u{size}").view(self.example.dtype)
        every = every[np.isfinite(widen(every))]
        every = every[widen(every).argsort()]
        given = widen(self.example)
        within = every[(widen(every) >= given.min()) & (widen(every) <= given.max())]
        is_integer = self.example.dtype.kind in "iu"
        return every if is_integer and 2 * len(within) > len(every) + 2 else within

    @property
    def description(self) -> str:
        low, high = widen(self._values[[0, -1]])
        return f"from {low:g} to {high:g}"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return np.asarray(self._values[rng.integers(len(self._values), size=shape)])

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        if draw.corner(f"{self.name}_at_its_ends"):
            return np.asarray(self._values[draw.rng.integers(-1, 1, shape)])
        return self.plain(shape, sizes, draw.rng)


@dataclass
class Segments(Contents):
    """The offsets, or the lengths, of parts that together fill an axis."""

    total: Sequence[Place]
    label: str
    is_cumulative: bool

    @property
    def description(self) -> str:
        return f"{'offsets' if self.is_cumulative else 'lengths'} of parts of {self.label}"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator, empty: bool = False) -> Array:
        total, *others = {sizes[place] for place in self.total}
        from_zero = self.is_cumulative and self.example[0] == 0
        parts = shape[0] - int(from_zero)
        require(parts > 0 and not others and (empty or parts <= total), "the parts must fit")
        cuts = (
            rng.integers(total + 1, size=parts - 1)
            if empty
            else 1 + rng.choice(total - 1, parts - 1, False)
        )
        if empty and parts > 1:
            cuts[0] = rng.choice([0, total, *cuts[1:]])
        ends = np.concatenate([[0], np.sort(cuts), [total]])
        values = ends[int(not from_zero) :] if self.is_cumulative else np.diff(ends)
        return values.astype(self.example.dtype)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        return self.plain(shape, sizes, draw.rng, draw.corner(f"{self.name}_with_empty_parts", 0.3))


@dataclass
class Indices(Contents):
    """Integers from `low` up: below some sizes, or else within the example's range."""

    low: int
    limit: Sequence[Place] = ()
    label: str = ""
    reaches_limit: bool = False  # As a length does, and an index does not.
    specials: Sequence[int] = ()  # Such as an index that is to be ignored.
    is_sorted: bool = False
    distinct: str | None = None  # "throughout", "in each row" or "a permutation".
    has_hidden_limit: bool = False  # Which may fall if any axis shrinks.

    @property
    def description(self) -> str:
        top = f"{'to' if self.reaches_limit else 'and below'} {self.label}"
        parts = [f"from {self.low} {top if self.limit else f'to {self.example.max()}'}"]
        parts += [f"also {value}" for value in self.specials] + ["sorted"] * self.is_sorted
        if self.distinct:
            parts.append(
                self.distinct if "permutation" in self.distinct else f"distinct {self.distinct}"
            )
        return ", ".join(parts)

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        count, size = self._end(sizes) - self.low, math.prod(shape)
        if not (self.distinct and size):
            require(count > 0, "there must be something to index")
            return self._finished(self.low + rng.integers(count, size=shape))
        length = size if self.distinct == "throughout" else shape[-1]
        require(length <= count, "there must be enough distinct values")
        if self.distinct == "a permutation":
            require({sizes[place] for place in self.limit} == {length}, "it must stay one")
        rows = [rng.choice(count, length, False) for _ in range(min(size // length, 97))]
        return self._finished(self.low + np.resize(rows, shape))

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        values, rng = self.plain(shape, sizes, draw.rng), draw.rng
        kinds = [] if self.distinct else ["at_its_ends", "repeated"]
        kinds += ["partly_special", "all_special"] if self.specials else []
        corner = kinds and draw.one_corner(*(f"{self.name}_{kind}" for kind in kinds), chance=0.5)
        match str(corner).removeprefix(f"{self.name}_"):
            case "at_its_ends":
                values = self._finished(rng.choice([self.low, self._end(sizes) - 1], shape))
            case "repeated" if values.size:
                values = self._finished(rng.choice(values.ravel()[:2], shape))
            case "partly_special" | "all_special" as kind:
                chosen = rng.random(shape) < (0.4 if kind == "partly_special" else 1)
                values = np.where(chosen, rng.choice(self.specials), values).astype(values.dtype)
        return values

    def _end(self, sizes: Sizes) -> int:
        if not self.limit:
            return int(self.example.max()) + 1
        return min(sizes[place] for place in self.limit) + self.reaches_limit

    def _finished(self, values: Array) -> Array:
        return np.asarray(np.sort(values) if self.is_sorted else values).astype(self.example.dtype)
