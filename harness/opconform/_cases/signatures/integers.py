"""Inputs of integers, for each thing that they may mean, and of float8 numbers."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from opconform._spec import DTYPES, Array, UsageError, numpy_dtype, require_known, widen
from opconform._spec.errors import require

from ..draw import Draw
from .sizes import Limit, Sizes, least, limit_text
from .values import Shape, Values

DISTINCT = ("throughout", "in each row", "as a permutation")


@dataclass(frozen=True)
class Quantised(Values):
    """Numbers of one or two bytes, which are data: those of a dtype from `low` to `high`."""

    kind = "quantised"
    dtype: str
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        narrow = [x for x in DTYPES if x != "bool" and numpy_dtype(x).itemsize < 4]
        require_known("dtype of quantised values", self.dtype, narrow)
        if not self.codes.size:
            raise UsageError(f"no {self.dtype} lies from {self.low} to {self.high}")

    @functools.cached_property
    def codes(self) -> Array:
        dtype = numpy_dtype(self.dtype)
        every = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
        wide = widen(every)
        kept = every[np.isfinite(wide) & (wide >= self.low) & (wide <= self.high)]
        return np.asarray(kept[widen(kept).argsort()])

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return np.asarray(self.codes[rng.integers(len(self.codes), size=shape)])

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        if draw.corner(f"{self.name}_at_its_ends"):
            return np.asarray(self.codes[draw.rng.integers(-1, 1, shape)])
        return self.plain(shape, sizes, draw.rng)


@dataclass(frozen=True)
class Bits(Values):
    """Integers into which smaller ones are packed, so that any pattern of bits is valid."""

    kind = "bits"
    is_free = True

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return np.asarray(rng.integers(-(2**63), 2**63, shape))  # A cast keeps the low ones.

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        if draw.corner(f"{self.name}_with_equal_bits"):
            return np.asarray(draw.rng.integers(-1, 1, shape))
        return self.plain(shape, sizes, draw.rng)


@dataclass(frozen=True)
class Parts(Values):
    """The lengths of parts that together fill an axis, or with `cumulative` their ends."""

    kind = "parts"
    total: Limit
    cumulative: bool = False
    from_zero: bool = False  # Whether a 0 comes before the first end.

    @property
    def limit(self) -> Limit:
        return self.total

    def with_limit(self, limit: Limit) -> Self:
        return replace(self, total=limit)

    def least_limit(self, shape: Shape) -> int:
        return math.prod(shape) - self.from_zero

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator, empty: bool = False) -> Array:
        total, *others = {size.at(sizes) for size in self.total}
        parts = self.least_limit(shape)
        require(parts > 0 and not others and (empty or parts <= total), "the parts must fit")
        cuts = (
            rng.integers(total + 1, size=parts - 1)
            if empty
            else 1 + rng.choice(total - 1, parts - 1, False)
        )
        if empty and parts > 1:
            cuts[0] = rng.choice([0, total, *cuts[1:]])
        return self._written(np.concatenate([[0], np.sort(cuts), [total]]), shape)

    def _written(self, ends: Array, shape: Shape) -> Array:
        values = ends[int(not self.from_zero) :] if self.cumulative else np.diff(ends)
        return values.astype(np.int64).reshape(shape)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        values = self.plain(
            shape, sizes, draw.rng, draw.corner(f"{self.name}_with_empty_parts", 0.3)
        )
        total, parts = least(self.total, sizes), self.least_limit(shape)
        if 1 < parts <= total // 2 and draw.corner(f"{self.name}_at_block_sizes", 0.5):
            return self._written(np.cumsum([0, *_block_lengths(total, parts, draw.rng)]), shape)
        return values


def _block_lengths(total: int, parts: int, rng: Generator) -> Array:
    """All but one are a power of two, or next to one. Random cuts would hardly ever be."""
    lengths = []
    for others in range(parts - 1, 0, -1):
        room = total - others
        block = 2 ** max(room.bit_length() - int(rng.integers(1, 3)), 0)
        lengths.append(int(np.clip(block + rng.choice((-1, 0, 1, 1)), 1, room)))
        total -= lengths[-1]
    return rng.permutation([*lengths, total])


@dataclass(frozen=True)
class Integers(Values):
    """Indices, lengths and the like: from `low` to `high`, both included."""

    kind = "integers"
    high: Limit
    low: int = 0
    also: Sequence[int] = ()  # Sentinels, such as an index that is to be ignored.
    sorted: bool = False
    distinct: str | None = None

    def __post_init__(self) -> None:
        if self.distinct:
            require_known("way of being distinct", self.distinct, DISTINCT)

    @property
    def limit(self) -> Limit:
        return self.high

    def with_limit(self, limit: Limit) -> Self:
        return replace(self, high=limit)

    def least_limit(self, shape: Shape) -> int:
        return self.low - 1 + (self._distinct_count(shape) if self.distinct else 1)

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        count, size = least(self.high, sizes) + 1 - self.low, math.prod(shape)
        if not (self.distinct and size):
            require(count > 0 or not size, "there must be something to index")
            return self._finished(self.low + rng.integers(max(count, 1), size=shape))
        length = self._distinct_count(shape)
        require(length <= count, "there must be enough distinct values")
        if self.distinct == "as a permutation":
            require({x.at(sizes) + 1 for x in self.high} == {length}, "it must stay one")
        rows = [rng.choice(count, length, False) for _ in range(min(size // length, 97))]
        return self._finished(self.low + np.resize(rows, shape))

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        values, rng, high = self.plain(shape, sizes, draw.rng), draw.rng, least(self.high, sizes)
        kinds = [] if self.distinct else ["at_its_ends", "repeated"]
        kinds += ["partly_special", "all_special"] if self.also else []
        corner = kinds and draw.one_corner(*(f"{self.name}_{kind}" for kind in kinds), chance=0.5)
        match str(corner).removeprefix(f"{self.name}_"):
            case "at_its_ends":
                values = self._finished(rng.choice([self.low, high], shape))
            case "repeated" if values.size:
                values = self._finished(rng.choice(values.ravel()[:2], shape))
            case "partly_special" | "all_special" as kind:
                chosen = rng.random(shape) < (0.4 if kind == "partly_special" else 1)
                values = np.where(chosen, rng.choice(self.also), values)
        # Lengths that fill their axis let shrinking cut that axis down to what matters.
        return np.full(shape, high) if not self.distinct and draw._simplifies() else values

    def spelt(self) -> Any:
        if self.also or self.sorted or self.distinct:
            return super().spelt()
        if not any(size.symbols for size in self.high):
            return range(self.low, least(self.high, {}) + 1)
        if not self.low and all(size.offset == -1 for size in self.high):
            return limit_text(tuple(size.plus(1) for size in self.high))
        return self.low, limit_text(self.high)

    def _distinct_count(self, shape: Shape) -> int:
        return math.prod(shape if self.distinct == "throughout" else shape[-1:])

    def _finished(self, values: Array) -> Array:
        return np.asarray(np.sort(values) if self.sorted and np.ndim(values) else values)
