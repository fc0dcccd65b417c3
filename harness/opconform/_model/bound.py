"""The error bound of a whole model. docs/export.md explains it.

A model has no float64 reference, and its custom kernels may take only float32. So the bound comes
from runs in the model's own dtype, on inputs and weights that are moved a little.
"""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from .._arithmetic import Precision
from .._bound import SPREAD_FACTOR, Expectation, ExpectedTensor
from .._case import Case
from .._dtypes import Array, cast, dtype_name, is_float, widen
from .._rounding import Move, rounded
from .._verdict import Verdict, compare, guess_terms

Tensors = Mapping[str, Array]
STAGES = (0, 4, 32)  # Mirrored pairs of moves, taken in these stages until the result passes.


def moved(tensor: Array) -> Array:
    """Inside a reference_run. Whole numbers stay, since they may be indices."""
    if not is_float(tensor):
        return tensor
    wide = widen(tensor)
    return cast(np.where(wide % 1 == 0, wide, rounded(wide)), dtype_name(tensor))


class ModelOracle:
    """Judges the outputs for one set of inputs.

    `rerun` gives None where it cannot run. Only a `trusted` one shows where the model has jumps:
    in another, a large change may as well be a faulty kernel.
    """

    def __init__(
        self,
        case: Case,
        expected: Tensors,
        rerun: Callable[[Move | None], Tensors | None],
        trusted: bool,
        precision: Precision,
    ) -> None:
        self._case, self._expected, self._precision = case, expected, precision
        self._rerun, self._trusted = functools.cache(rerun), trusted

    def judge(self, got: Tensors) -> Verdict:
        for name, want in self._expected.items():
            if dtype_name(got[name]) != dtype_name(want):
                found = dtype_name(got[name])
                return Verdict(f"{name} has dtype {found}, expected {dtype_name(want)}")
        for pairs in STAGES:
            runs = self._moved_runs(pairs)
            tensors = [self._tensor(name, runs) for name in self._expected]
            verdict = compare(Expectation(tensors, lambda *_: (), self._precision), got, 0)
            if not verdict.problem:
                return verdict
        if (
            self._trusted
            and _shapes(got) != _shapes(self._expected)
            and _shapes(got) in map(_shapes, runs)
        ):
            return Verdict(telling=False)  # Rounding decides how many results there are.
        return verdict

    def _moved_runs(self, pairs: int) -> list[Tensors]:
        step = self._precision.step
        moves = [Move(seed, sign * step) for seed in range(pairs) for sign in (1, -1)]
        return [run for run in map(self._rerun, moves) if run is not None]

    def _tensor(self, name: str, runs: list[Tensors]) -> ExpectedTensor:
        dtype, want = dtype_name(self._expected[name]), widen(self._expected[name])
        sides, spread = self._sides(name, runs), 0.0
        if is_float(want):
            largest = np.abs(want[np.isfinite(want)]).max(initial=0.0)
            # Halfway, on a log scale, between the move and the result. Anything more is a jump.
            smooth = math.sqrt(self._precision.step) * largest
            for change in (np.abs(side - want) for side in sides):
                spread = max(spread, change[change <= smooth].max(initial=0.0))
        terms, uncertainty = guess_terms(self._case, want), SPREAD_FACTOR * spread
        tensor = ExpectedTensor(name, dtype, want, self._precision, terms, uncertainty=uncertainty)
        for side in sides if self._trusted else ():
            tensor.observe(side, want * 1.0, want * 1.0, want * 1.0)
        return tensor

    def _sides(self, name: str, runs: list[Tensors]) -> list[Array]:
        """The expected output, changed as each move changed the model's own."""
        want, unmoved = widen(self._expected[name]), self._rerun(None) if runs else None
        if unmoved is None or unmoved[name].shape != want.shape:
            return []
        base = widen(unmoved[name])
        outputs = [widen(run[name]) for run in runs if run[name].shape == want.shape]
        if is_float(want):
            return [np.where(x == base, want, want + (x - base)) for x in outputs]
        return [np.where(x == base, want, x) for x in outputs]


def _shapes(tensors: Tensors) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in tensors.values()]
