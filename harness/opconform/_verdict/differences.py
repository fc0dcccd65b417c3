"""Gradients by float64 differences of the reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from opconform._spec import Array, Case, InvalidInput, Operator, Precision, widen

from .directions import suspects
from .neighbours import magnitude, neighbours_size
from .reference import disturbed_inputs, outputs_at, reference_gradients, reference_outputs
from .rounding import Move, reference_run
from .steps import Trace

DIFFERENCE_ELEMENTS = 128  # Of each input, where an operator has no gradient function.
RELATIVE_STEP = 2.0**-20
SHORTER = 2.0**-8  # A second step, with which a slope that can be trusted agrees.
KINK = 2.0**-8  # Sides that differ by this share of the largest slope do not agree.
BACKWARD_ROUNDINGS = 3  # Of each term: a backward pass takes a few products for each forward step.


class Differences:
    """The gradients of one case at a sample of each input's elements.

    A gradient is NaN, which means undecided, at the other elements and at kinks.
    """

    def __init__(
        self, op: Operator, case: Case, elements: int, among: Sequence[Array] | None = None
    ) -> None:
        """`among` has a mask for each input, of the elements to take the sample from."""
        self.op, self.case = op, case
        self._cotangents = {name: widen(x) for name, x in op.used_cotangents(case).items()}
        rng = np.random.default_rng(case.seed)
        self.samples, self._others = dict[str, Array](), dict[str, Array]()
        for position, name in enumerate(op.differentiable(case)):
            order = rng.permutation(case[name].size)
            order = order if among is None else order[among[position].ravel()[order]]
            self.samples[name], self._others[name] = order[:elements], order[elements:]

    def add_suspects(self, got: Sequence[Array]) -> None:
        """Tests all the other elements of these gradients in groups, and samples the worst too."""
        evaluate, inputs, cotangents = self._evaluation(None)
        rng, cotangent = np.random.default_rng([self.case.seed, 6]), _joined(cotangents)
        base = _joined(evaluate())

        def slopes(x: Array, direction: Array) -> tuple[float, float]:
            original, found = x.copy(), []
            for steps in (1, -2):
                x += steps * direction.reshape(x.shape)
                change = np.nan_to_num(_joined(evaluate()) - base, nan=0, posinf=0, neginf=0)
                found.append(float(cotangent @ change) / steps)
                x[...] = original
            return found[0], found[1]

        for (name, others), gradient in zip(self._others.items(), got):
            if others.size:
                x, claimed = inputs[name], widen(gradient).ravel()
                found = suspects(partial(slopes, x), _steps(x), claimed, others, rng)
                self.samples[name] = np.concatenate([self.samples[name], found]).astype(int)

    @property
    def tested_in_groups(self) -> int:
        return sum(map(len, self._others.values()))

    def slopes(self, move: Move | None = None, reach: float = 1) -> list[tuple[Array, Array]]:
        """Each input's gradient and its uncertainty. `reach` scales the steps."""
        evaluate, inputs, cotangents = self._evaluation(move)
        return [
            _slopes(evaluate, cotangents, inputs[name], sample, reach)
            for name, sample in self.samples.items()
        ]

    def _evaluation(
        self, move: Move | None
    ) -> tuple[Callable[[], list[Array]], dict[str, Array], list[Array]]:
        """A function that gives the outputs, the inputs that it reads, and the cotangents."""
        op, case = self.op, self.case
        with reference_run(case.dtype, None if case.exact else move) as run:
            inputs = disturbed_inputs(op, case, run)
            cotangents = list(map(run.input, self._cotangents.values()))

        def evaluate() -> list[Array]:
            try:
                copies = {name: x.copy() for name, x in inputs.items()}
                with reference_run(case.dtype) as plain:
                    outputs = self._differentiated(outputs_at(op, case, copies, plain))
            except InvalidInput:
                outputs = []
            if [x.shape for x in outputs] == [x.shape for x in cotangents]:
                return outputs
            return [np.full(x.shape, np.nan) for x in cotangents]

        return evaluate, inputs, cotangents

    def term_sizes(self, trace: Trace, number: int) -> Iterator[Array]:
        """How large the terms are that each gradient is a sum of, before any of them cancel."""
        for name, sample in self.samples.items():
            x = widen(self.case[name])
            sizes = np.zeros(x.shape)
            for i, step in zip(sample, _steps(x)[sample]):
                nudged = x.copy()
                nudged.flat[i] += step
                case = replace(self.case, inputs={**self.case.inputs, name: nudged})
                if changes := trace.response(number, partial(reference_outputs, self.op, case)):
                    pairs = zip(self._cotangents.values(), self._differentiated(changes))
                    sizes.flat[i] = np.linalg.norm(_joined([a * b for a, b in pairs])) / step
            yield sizes

    def _differentiated(self, outputs: Sequence[Array]) -> list[Array]:
        return [x for spec, x in zip(self.op.outputs, outputs) if spec.name in self._cotangents]


class DifferenceErrors:
    """Imagined errors of a backward pass that no reference spells out."""

    def __init__(self, differences: Differences, precision: Precision) -> None:
        self._differences, self._precision = differences, precision
        op, case = differences.op, differences.case
        evaluate = partial(reference_outputs, op, case)
        self._forward = Trace(evaluate, case, precision, of_gradients=True)
        self.notes = self._forward.notes

    @property
    def unknown_steps(self) -> tuple[str, ...]:
        return self._forward.unknown_steps

    @cached_property
    def slopes(self) -> list[tuple[Array, Array]]:
        return self._differences.slopes()

    def errors(self, number: int) -> list[Array]:
        if any(np.isnan(x).any() for x in self._forward.errors(number) or ()):
            # Differences cannot tell which inputs the ill-conditioned outputs depend on.
            return [np.full(slope.shape, np.nan) for slope, _ in self.slopes]
        roundoff = self._precision.roundoff
        moved = self._differences.slopes(Move(number, 2 * roundoff))
        terms = self._differences.term_sizes(self._forward, number)
        return [
            np.hypot(other - slope, BACKWARD_ROUNDINGS * roundoff * size) + doubt
            for (other, _), (slope, _), size, doubt in zip(moved, self.slopes, terms, self._doubts)
        ]

    @cached_property
    def _doubts(self) -> list[Array]:
        """NaN where a shorter step gives another slope, as for the sine of a huge number."""
        pairs = zip(self.slopes, self._differences.slopes(reach=SHORTER))
        return [np.where(np.abs(a - b) <= da + db, 0.0, np.nan) for (a, da), (b, db) in pairs]

    def sides(self, number: int, wanted: Sequence[Array]) -> None:
        """There are none, since kinks are undecided already."""


def _steps(x: Array) -> Array:
    typical = float(neighbours_size(x, (), reach=1).max(initial=0)) or 1.0
    return np.asarray(RELATIVE_STEP * np.maximum(np.abs(x), typical)).ravel()


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([x.ravel() for x in arrays])


def _slopes(
    evaluate: Callable[[], list[Array]],
    cotangents: Sequence[Array],
    x: Array,
    sample: Array,
    reach: float,
) -> tuple[Array, Array]:
    """Nudges x, which `evaluate` reads, one element at a time."""
    outputs = evaluate()
    base, cotangent = _joined(outputs), _joined(cotangents)
    sizes, weights = magnitude(base), np.abs(cotangent)
    around = sum(float(neighbours_size(y, ()).max(initial=0)) for y in (base, x))
    parts = np.split(np.arange(base.size), np.cumsum([y.size for y in outputs])[:-1])
    slopes, gap, rounding = np.full((3, x.size), np.nan)
    for i, step in zip(sample, reach * _steps(x)[sample]):
        value, sides = x.flat[i], []
        # Unequal steps, or the two sides of an odd function would share one error.
        for steps in (1, -2):
            x.flat[i] = value + steps * step
            output = _joined(evaluate())
            sides.append(
                np.where(output == base, 0, cotangent * (output - base)) / (x.flat[i] - value)
            )
        x.flat[i] = value
        slopes[i] = (sides[0].sum() + sides[1].sum()) / 2
        gap[i] = np.abs(sides[0] - sides[1]).sum()  # By element, since kinks can cancel in a sum.
        touched = sides[0] != 0
        # In an output that did not change, a huge element may have swallowed the step.
        unchanged = [sizes[part].max(initial=0) for part in parts if not touched[part].any()]
        size = around + abs(value) + max([sizes[touched].max(initial=0), *unchanged])
        rounding[i] = 2.0**-48 * size * (weights[touched].sum() + weights.max(initial=0)) / step
    largest = np.fmax.reduce(np.abs(slopes) - gap - rounding, initial=0.0)
    slopes = np.where(gap <= KINK * largest + rounding, slopes, np.nan)
    uncertainty = np.nan_to_num(4 * gap + rounding) + RELATIVE_STEP * largest
    return slopes.reshape(x.shape), uncertainty.reshape(x.shape)


def expected_results(op: Operator, case: Case) -> list[Array]:
    """Outputs and then gradients, unrounded. NaN is undecided."""
    results = reference_outputs(op, case)
    if case.cotangent is None:
        return results
    if op.has_gradient_function(case):
        return results + reference_gradients(op, case, results)
    return results + [slope for slope, _ in Differences(op, case, DIFFERENCE_ELEMENTS).slopes()]
