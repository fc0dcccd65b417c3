"""The verdict on results of an ONNX graph, with a bound from its own nodes."""

import contextlib
import functools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opconform._spec import Array, Precision, Results, Verdict
from opconform._spec.dtypes import cast, dtype_name, is_float, widen
from opconform._verdict import MOST_RUNS, Expectation, ExpectedTensor, compare

from .evaluator import Evaluator, are_same_decisions
from .graph import Values
from .node_runner import CannotEvaluate, each_float
from .noise import Noise

RUNS = (4, 8, 32)
# After this many runs, more could not excuse a share of the elements at this multiple of the bound.
PLAINLY_WRONG, PLAIN_SHARE = {4: 5, 8: 2, 32: 1}, 0.02
DECISION_REACH = 4


class PartRuns:
    """Some nodes of a graph on one set of inputs, and what their runs have given."""

    def __init__(
        self, evaluator: Evaluator, part: Sequence[int], feeds: Values, outputs: Sequence[str]
    ) -> None:
        self._evaluator, self._part = evaluator, part
        self.run = functools.partial(evaluator.run, part, feeds, outputs)
        self._decisions: dict[int, Values] = {}
        self.noisy = functools.cache(self._noisy)
        self.decided_otherwise = functools.cache(self._decided_otherwise)

    @cached_property
    def exact(self) -> dict[str, Any]:
        return self.run(watch=functools.partial(self._keep_decision, self._decisions))

    @cached_property
    def rounded(self) -> dict[str, Any]:
        """The exact results, in the dtypes that the model gives them."""
        return rounded(self._evaluator, self.exact)

    @property
    def has_decisions(self) -> bool:
        return bool(self.exact and self._decisions)

    def _keep_decision(self, kept: dict[int, Values], index: int, results: Values) -> None:
        if self._evaluator.decides(index):
            kept[index] = results

    def _noisy(self, number: int, dtype: str, precision: Precision) -> Values | None:
        with contextlib.suppress(CannotEvaluate):
            return self.run(Noise(number, dtype, precision))
        return None

    def _decided_otherwise(self, number: int, dtype: str, precision: Precision) -> Values | None:
        """An exact run, but for the decisions that wider errors have turned."""
        if not self.has_decisions:
            return None
        made: dict[int, Values] = {}
        noise = Noise(MOST_RUNS + number, dtype, precision, DECISION_REACH)
        with contextlib.suppress(CannotEvaluate):
            self.run(noise, functools.partial(self._keep_decision, made))
            turned = {
                i: x for i, x in made.items() if not are_same_decisions(x, self._decisions[i])
            }
            return self.run(watch=lambda index, _: turned.get(index)) if turned else None
        return None


def rounded(evaluator: Evaluator, values: Values) -> dict[str, Any]:
    return {
        name: each_float(x, functools.partial(cast, dtype=evaluator.dtypes[name]))
        for name, x in values.items()
    }


def judge(
    runs: PartRuns,
    expected: Results,
    got: Results,
    dtype: str,
    precision: Precision,
    most_runs: int = MOST_RUNS,
) -> Verdict:
    """`expected` need not be the graph's own results: the graph gives only the bound."""
    evidence = _Evidence(runs, expected, dtype, precision)
    if _shapes(got) != _shapes(expected) and evidence.has_either_shape(got):
        return Verdict(discriminating=False)  # Rounding decides how many results there are.
    expectation = Expectation(
        [
            ExpectedTensor(name, dtype_name(x), widen(x), precision, terms=1, size=0.0)
            for name, x in expected.items()
        ]
    )
    for count in (count for count in RUNS if count <= most_runs):
        with np.errstate(all="ignore"):
            verdict = compare(expectation, evidence, got, count)
        if verdict.shares is None or (
            (verdict.shares > PLAINLY_WRONG[count]).mean() > PLAIN_SHARE
            and not (runs.has_decisions and count < 8)
        ):
            break
    return verdict


class _Evidence:
    """What the runs of a graph say of the errors and jumps in the expected results."""

    def __init__(self, runs: PartRuns, expected: Results, dtype: str, precision: Precision) -> None:
        self._runs, self._expected, self._arithmetic = runs, expected, (dtype, precision)
        self.notes: list[str] = []

    def has_either_shape(self, got: Results) -> bool:
        sides = (self._runs.decided_otherwise(n, *self._arithmetic) for n in range(RUNS[-1]))
        shapes = [_shapes(run) for run in (self._runs.exact, *sides) if run]
        return _shapes(got) in shapes and _shapes(self._expected) in shapes

    def errors(self, number: int) -> list[Array] | None:
        """They are those of two results, since the expected one has been rounded too."""
        if not (run := self._runs.noisy(number, *self._arithmetic)):
            return None
        errors = []
        for name, want in self._expected.items():
            exact, noisy = self._pair(run, name)
            # A graph that wrongly gives NaN must not excuse itself.
            error = np.where(np.isfinite(exact), noisy - exact, 0) if is_float(want) else 0 * want
            errors.append(2**0.5 * error)
        return errors

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        if not (run := self._runs.decided_otherwise(number, *self._arithmetic)):
            return None
        sides = []
        for name, want in zip(self._expected, wanted):
            exact, other = self._pair(run, name)
            is_farther = np.abs(other * 1.0 - want) >= np.abs(exact * 1.0 - want)
            sides.append(np.where(other == exact, want, np.where(is_farther, other, exact)))
        return sides

    def _pair(self, run: Values, name: str) -> tuple[Array, Array]:
        """The exact result and this run's. With other shapes they show nothing."""
        want, exact, other = (widen(x[name]) for x in (self._expected, self._runs.exact, run))
        return (exact, other) if want.shape == exact.shape == other.shape else (want, want)


def _shapes(tensors: Values) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in tensors.items()}
