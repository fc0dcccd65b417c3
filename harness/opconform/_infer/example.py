"""An example call, and trying its reference on others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from opconform._spec import Array

LARGE = 2**16  # In elements. A larger example is run once, after the generated cases.


class Place(NamedTuple):
    """Where a size stands in a call: an axis of an input, or a whole number in an attribute."""

    name: str
    position: int | None  # None for an attribute that is no list.


@dataclass(frozen=True, eq=False)
class Example:
    """One call, as flat arguments by name. An absent input is None."""

    inputs: Mapping[str, Array | None]
    attrs: Mapping[str, Any]

    @property
    def present(self) -> dict[str, Array]:
        return {name: x for name, x in self.inputs.items() if x is not None}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.present.items()}

    @property
    def size(self) -> int:
        return sum(x.size for x in self.present.values())

    @property
    def is_large(self) -> bool:
        return self.size > LARGE

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.inputs, **self.attrs}

    @cached_property
    def symbols(self) -> dict[Place, str]:
        """A name for each of its sizes, such as x0. A plain attribute has its own."""
        names: dict[Place, str] = {}
        for place in self.sizes:
            gap = "_" * place.name[-1].isdigit()
            name = place.name if place.position is None else f"{place.name}{gap}{place.position}"
            while place.position is not None and name in (*self.arguments, *names.values()):
                name += "_"
            names[place] = name
        return names

    def attrs_among(self, names: Collection[str]) -> dict[str, int]:
        return {name: x for name, x in self.attrs.items() if name in names and type(x) is int}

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
    packed: Collection[str] = ()  # Inputs whose dtype says that any bits are valid.
    numbers: Collection[str] = ()  # Inputs of integers that are data, and no indices.
    constants: Sequence[int] = ()  # From the kernel's code.
    reference_constants: Sequence[int] = ()

    def scratch(self, example: Example) -> set[int]:
        """The extents of its workspaces."""
        return {n for x, n in example.axes.items() if self._is_scratch(x.name) and n > 1}

    def why_fixed(self, example: Example, place: Place) -> str | None:
        rank = len(example.shapes.get(place.name, ()))
        axes = [axis % rank for axis in self.fixed_axes.get(place.name, ()) if rank]
        if place.name in self.fixed_shapes or place.position in axes:
            return "fixed"
        others = {n for x, n in example.axes.items() if not self._is_scratch(x.name)}
        return (
            "the size of a workspace may depend on it" if self.scratch(example) - others else None
        )

    def _is_scratch(self, name: str) -> bool:
        return name in self.unread and name not in self.updated
