"""Judging a whole model. docs/models.md explains it.

The bound comes from its graph. Where that cannot be evaluated, a looser one is measured by runs in
the model's own dtype, on inputs and weights that are moved a little.
"""

import math
from collections.abc import Sequence

import numpy as np

from opconform._spec import Case, Model, Precision, Results, Stored, Verdict
from opconform._spec.dtypes import Array, cast, dtype_name, is_float, widen

from .bound import ExpectedTensor
from .compare import Expectation, compare, guess_terms, within_atol
from .neighbours import magnitude
from .oracle import Oracle
from .rounding import Move, rounded

MOVES = (0, 2, 4, 8, 16, 64)  # Made in these stages, until the result passes.
SPREAD_FACTOR = 2


def moved(tensor: Array) -> Array:
    """Inside a reference_run. Whole numbers stay, since they may be indices."""
    if not is_float(tensor):
        return tensor
    wide = widen(tensor)
    return cast(np.where(wide % 1 == 0, wide, rounded(wide)), dtype_name(tensor))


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
            return Verdict(telling=False)  # Rounding decides how many results there are.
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
