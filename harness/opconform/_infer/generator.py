"""The generator that varies example calls."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._cases.draw import Draw
from opconform._spec import FLOATS, Array, Case, InvalidInput, cast, dtype_name, is_float
from opconform._spec.coverage import Call
from opconform._spec.dtypes import finfo
from opconform._spec.guesses import Arguments, Direction, KernelCost

from .contents import Unread
from .example import Example, Hints, Sizes
from .extents import Counts
from .inference import Inference
from .limits import Limits, find_limits
from .reference import Reference
from .table import table

RUN_WORK = 1.5e7  # Of one dtype at the usual effort: some 20 seconds on a slow core.
LARGE_EXAMPLE = 2**16  # In elements. One that is larger is run once, after the generated cases.
FEWEST_CASES = 10
RUN_COMPILATIONS, FEWEST_SHAPES = 32, 6  # One takes about a second.
STAND_INS = 8  # So many are drawn for a refused case, before it counts as declined.
ONLY_ON_PURPOSE = 1e-12  # The chance of a choice that only `stand_ins`, or shrinking, makes.


class NearExamples:
    """Varies shapes, ranks, attributes and data, as far as the reference follows."""

    def __init__(
        self,
        reference: Reference,
        examples: Sequence[Example],
        hints: Hints,
        effort: float,
        seed: int,
    ) -> None:
        self._budget, self._effort, self._seed = (
            RUN_WORK * effort / len(examples) ** 0.5,
            effort,
            seed,
        )
        self._inferences = [
            Inference(example, reference, hints, self._budget) for example in examples
        ]
        self._examples = {f"example_{number}": x for number, x in enumerate(examples)}
        self._small_examples = [name for name, x in self._examples.items() if not _is_large(x)]
        self._limits: dict[str, dict[Inference, Limits]] = {}  # By dtype.
        self.cost: KernelCost | None = None
        self.close = reference.close

    @property
    def large_examples(self) -> dict[str, Arguments]:
        return {name: _arguments(x) for name, x in self._examples.items() if _is_large(x)}

    @property
    def structured_inputs(self) -> set[str]:
        """Those whose elements must not be copied over each other."""
        contents = (x for inference in self._inferences for x in inference.contents.values())
        return {x.name for x in contents if not x.is_free}

    def count_cost(self, cost_of: Callable[[Arguments], KernelCost | None]) -> None:
        def steps(call: Example) -> int:
            return (cost_of(_arguments(call)) or KernelCost()).interpreted_steps

        first = self._inferences[0]
        calls = [first.small, first.example][not _is_large(first.example) :]
        self.cost = next(filter(None, map(cost_of, map(_arguments, calls))), KernelCost())
        for inference in self._inferences if self.cost.interpreted_steps else ():
            inference.count_work(steps)

    def affordable(self, count: int) -> int:
        typical = np.mean([inference.extents.typical_work for inference in self._inferences])
        most = int(self._budget / 2 / typical)
        if self.cost and self.cost.compiles_for_layouts:
            most = min(most, self._shapes)
        return min(count, max(most, FEWEST_CASES))

    def is_example(self, case: Case) -> bool:
        def is_it(example: Example) -> bool:
            given = example.present
            return (
                (given.keys(), dict(example.attrs)) == (case.inputs.keys(), dict(case.attrs))
                and all(x.shape == case[name].shape for name, x in given.items())
                and all(
                    cast(x, dtype_name(case[n])).tobytes() == case[n].tobytes()
                    for n, x in given.items()
                )
            )

        return any(map(is_it, self._examples.values()))

    def has_other_rank(self, case: Case) -> bool:
        ranks = {name: x.ndim for name, x in case.inputs.items()}
        examples = (x.present for x in self._examples.values())
        return all(ranks != {name: x.ndim for name, x in given.items()} for given in examples)

    def other_attrs(self, case: Case) -> Arguments | None:
        alike = (x for x in self._inferences if x.example.present.keys() == case.inputs.keys())
        if (inference := next(alike, None)) is None:
            return None
        call = inference.example.with_inputs(case.inputs).with_attrs(case.attrs)
        changes = [
            {name: value}
            for name, values in inference.attributes.items()
            for value in (*values, inference.example.attrs[name])
            if value != case[name]
        ]
        other = call.with_attrs(changes[case.seed % len(changes)]) if changes else None
        return other.attrs if other and inference.is_valid(other, _largest(case.dtype)) else None

    def learn_limits(self, dtype: str, takes: Callable[[Arguments], bool]) -> None:
        if dtype not in self._limits:
            self._limits[dtype] = {
                inference: find_limits(inference, takes) for inference in self._inferences
            }

    def direction(self, case: Case) -> Direction | None:
        alike = self._limits_near(case)
        found = [next(limits.directions(case), None) for limits in alike]
        return found[0] if found and all(found) else None

    def stand_ins(self, case: Case) -> Iterator[Sequence[Any]]:
        if not case.choices:
            return
        if all(x.allows_one_shape for x in self._limits_near(case)) and self.direction(case):
            return  # More data at the example's own shape would stand for nothing.
        seed, _, *rest = case.choices
        for number in range(STAND_INS):
            yield [(seed + 1 + number) % 2**24, True, *(() if number else rest)]

    def table(self, compared: Sequence[Call]) -> str:
        return table(self._inferences, compared)

    def __call__(self, draw: Draw) -> dict[str, Any]:
        is_within_limits = draw.flag(ONLY_ON_PURPOSE)
        examples = self._small_examples
        if examples and (corner := draw.one_corner(*examples, chance=0.01)):
            return _arguments(self._examples[corner])
        inference = draw.choice(*self._inferences)
        limits = self._limits.get(draw.dtype, {}).get(inference) if is_within_limits else None
        # Shrinking turns the flag off, and is then free to find any shape.
        if self.cost and self.cost.compilations and draw.flag(1 - ONLY_ON_PURPOSE):
            counts = inference.extents.draw_among(draw, self._shapes, self._seed)
        else:
            counts = inference.extents.draw(draw)
        return _arguments(_varied(inference, counts, limits or Limits(inference), draw))

    @property
    def _shapes(self) -> int:
        """How many a kernel gets that compiles for them, besides those of the corners."""
        compilations = self.cost.compilations if self.cost else 1
        return max(int(RUN_COMPILATIONS * self._effort / compilations), FEWEST_SHAPES)

    def _limits_near(self, case: Case) -> list[Limits]:
        every = self._limits[case.dtype].values()
        alike = [x for x in every if x.inference.example.present.keys() == case.inputs.keys()]
        first = next(iter(case.inputs))
        return [
            x for x in alike if x.inference.example.present[first].ndim == case[first].ndim
        ] or alike


def _arguments(call: Example) -> dict[str, Any]:
    return {**call.inputs, **call.attrs}


def _largest(dtype: str) -> float:
    return float(finfo(dtype).max) if dtype in FLOATS else math.inf


def _is_large(example: Example) -> bool:
    return sum(x.size for x in example.present.values()) > LARGE_EXAMPLE


def _varied(inference: Inference, counts: Counts, limits: Limits, draw: Draw) -> Example:
    """The boldest call that the reference takes. Corners that are given up lose their names."""
    largest = _largest(draw.dtype)
    if counts != (counts := limits.nearest(counts)):
        draw._reached.clear()
    ranks = {
        "one_more_axis" if change > 0 else "one_axis_fewer": change
        for change in inference.rank_changes
    }
    rank_change = ranks.get(draw.one_corner(*ranks, chance=0.15) or "", 0) if ranks else 0
    new_extent = draw.choice(2, 3, 1) if rank_change > 0 else 1
    if rank_change in limits.refused_ranks:
        rank_change = 0
        draw._reached.pop()
    if rank_change and (tie := inference.leading_tie):
        counts[tie] = -(-counts[tie] // new_extent) * new_extent
    sizes = inference.extents.sizes(counts)
    for tie in (tie for tie in counts if tie.broadcast and not rank_change):
        if tie not in limits.must_broadcast and draw.corner(
            f"{tie.broadcast[0].name}_not_broadcast", 0.25
        ):
            group = draw.choice(2, 3, 1) if tie.is_grouped else 1
            count = max(counts[tie] // group, 2)
            sizes |= tie.at(count * group) | dict.fromkeys(tie.broadcast, count)
    shape_corners = list(draw._reached)
    attrs = {}
    for name, values in inference.attributes.items():
        options = {f"{name}_option_{number}": value for number, value in enumerate(values)}
        if options and (corner := draw.one_corner(*options, chance=0.3)):
            if options[corner] in limits.refused_attrs.get(name, ()):
                draw._reached.pop()
            else:
                attrs[name] = options[corner]
    call_corners = list(draw._reached)

    def attempts() -> Iterator[tuple[Example, list[str]]]:
        with contextlib.suppress(InvalidInput):
            awkward = _awkward(inference, sizes, draw)
            yield inference.at(sizes, awkward).with_attrs(attrs), list(draw._reached)
            plain = inference.plain(sizes, draw.rng)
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
            inference.with_rank(call, rank_change, new_extent) if rank_change else call, draw
        )
        if inference.is_valid(call, largest):
            draw._reached[:] = corners
            return call
    draw._reached.clear()
    with contextlib.suppress(InvalidInput):
        call = _as_stored(inference.plain(inference.extents.small_sizes, draw.rng), draw)
        if inference.is_valid(call, largest):
            return call
    return inference.example


def _awkward(inference: Inference, sizes: Sizes, draw: Draw) -> dict[str, Array]:
    floats = (
        name
        for name, x in inference.contents.items()
        if is_float(x.example) and not isinstance(x, Unread)
    )
    first = next(floats, None)
    return {
        name: contents.awkward(inference.shape(name, sizes), sizes, draw, name == first)
        for name, contents in inference.contents.items()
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
