"""An example call, and trying its reference on others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from opconform._spec import Array


class Place(NamedTuple):
    """Where a size stands in a call: an axis of an input, or a whole number in an attribute."""

    name: str
    position: int | None  # None for an attribute that is no list.


Sizes = Mapping[Place, int]


@dataclass(frozen=True, eq=False)
class Example:
    """One call, as flat arguments by name. An absent input is None."""

    inputs: Mapping[str, Array | None]
    attrs: Mapping[str, Any]

    @property
    def present(self) -> dict[str, Array]:
        return {name: x for name, x in self.inputs.items() if x is not None}

    @property
    def axes(self) -> dict[Place, int]:
        return {
            Place(name, axis): extent
            for name, x in self.present.items()
            for axis, extent in enumerate(x.shape)
        }

    @property
    def sizes(self) -> dict[Place, int]:
        """The axes, and the numbers in attributes that could be sizes."""
        numbers = {
            Place(name, position): item
            for name, value in self.attrs.items()
            for position, item in (enumerate(value) if isinstance(value, list) else [(None, value)])
        }
        return self.axes | {place: n for place, n in numbers.items() if type(n) is int and n > 1}

    def with_inputs(self, inputs: Mapping[str, Array | None]) -> Self:
        return replace(self, inputs={**self.inputs, **inputs})

    def with_attrs(self, attrs: Mapping[str, Any]) -> Self:
        return replace(self, attrs={**self.attrs, **attrs})

    def label(self, places: Collection[Place]) -> str:
        def one(name: str, position: int | None) -> str:
            if name in self.inputs:
                return f"{name} axis {position}"
            return name if position is None else f"{name}[{position}]"

        return ", ".join(one(*place) for place in places)


@dataclass(frozen=True)
class Hints:
    """What is known of the arguments besides their values."""

    fixed_values: Collection[str] = ()
    fixed_shapes: Collection[str] = ()
    fixed_axes: Mapping[str, Collection[int]] = field(default_factory=dict)
    unread: Collection[str] = ()  # Inputs whose contents the reference ignores.
    updated: Collection[str] = ()
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)  # To try for a string.
    gradients: bool = True  # Whether the backward pass is run too.


def stretched(array: Array, shape: Sequence[int]) -> Array:
    """The array's pattern at another shape, by nearest neighbours."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, (old, new) in enumerate(zip(array.shape, shape)):
        if new != old:
            array = array.take(np.arange(new) * old // new, axis)
    return array
