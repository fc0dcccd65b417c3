"""The inputs that an engine is built to take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from opconform._spec import Array

Feeds = Mapping[str, Array]
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Profile:
    """The range of input shapes that one engine is built for.

    Both ends are shapes of real inputs, since TensorRT rejects an end that is inconsistent.
    """

    smallest: Shapes
    largest: Shapes
    # Of the inputs that TensorRT reads as shapes.
    values: Mapping[str, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, feeds: Feeds) -> Self:
        # An empty vector of integers may be a shape, though TensorRT does not always say so.
        empty = [name for name, x in feeds.items() if x.shape == (0,) and x.dtype.kind == "i"]
        return cls(_shapes(feeds), _shapes(feeds), {name: [] for name in empty})

    def including(self, feeds: Feeds) -> Self | None:
        """None if the feeds are larger on one axis and smaller on another, or in other values."""
        shapes = _shapes(feeds)
        if _ranks(shapes) != _ranks(self.smallest) or any(
            feeds[name].ravel().tolist() != values for name, values in self.values.items()
        ):
            return None
        if _within(self.smallest, shapes) and _within(shapes, self.largest):
            return self
        if _within(shapes, self.smallest):
            return replace(self, smallest=shapes)
        return replace(self, largest=shapes) if _within(self.largest, shapes) else None


def _shapes(feeds: Feeds) -> Shapes:
    return {name: tensor.shape for name, tensor in feeds.items()}


def _ranks(shapes: Shapes) -> dict[str, int]:
    return {name: len(shape) for name, shape in shapes.items()}


def _within(inner: Shapes, outer: Shapes) -> bool:
    return all(a <= b for name in inner for a, b in zip(inner[name], outer[name]))
