"""Judging a whole model. docs/models.md explains it.

The bound comes from its graph. Where that cannot be evaluated, a looser one is measured by runs in
the model's own dtype, on inputs and weights that are moved a little.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform._spec import Case, Operator, Precision, Results, Stored, Verdict
from opconform._spec.dtypes import Array, dtype_name, is_float, widen
from opconform._verdict.bound import ExpectedTensor
from opconform._verdict.compare import Expectation, compare, guess_terms, within_atol
from opconform._verdict.neighbours import magnitude
from opconform._verdict.oracle import Oracle
from opconform._verdict.rounding import Move

MOVES = (0, 2, 4, 8, 16, 64)  # Made in these stages, until the result passes.
SPREAD_FACTOR = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Operator):
    """A whole model as an operator. Each of its cases stores the outputs that are expected.

    `by_graph(case, got, precision, most_runs)` gives the verdict, or None if its graph cannot be
    evaluated. Then `reference(case, move)` runs it in its own dtype and gives its outputs by name,
    or None where it cannot run.
    """

    by_graph: Callable[..., Any]
    # Whether a large change in a moved run is a jump. In a runtime it may as well be a fault.
    shows_jumps: bool = False

    def __post_init__(self) -> None:
        """Its names and dtypes are whatever ONNX allows, so none is refused."""

    def __getstate__(self) -> dict[str, object]:
        """A backend's worker judges nothing, and could not share the workers that do."""
        return vars(self) | {"reference": None, "by_graph": None}

    def output_dtypes(self, case: Case) -> dict[str, str]:
        assert case.stored is not None
        return {name: dtype_name(x) for name, x in case.stored.results.items()}


class ModelOracle(Oracle):
    """Judges the outputs of a Model against those that each case stores."""

    op: Model

    def _judge_stored(
        self, case: Case, stored: Stored, got: Results, precision: Precision, most_runs: int
    ) -> Verdict:
        if stored.atol is not None:
            return within_atol(got, stored.results, stored.atol)
        verdict: Verdict | None = self.op.by_graph(case, got, precision, most_runs)
        if verdict:
            return verdict
        reruns = _Reruns(self.op, case, stored.results, precision)
        is_reshaped = self.op.shows_jumps and _shapes(got) != _shapes(stored.results)
        if is_reshaped and _shapes(got) in map(_shapes, reruns.moved(MOVES[-1])):
            return Verdict(discriminating=False)  # Rounding decides how many results there are.
        for count in MOVES:
            tensors = [reruns.tensor(name, count) for name in stored.results]
            found = compare(Expectation(tensors), reruns, got, count)
            if not (found.problem and found.wrong_tensor):
                break
        return found


class _Reruns:
    """The stored outputs, each changed as a move changes the model's own."""

    def __init__(self, model: Model, case: Case, expected: Results, precision: Precision) -> None:
        self._model, self._case, self._expected, self._precision = model, case, expected, precision
        self._spreads: dict[str, float] = {}
        self.notes: list[str] = []

    def moved(self, count: int) -> list[Results]:
        return list(filter(None, map(self._run, range(count))))

    def tensor(self, name: str, count: int) -> ExpectedTensor:
        dtype, want = dtype_name(self._expected[name]), widen(self._expected[name])
        largest, spread = float(magnitude(want).max(initial=0)), 0.0
        if is_float(want):
            # Halfway, on a log scale, between the move and the result. Anything more is a jump.
            smooth = math.sqrt(self._precision.step) * largest
            for change in (np.abs(self._side(name, run) - want) for run in self.moved(count)):
                spread = max(spread, change[change <= smooth].max(initial=0.0))
        self._spreads[name] = SPREAD_FACTOR * spread
        terms = guess_terms(self._case, want)
        return ExpectedTensor(
            name, dtype, want, self._precision, terms, largest, uncertainty=self._spreads[name]
        )

    def errors(self, number: int) -> None:
        """There are none apart from the spread."""

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        if not (self._model.shows_jumps and (run := self._run(number))):
            return None
        sides = [self._side(name, run) for name in self._expected]
        return [
            np.where(np.abs(side - want) <= spread, want, side)
            for side, want, spread in zip(sides, wanted, self._spreads.values())
        ]

    def _run(self, number: int) -> Results | None:
        move = Move(number // 2, (-1) ** number * self._precision.step)
        return self._model.reference(self._case, move)

    def _side(self, name: str, run: Results) -> Array:
        want, unmoved = widen(self._expected[name]), self._model.reference(self._case, None)
        if unmoved is None or not unmoved[name].shape == run[name].shape == want.shape:
            return want
        base, output = widen(unmoved[name]), widen(run[name])
        return np.where(output == base, want, want + (output - base) if is_float(want) else output)


def _shapes(tensors: Results) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in tensors.values()]
