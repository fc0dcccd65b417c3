"""A generator that varies example calls as far as their reference follows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform._spec import Array, InvalidInput, is_float, widen

from .draw import Draw
from .signature import LARGEST_EXTENT, awkward_or_plain

# In elements.
LARGEST_REFILLED = 2**14
LARGEST_INPUT = 2**19


@dataclass(frozen=True, eq=False)
class Example:
    inputs: Mapping[str, Array | None]  # Floats as float64.
    attrs: Mapping[str, Any]

    @property
    def present(self) -> dict[str, Array]:
        return {name: x for name, x in self.inputs.items() if x is not None}

    @property
    def has_integers(self) -> bool:
        return not all(map(is_float, self.present.values()))


class NearExamples:
    """Axes of equal extent in an example change together, and an extent of 1 stays.

    Integer inputs may be indices or offsets, on whose meaning a reference need not insist. So they
    stay as they are, and so do the shapes beside them.
    """

    def __init__(self, reference: Callable[..., Any], examples: Sequence[Example]) -> None:
        self._reference, self._examples = reference, examples
        self._steps = {example: dict(self._free_extents(example)) for example in examples}

    def notes(self) -> Iterator[str]:
        for number, example in enumerate(self._examples):
            varied = ", ".join(map(str, self._steps[example]))
            shapes = f"the extents {varied} were varied" if varied else "no shape was varied"
            yield f"example {number}: {shapes}" + ", nor any integer input" * example.has_integers

    def __call__(self, draw: Draw) -> dict[str, Any]:
        as_given = {f"example_{number}": example for number, example in enumerate(self._examples)}
        if corner := draw.one_corner(*as_given, chance=0.01):
            return {**as_given[corner].inputs, **as_given[corner].attrs}
        example = draw.choice(*self._examples)
        inputs = self._vary(draw, example)
        # The reference may refuse any of the other corners, so a run cannot insist on them.
        draw._asked[:] = as_given
        return {**inputs, **example.attrs}

    def _vary(self, draw: Draw, example: Example) -> Mapping[str, Array]:
        """Gives up awkward data first, then new shapes, and takes back their corners' names."""
        # The example's own extents may be longer than any that are drawn.
        is_small = sum(x.size for x in example.present.values()) <= LARGEST_REFILLED
        steps = {} if is_small and draw.flag(0.1) else self._steps[example]
        limits: dict[str, Any] = {f"extent_{extent}": LARGEST_EXTENT for extent in steps}
        extents = {old: steps[old] * new for old, new in zip(steps, draw.shape(**limits))}
        extents = _within_budget(example, extents, steps)
        shape_corners = list(draw._reached)
        awkward = {
            name: widen(draw.stored(awkward_or_plain(draw, _shape(x, extents), is_first=not i)))
            for i, (name, x) in enumerate(example.present.items())
            if is_float(x)
        }
        for inputs, corners in (
            (example.present | awkward, list(draw._reached)),
            (_similar(example, extents, draw.rng), shape_corners),
            (_similar(example, {}, draw.rng), []),
        ):
            if self._is_accepted(example, inputs):
                draw._reached[:] = corners
                return inputs
        draw._reached.clear()
        return example.present

    def _free_extents(self, example: Example) -> Iterator[tuple[int, int]]:
        """Each extent that may change, and what it must be a multiple of."""
        rng = np.random.default_rng(0)
        extents = {n for x in example.present.values() for n in x.shape if n > 1}
        for extent in [] if example.has_integers else sorted(extents):
            for step in (1, 2):
                if self._is_accepted(example, _similar(example, {extent: extent + step}, rng)):
                    yield extent, step
                    break

    def _is_accepted(self, example: Example, inputs: Mapping[str, Array]) -> bool:
        """The reference neither raises nor leaves its domain."""
        arguments = [inputs[name].copy() if name in inputs else None for name in example.inputs]
        try:
            with np.errstate(all="ignore"):
                return all(
                    np.isfinite(x).all() for x in self._reference(*arguments, **example.attrs)
                )
        except InvalidInput:
            return False


def _shape(array: Array, extents: Mapping[int, int]) -> list[int]:
    return [extents.get(extent, extent) for extent in array.shape]


def _within_budget(
    example: Example, extents: Mapping[int, int], steps: Mapping[int, int]
) -> dict[int, int]:
    """Halves the longest extent until no input is too large, as one with many equal axes may be."""

    def excess(array: Array) -> bool:
        return math.prod(_shape(array, fitted)) > max(array.size, LARGEST_INPUT)

    fitted = dict(extents)
    while any(map(excess, example.present.values())):
        grown = max((old for old in fitted if fitted[old] > old), key=fitted.__getitem__)
        fitted[grown] = max(grown, fitted[grown] // steps[grown] // 2 * steps[grown])
    return fitted


def _similar(
    example: Example, extents: Mapping[int, int], rng: np.random.Generator
) -> dict[str, Array]:
    """New data within the range of each example tensor."""

    def like(array: Array) -> Array:
        finite = array[np.isfinite(array)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        return np.asarray(rng.uniform(low, high, _shape(array, extents)))

    return {name: like(x) if is_float(x) else x for name, x in example.present.items()}
