"""Masks, and the patterns in which they hide elements."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from opconform._spec import Array

from ..draw import Draw
from .sizes import Sizes
from .values import Shape, Values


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


@dataclass(frozen=True)
class Mask(Values):
    """Booleans, or zeros and ones. Which of the two hides is not known, so both take each turn."""

    kind = "mask"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        if self.example is None:
            return np.asarray(rng.random(shape) < 0.5)
        return super().plain(shape, sizes, rng)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        polarities = {f"{self.name}_true": True, f"{self.name}_false": False}
        pattern = drawn_pattern(draw, shape, polarities)
        return self.plain(shape, sizes, draw.rng) if pattern is None else pattern


def drawn_pattern(draw: Draw, shape: Shape, polarities: dict[str, bool]) -> Array | None:
    corners = {
        f"{prefix}_{name}": (name, polarity)
        for prefix, polarity in polarities.items()
        for name in PATTERNS
    }
    if 0 in shape or not (corner := draw.one_corner(*corners, chance=0.8)):
        return None
    name, polarity = corners[corner]
    return np.asarray(pattern_of(name, shape, draw.rng) == polarity)


def pattern_of(name: str, shape: Shape, rng: Generator) -> Array:
    if 0 in shape:
        return np.zeros(shape, bool)
    return np.asarray(PATTERNS[name](shape or [1], rng)).reshape(shape)
