"""The generator that varies example calls."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._spec import FLOATS, Array, Case, InvalidInput, is_float
from opconform._spec.dtypes import finfo

from ..draw import Draw
from .contents import Unread
from .example import Example, Hints, OutOfTime, Reference, Sizes
from .novelty import novelty
from .study import Study
from .table import table

RUN_WORK = 1.5e7  # Of one dtype at the usual effort: some 20 seconds on a slow core.
LARGE_EXAMPLE = 2**16  # In elements. One that is larger is run once, after the generated cases.
FEWEST_CASES = 10


class NearExamples:
    """Varies shapes, ranks, attributes and data, as far as the reference follows."""

    def __init__(
        self, reference: Reference, examples: Sequence[Example], hints: Hints, effort: float
    ) -> None:
        """The reference's `is_late` ends the learning, and nothing after it."""
        self._budget = RUN_WORK * effort / len(examples) ** 0.5
        patient = Reference(reference.function)
        self._studies = [Study(example, patient, hints, self._budget) for example in examples]
        self.is_cut_short = False
        try:
            for study in self._studies:
                study.learn(reference)
        except OutOfTime:
            self.is_cut_short = True
        self._as_given = {
            f"example_{number}": example
            for number, example in enumerate(examples)
            if not _is_large(example)
        }
        self.large_examples = {
            f"example_{number}": example
            for number, example in enumerate(examples)
            if _is_large(example)
        }

    def affordable(self, count: int) -> int:
        """How many of this many cases the budget has room for."""
        typical = np.mean([study.extents.typical_work for study in self._studies])
        return min(count, max(int(self._budget / 2 / typical), FEWEST_CASES))

    @property
    def structured_inputs(self) -> set[str]:
        """Those whose elements must not be copied over each other."""
        contents = (x for study in self._studies for x in study.contents.values())
        return {x.name for x in contents if not x.is_free}

    def novelty(self, case: Case) -> str | None:
        return novelty(case, self._studies)

    def table(self, tried: Sequence[Example]) -> str:
        return table(self._studies, tried)

    def __call__(self, draw: Draw) -> dict[str, Any]:
        if self._as_given and (corner := draw.one_corner(*self._as_given, chance=0.01)):
            call = self._as_given[corner]
        else:
            call = _varied(draw.choice(*self._studies), draw)
        return {**call.inputs, **call.attrs}


def _is_large(example: Example) -> bool:
    return sum(x.size for x in example.present.values()) > LARGE_EXAMPLE


def _varied(study: Study, draw: Draw) -> Example:
    """The boldest call that the reference takes. Corners that are given up lose their names."""
    largest = float(finfo(draw.dtype).max) if draw.dtype in FLOATS else math.inf
    counts = study.extents.draw(draw)
    ranks = {
        "one_more_axis" if change > 0 else "one_axis_fewer": change for change in study.rank_changes
    }
    rank_change = ranks.get(draw.one_corner(*ranks, chance=0.15) or "", 0) if ranks else 0
    new_extent = draw.choice(2, 3, 1) if rank_change > 0 else 1
    if rank_change and (tie := study.leading_tie):
        counts[tie] = -(-counts[tie] // new_extent) * new_extent
    sizes = study.extents.sizes(counts)
    for tie in (tie for tie in counts if tie.broadcast and not rank_change):
        if draw.corner(f"{tie.broadcast[0].name}_not_broadcast", 0.25):
            group = draw.choice(2, 3, 1) if tie.is_grouped else 1
            count = max(counts[tie] // group, 2)
            sizes |= tie.at(count * group) | dict.fromkeys(tie.broadcast, count)
    shape_corners = list(draw._reached)
    attrs = {}
    for name, values in study.attributes.items():
        options = {f"{name}_option_{number}": value for number, value in enumerate(values)}
        if options and (corner := draw.one_corner(*options, chance=0.3)):
            attrs[name] = options[corner]
    call_corners = list(draw._reached)

    def attempts() -> Iterator[tuple[Example, list[str]]]:
        with contextlib.suppress(InvalidInput):
            awkward = _awkward(study, sizes, draw)
            yield study.at(sizes, awkward).with_attrs(attrs), list(draw._reached)
            plain = study.plain(sizes, draw.rng)
            integers = {name: x for name, x in awkward.items() if not is_float(x)}
            for kept in [dict([next(iter(awkward.items()))])] * (len(awkward) > 1) + [
                integers
            ] * bool(integers):
                yield plain.with_inputs(kept).with_attrs(attrs), call_corners
            yield plain.with_attrs(attrs), call_corners
            if attrs:
                yield plain, shape_corners

    for call, corners in attempts():
        call = _as_stored(
            study.with_rank(call, rank_change, new_extent) if rank_change else call, draw
        )
        if study.is_valid(call, largest):
            draw._reached[:] = corners
            return call
    draw._reached.clear()
    with contextlib.suppress(InvalidInput):
        call = _as_stored(study.plain(study.extents.small_sizes, draw.rng), draw)
        if study.is_valid(call, largest):
            return call
    return study.example


def _awkward(study: Study, sizes: Sizes, draw: Draw) -> dict[str, Array]:
    floats = (
        name
        for name, x in study.contents.items()
        if is_float(x.example) and not isinstance(x, Unread)
    )
    first = next(floats, None)
    return {
        name: contents.awkward(study.shape(name, sizes), sizes, draw, name == first)
        for name, contents in study.contents.items()
    }


def _as_stored(call: Example, draw: Draw) -> Example:
    if draw.dtype not in FLOATS:
        return call
    inputs = {name: _stored(x, draw) for name, x in call.present.items() if is_float(x)}
    return replace(call, inputs={**call.inputs, **inputs})


def _stored(array: Array, draw: Draw) -> Array:
    """Rounded, in case that is what the reference refuses. An input may have a wider dtype."""
    rounded = draw.stored(array)
    return np.where(np.isfinite(rounded), rounded, array)
