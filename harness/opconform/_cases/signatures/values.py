"""What an input holds. Each kind of values fills a tensor of any shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from opconform._spec import Array, UsageError

from ..draw import Draw
from .sizes import Limit, Size, Sizes, limit_text

Shape = Sequence[int]


@dataclass(frozen=True)
class Values:
    """The elements of one input. This base class keeps those of the example.

    A signature spells it as a dict of its `kind` and its other fields.
    """

    kind: ClassVar[str] = "given"
    # Whether any of its elements may stand in any place.
    is_free: ClassVar[bool] = False
    name: str = field(default="", kw_only=True, repr=False)
    example: Array | None = field(default=None, kw_only=True, repr=False, compare=False)

    def like(self, example: Array) -> "Values":
        return replace(self, example=example)

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        """Values like the example's. Raises InvalidInput if there are none at these sizes."""
        if self.example is None:
            raise UsageError(f"the values of {self.name} are those of an example, so it needs one")
        return stretched(self.example, shape)

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        return self.plain(shape, sizes, draw.rng)

    @property
    def limit(self) -> Limit:
        """The size that bounds its elements, if any."""
        return ()

    def with_limit(self, limit: Limit) -> Self:
        return self

    def least_limit(self, shape: Shape) -> int:
        """What the limit must be, for there to be such values of this shape."""
        return 0

    def renamed(self, names: Mapping[str, Size]) -> Self:
        return self.with_limit(tuple(dict.fromkeys(size.renamed(names) for size in self.limit)))

    def spelt(self) -> Any:
        """As `opconform.signature` takes it."""
        found: dict[str, Any] = {"kind": self.kind}
        for spec in fields(self):
            if spec.repr and (value := getattr(self, spec.name)) != spec.default:
                is_limit = value and value is self.limit
                plain = list(value) if isinstance(value, tuple) else value
                found[spec.name] = limit_text(value) if is_limit else plain
        return found


@dataclass(frozen=True)
class Unused(Values):
    """A workspace, or an output. One that starts as zeros may have to."""

    kind = "unused"

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        values = np.unique(0 if self.example is None else self.example)
        if len(values) == 1 and np.isfinite(values).all():
            return np.full(shape, values[0])
        return np.asarray(rng.integers(1, 9, shape))


@dataclass(frozen=True)
class Options(Values):
    """Each element is one of a list or a range."""

    is_free = True
    domain: Sequence[Any]

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        if isinstance(options := self.domain, range):
            return np.asarray(options.start + options.step * rng.integers(len(options), size=shape))
        return np.asarray(rng.choice(options, shape))

    def awkward(self, shape: Shape, sizes: Sizes, draw: Draw, is_first: bool) -> Array:
        if draw.corner(f"{self.name}_at_its_ends"):
            return np.asarray(draw.rng.choice([self.domain[0], self.domain[-1]], shape))
        return self.plain(shape, sizes, draw.rng)

    def spelt(self) -> Any:
        return self.domain


@dataclass(frozen=True)
class Interval(Options):
    """Any number between two ends."""

    def like(self, example: Array) -> Values:
        low, high = self.domain
        if example.dtype.kind in "iub":
            return Options(range(int(low), int(high) + 1), name=self.name)
        return self

    def plain(self, shape: Shape, sizes: Sizes, rng: Generator) -> Array:
        return np.asarray(rng.uniform(self.domain[0], self.domain[1], shape))


def stretched(array: Array, shape: Shape) -> Array:
    """The array's pattern at another shape, by nearest neighbours. Leading axes may come or go."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    extra = len(shape) - array.ndim
    array = np.asarray(array[(None,) * extra + (0,) * -extra])
    for axis, (old, new) in enumerate(zip(array.shape, shape)):
        if new != old:
            array = array.take(np.arange(new) * old // new, axis)
    return array
