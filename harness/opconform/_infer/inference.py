"""All that the reference shows about one example: what its inputs hold, and what may change."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._spec import Array, InvalidInput, is_float, widen
from opconform._verdict import Work

from .attributes import other_values
from .contents import Contents, Unread, real_contents
from .example import Example, Hints, Place, Sizes
from .extents import Extents
from .integers import Indices, Segments
from .meanings import integer_contents
from .reference import Reference
from .ties import Shapes, Tie, TieFinder

# An example whose extents cannot shrink below this many elements is only run as it is.
LARGEST_VARIED = 2**22


class Inference:
    """What the reference shows about an example: which extents, attributes and integers vary."""

    def __init__(self, example: Example, reference: Reference, hints: Hints, budget: float) -> None:
        self.example, self._reference, self._hints = example, reference, hints
        self._usual = [x.oddities for x in reference.sketches(example) or ()]
        self.contents = {name: self._contents(name, x) for name, x in example.present.items()}
        self.leading: list[str] = []  # The inputs that gain or lose an axis together.
        self.rank_changes: list[int] = []
        integers = [n for n, x in example.present.items() if not is_float(x)]
        integers = [name for name in integers if name not in (*hints.fixed_values, *hints.unread)]
        writes = bool(integers) and (bool(hints.updated) or reference.writes_at_indices(example))
        found = {name: integer_contents(name, example, reference, writes) for name in integers}
        self.contents |= found

        free = [place for place in example.sizes if not self.why_fixed(place)]
        finder = TieFinder(example.sizes, example.axes, free, self._result_shapes)
        ties = finder.find(self._scratch_extents)
        only_grows = any(isinstance(x, Indices) and x.has_hidden_limit for x in found.values())
        self.extents = Extents(example.sizes, ties, self._accepts, budget, only_grows)
        self.count_work(lambda call: 0)

        # Neither so small that an attribute has no effect, nor as large as the example may be.
        sizes = self.extents.sizes({tie: min(tie.given, max(tie.least, 5)) for tie in ties})
        small = self.plain_if_affordable(sizes)
        self.small = small = small if small and self.is_valid(small) else example
        self.attributes: dict[str, list[Any]] = {
            name: other_values(name, small, reference, hints)
            for name in example.attrs
            if name not in (*hints.fixed_values, *self.sizing_attributes)
        }
        self._learn_ranks(small)

    def count_work(self, kernel_steps: Callable[[Example], int]) -> None:
        """Measures how the reference's work grows, with any steps that the kernel adds."""

        def measure(sizes: Sizes) -> Work | None:
            is_given = sizes == self.example.sizes
            call = self.example if is_given else self.plain_if_affordable(sizes) or self.example
            work = self._reference.work(call, self._hints.gradients)
            return work and work.add_steps(kernel_steps(call))

        self.extents.measure(measure)

    def at(self, sizes: Sizes, inputs: Mapping[str, Array]) -> Example:
        """The call with these inputs, and these sizes in its attributes."""
        attrs = dict(self.example.attrs)
        for (name, position), size in sizes.items():
            if name in attrs and position is None:
                attrs[name] = size
            elif name in attrs:
                attrs[name] = [size if i == position else x for i, x in enumerate(attrs[name])]
        return replace(self.example.with_inputs(inputs), attrs=attrs)

    def shape(self, name: str, sizes: Sizes) -> list[int]:
        return [sizes[Place(name, axis)] for axis in range(self.example.present[name].ndim)]

    def plain(self, sizes: Sizes, rng: np.random.Generator) -> Example:
        inputs = {n: x.plain(self.shape(n, sizes), sizes, rng) for n, x in self.contents.items()}
        return self.at(sizes, inputs)

    def is_valid(self, call: Example, largest: float = math.inf) -> bool:
        """The reference takes it, and is finite and below `largest` wherever the example's is."""
        return self._valid_shapes(call, largest) is not None

    def _valid_shapes(self, call: Example, largest: float = math.inf) -> Shapes | None:
        results = self._reference.sketches(call, largest)
        if results is None or len(results) != len(self._usual):
            return None
        is_usual = all(x.oddities <= usual for x, usual in zip(results, self._usual))
        return [x.shape for x in results] if is_usual else None

    def with_rank(self, call: Example, change: int, extent: int = 1) -> Example:
        """Splits an axis of this extent off the leading inputs, or drops their first."""
        inputs = {name: call.present[name] for name in self.leading}
        if change < 0:
            return call.with_inputs({name: np.asarray(x[0]) for name, x in inputs.items()})
        return call.with_inputs({n: x.reshape(extent, -1, *x.shape[1:]) for n, x in inputs.items()})

    @property
    def leading_tie(self) -> Tie | None:
        first = Place(next(iter(self.example.present)), 0)
        return next((tie for tie in self.extents.ties if first in tie.units), None)

    def why_fixed(self, place: Place) -> str | None:
        hints, array = self._hints, self.example.present.get(place.name)
        axes = hints.fixed_axes.get(place.name, ()) if array is not None else ()
        if place.name in hints.fixed_shapes or place.position in [a % array.ndim for a in axes]:  # type: ignore[union-attr]
            return "fixed"
        if self._scratch_extents - {
            n for x, n in self.example.axes.items() if not self._is_scratch(x.name)
        }:
            return "the size of a workspace may depend on it"
        return None

    def _is_scratch(self, name: str) -> bool:
        return name in self._hints.unread and name not in self._hints.updated

    @property
    def _scratch_extents(self) -> set[int]:
        return {n for x, n in self.example.axes.items() if self._is_scratch(x.name) and n > 1}

    def _contents(self, name: str, array: Array) -> Contents:
        array = widen(array) if is_float(array) else array
        if name in self._hints.fixed_values:
            return Contents(name, array)
        if name in self._hints.unread:
            return Unread(name, array)
        return real_contents(name, array) if is_float(array) else Contents(name, array)

    @property
    def sizing_attributes(self) -> set[str]:
        """Those that follow an axis, or that an integer input depends on."""
        places = [place for tie in self.extents.ties for place in tie.units]
        specials: list[int] = []
        for contents in self.contents.values():
            if isinstance(contents, Indices):
                places, specials = places + list(contents.limit), specials + list(contents.specials)
            elif isinstance(contents, Segments):
                places += contents.total
        attrs = self.example.attrs
        special = {name for name in attrs if type(attrs[name]) is int and attrs[name] in specials}
        return ({place.name for place in places} & attrs.keys()) | special

    def _learn_ranks(self, call: Example) -> None:
        tie, first = self.leading_tie, next(iter(call.present.values()))
        if tie is None or self._scratch_extents or (first.ndim < 2 and len(tie.units) > 1):
            return
        if any(place.position != 0 or place.name in call.attrs for place in tie.units):
            return
        self.leading = [place.name for place in tie.units]
        if any(axis >= 0 for name in self.leading for axis in self._hints.fixed_axes.get(name, ())):
            return  # Axes that were counted from the front would move.
        self.rank_changes = list(self._harmless_rank_changes(call, first.ndim))

    def _harmless_rank_changes(self, call: Example, rank: int) -> Iterator[int]:
        """An axis of 1 must change no value, or the reference has taken it for another."""
        single = call.with_inputs({name: call.present[name][:1] for name in self.leading})
        for change, base in [(1, call), (-1, single)][: 1 + (rank > 1)]:
            old, new = map(self._reference.results, (base, self.with_rank(base, change)))
            if old and new and len(old) == len(new) and all(map(_have_same_values, old, new)):
                yield change

    def plain_if_affordable(self, sizes: Sizes) -> Example | None:
        def elements(sizes: Sizes) -> int:
            return sum(math.prod(self.shape(name, sizes)) for name in self.contents)

        if elements(sizes) > max(LARGEST_VARIED, 2 * elements(self.example.sizes)):
            return None
        try:
            return self.plain(sizes, np.random.default_rng(0))
        except InvalidInput:
            return None

    def _result_shapes(self, sizes: Sizes) -> Shapes | None:
        call = self.plain_if_affordable(sizes)
        return self._valid_shapes(call) if call else None

    def _accepts(self, sizes: Sizes) -> bool:
        return self._result_shapes(sizes) is not None


def _have_same_values(x: Array, y: Array) -> bool:
    return x.size == y.size and np.allclose(x.ravel(), y.ravel(), equal_nan=True)
