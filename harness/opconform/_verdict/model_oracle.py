"""Judging a whole model. docs/export.md explains it.

A model has no float64 reference, and its custom kernels may take only float32. So the spread in its
bound is measured by runs in the model's own dtype, on inputs and weights that are moved a little.
"""

import math

import numpy as np

from opconform._spec import Case, Model, Precision, Results, Stored, Verdict
from opconform._spec.dtypes import Array, cast, dtype_name, is_float, widen

from .bound import SPREAD_FACTOR, Expectation, ExpectedTensor
from .compare import STAGES, compare, guess_terms, within_atol
from .oracle import Oracle
from .rounding import Move, rounded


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
        self, case: Case, stored: Stored, got: Results, precision: Precision
    ) -> Verdict:
        if stored.atol is not None:
            return within_atol(got, stored.results, stored.atol)
        expectation = _Measured(self.op, case, stored.results, precision)
        if self.op.shows_jumps and _shapes(got) != _shapes(stored.results):
            expectation.refine(STAGES[-1])
            if _shapes(got) in map(_shapes, expectation.runs):
                return Verdict(telling=False)  # Rounding decides how many results there are.
        return compare(expectation, got, STAGES[-1])


class _Measured(Expectation):
    """The stored outputs, each changed as a move changes the model's own."""

    def __init__(self, model: Model, case: Case, expected: Results, precision: Precision) -> None:
        self._model, self._case, self._expected, self._precision = model, case, expected, precision
        self.refine(0)

    def refine(self, pairs: int) -> None:
        step = self._precision.step
        moves = [Move(seed, sign * step) for seed in range(pairs) for sign in (1, -1)]
        self.runs = [run for move in moves if (run := self._model.reference(self._case, move))]
        self.tensors, self.pairs = list(map(self._tensor, self._expected)), pairs

    def _tensor(self, name: str) -> ExpectedTensor:
        dtype, want = dtype_name(self._expected[name]), widen(self._expected[name])
        sides, spread = self._sides(name, want), 0.0
        if is_float(want):
            largest = np.abs(want[np.isfinite(want)]).max(initial=0.0)
            # Halfway, on a log scale, between the move and the result. Anything more is a jump.
            smooth = math.sqrt(self._precision.step) * largest
            for change in (np.abs(side - want) for side in sides):
                spread = max(spread, change[change <= smooth].max(initial=0.0))
        terms, uncertainty = guess_terms(self._case, want), SPREAD_FACTOR * spread
        tensor = ExpectedTensor(name, dtype, want, self._precision, terms, uncertainty=uncertainty)
        for side in sides if self._model.shows_jumps else ():
            tensor.observe(side, want * 1.0, want * 1.0, want * 1.0)
        return tensor

    def _sides(self, name: str, want: Array) -> list[Array]:
        unmoved = self._model.reference(self._case, None) if self.runs else None
        if unmoved is None or unmoved[name].shape != want.shape:
            return []
        base = widen(unmoved[name])
        outputs = [widen(run[name]) for run in self.runs if run[name].shape == want.shape]
        if is_float(want):
            return [np.where(x == base, want, want + (x - base)) for x in outputs]
        return [np.where(x == base, want, x) for x in outputs]


def _shapes(tensors: Results) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in tensors.values()]
