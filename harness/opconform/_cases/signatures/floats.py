"""Inputs of floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from opconform._spec import FLOATS, Array, require_known
from opconform._spec.dtypes import finfo

from ..draw import Draw
from .masks import drawn_pattern
from .sizes import Sizes
from .structures import STRUCTURES
from .values import Shape, Values, stretched

LARGEST_DRAWN = 1e12  # Its cube still fits float32.


@dataclass(frozen=True)
class Floats(Values):
    """Any floats, of the awkward kinds too.

    Attributes:
        sign: 1 or -1, if most cases are to have only that one.
        structure: What all cases have, by the names in STRUCTURES.
        masked: A value, such as -inf, that hides some elements in the patterns of a mask.
        logits: Whether it is exponentiated, so that some cases have -inf in it.
        ties: Whether it is rounded or compared, so that some cases hit exact ties.
        nan_if_unread: Whether some cases have NaN wherever the reference does not read it.
        log_gate: Whether it is the logarithm of a decay, whose gradient may be a difference.
    """

    kind = "floats"
    sign: int = 0
    structure: Sequence[str] = ()
    masked: float | None = None
    logits: bool = False
    ties: bool = False
    nan_if_unread: bool = False
    log_gate: bool = False

    def __post_init__(self) -> None:
        for name in self.structure:
            require_known("structure", name, STRUCTURES)

    @property
    def is_free(self) -> bool:  # type: ignore[override]
        return not self.structure and self.masked is None

    @cached_property
    def usual_range(self) -> tuple[float, float]:
        """That of the example, less what is masked."""
        if self.example is None:
            return -1.0 * (self.sign <= 0), 1.0 * (self.sign >= 0)
        shown = self.example[np.isfinite(self.example) & (self.example != self.masked)]
        return (float(shown.min()), float(shown.max())) if shown.size else (0.0, 0.0)

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return self._finished(np.asarray(rng.uniform(*self.usual_range, shape)), None)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        hidden = None
        if self.masked is not None:
            hidden = drawn_pattern(draw, shape, {f"{self.name}_masked": True})
            if self.usual_range == (0, 0):
                return self._finished(np.zeros(shape), hidden)
        if self.example is not None and draw.dtype not in FLOATS:
            values = draw.rng.standard_normal(shape)
        elif is_first and self._may_be_huge and draw.corner("near_the_dtypes_range", 0.06):
            largest = min(float(finfo(draw.dtype).max) / 5, LARGEST_DRAWN)
            values = draw.rng.standard_normal(shape) * largest * 10 ** -draw.rng.uniform(0, 1.5)
        else:
            # Later inputs are mostly plain, since two awkward scales together hide the smaller.
            values = draw.tensor(*shape) if is_first or draw.flag(0.25) else draw.noise(*shape)
        if self.sign and not draw.flag(0.15):
            if self.sign > 0 and (values < 0).all() and "all_negative" in draw._reached:
                draw._reached.remove("all_negative")
            values = self.sign * np.abs(values)
        return self._finished(values, hidden)

    @property
    def _may_be_huge(self) -> bool:
        """Only a reference, which comes with the example, shows whether the results fit then."""
        return self.example is not None

    def dyadic(self, shape: Shape, rng: Generator, is_first: bool) -> Array:
        """Numbers of few bits, which lie on thresholds and halfway between steps."""
        if self.sign and not is_first:  # It is a scale, by which a kernel must divide exactly.
            return self._finished(self.sign * 2.0 ** rng.integers(-3, 2, shape), None)
        most, finest = rng.choice([(3, 2), (31, 4), (31, 9)])
        values = rng.integers(-most, most + 1, shape) * 2.0 ** -rng.integers(finest + 1, size=shape)
        values = values * (rng.random((*shape[:-1], 1)[: len(shape)]) > 0.15)  # Rows of padding.
        return self._finished(self.sign * np.abs(values) if self.sign else values, None)

    def _finished(self, values: Array, hidden: Array | None) -> Array:
        for name in self.structure:
            values = STRUCTURES[name](np.asarray(values, np.float64))
        if hidden is None and self.masked is not None and self.example is not None:
            hidden = stretched(self.example == self.masked, np.shape(values))
        return np.asarray(values if hidden is None else np.where(hidden, self.masked or 0, values))
