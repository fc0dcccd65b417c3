"""The verdict on results of an ONNX graph, with a bound from its own nodes."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opconform._backends.onnx.values import as_tensors, string_problem
from opconform._spec import Array, Case, Precision, Results, Verdict
from opconform._spec.dtypes import dtype_name, is_float, widen
from opconform._verdict import MOST_RUNS, Expectation, ExpectedTensor, compare
from opconform._verdict.compare import guess_terms, is_discriminating
from opconform._verdict.neighbours import magnitude

from .evaluator import Evaluator, are_equal, are_same_decisions
from .graph import Values, name_of
from .node_kinds import RANDOM
from .node_runner import CannotEvaluate
from .noise import Arithmetic, Noise

FEWEST_RUNS, RUNS = 2, (4, 8, 32)
# After this many runs, more could not excuse a share of the elements at this multiple of the bound.
PLAINLY_WRONG, PLAIN_SHARE = {4: 5, 8: 2, 32: 1}, 0.02
DECISION_REACH = 4
LOWERED_LIMITS = {"error_limit": 8, "rms_limit": 2}  # Their errors are known, and need less room.
PAST_ANY_ESTIMATE = 0.3  # An error of this share of an output's largest element.


class Closeness(NamedTuple):
    """Of outputs that have passed."""

    error: float  # The largest.
    width: float  # The root mean square of the bound, over that of the outputs.


class PartRuns:
    """Some nodes of a graph on one set of inputs, and what their runs have given."""

    def __init__(
        self, evaluator: Evaluator, part: Sequence[int], feeds: Values, outputs: Sequence[str]
    ) -> None:
        self._evaluator, self._part, self._feeds, self._outputs = evaluator, part, feeds, outputs
        self._run = functools.partial(evaluator.run, part, feeds, outputs)
        self._decisions: dict[int, Values] = {}
        self.clipping: dict[int, float] = {}  # By quantiser: the share of its input that is cut.
        self.sizes: dict[str, int] = {}
        self.error_sizes: dict[Any, Any] = {}
        self.noisy = functools.cache(self._noisy)
        self.decided_otherwise = functools.cache(self._decided_otherwise)

    @cached_property
    def exact(self) -> dict[str, Array]:
        """Like those of the other runs, its strings and sequences are tensors."""
        return as_tensors(self._evaluated)

    @cached_property
    def _evaluated(self) -> dict[str, Any]:
        nodes, seen = self._evaluator.graph.nodes, dict(self._feeds)
        quantisers = [nodes[i] for i in self._part if nodes[i].op_type == "QuantizeLinear"]

        def watch(index: int, results: Values) -> None:
            self._keep_decision(self._decisions, index, results)
            self.sizes |= {name: getattr(x, "size", 0) for name, x in results.items()}
            seen.update({x: results[x] for q in quantisers for x in q.input if x in results})
            if nodes[index].op_type == "QuantizeLinear":
                known = self._evaluator.with_weights(seen)
                self.clipping[index] = self._evaluator.clipped_share(index, known)

        return self._run(watch=watch)

    @cached_property
    def rounded(self) -> dict[str, Any]:
        """The exact results, in the dtypes that the model gives them."""
        return self._evaluator.rounded(self._evaluated)

    @cached_property
    def random_node(self) -> str | None:
        """The first whose random numbers reach the results."""
        nodes = self._evaluator.graph.nodes
        if not (random := [index for index in self._part if nodes[index].op_type in RANDOM]):
            return None

        def drawn_again(index: int, results: Values) -> Values | None:
            return {n: np.asarray(x / 2, x.dtype) for n, x in results.items() if index in random}

        is_same = are_equal(self._evaluated, self._run(watch=drawn_again))
        return None if is_same else name_of(nodes[random[0]])

    @property
    def has_decisions(self) -> bool:
        return bool(self.exact and self._decisions)

    def _keep_decision(self, kept: dict[int, Values], index: int, results: Values) -> None:
        if self._evaluator.decides(index, self._outputs):
            kept[index] = results

    def _noisy(self, number: int, arithmetic: Arithmetic) -> Values | None:
        with contextlib.suppress(CannotEvaluate):
            return as_tensors(self._run(Noise(number, arithmetic, self.error_sizes)))
        return None

    def _decided_otherwise(self, number: int, arithmetic: Arithmetic) -> Values | None:
        """An exact run, but for the decisions that wider errors have turned."""
        if not self.has_decisions:
            return None
        made: dict[int, Values] = {}
        noise = Noise(MOST_RUNS + number, arithmetic, self.error_sizes, DECISION_REACH)
        with contextlib.suppress(CannotEvaluate):
            self._run(noise, functools.partial(self._keep_decision, made))
            turned = {
                i: x for i, x in made.items() if not are_same_decisions(x, self._decisions[i])
            }
            return (
                as_tensors(self._run(watch=lambda index, _: turned.get(index))) if turned else None
            )
        return None


def judge(
    runs: PartRuns,
    expected: Results,
    got: Results,
    arithmetic: Arithmetic,
    is_lowered: bool,
    most_runs: int = MOST_RUNS,
) -> tuple[Verdict, float]:
    """Also gives the bound's width. `expected` need not be the graph's own results."""
    evidence, precision = _Evidence(runs, expected, arithmetic, is_lowered), arithmetic.declared
    if shapes(got) != shapes(expected) and evidence.has_either_shape(got):
        return Verdict(discriminating=False), 0  # Rounding decides how many results there are.
    if is_lowered and not precision.coarse:
        precision = replace(precision, **LOWERED_LIMITS)  # type: ignore[arg-type]
    expectation = Expectation(
        [
            ExpectedTensor(name, dtype_name(x), widen(x), precision, terms=1, size=0.0)
            for name, x in expected.items()
        ]
    )
    for count in (count for count in RUNS if count <= max(most_runs, RUNS[0])):
        with np.errstate(all="ignore"):
            verdict = compare(expectation, evidence, got, count)
        if verdict.shares is None or (
            (verdict.shares > PLAINLY_WRONG[count]).mean() > PLAIN_SHARE
            and not (runs.has_decisions and count < 8)
        ):
            break
    if verdict.problem:
        return replace(verdict, problem=string_problem(got, expected) or verdict.problem), 0
    # A result may pass before any run has shown how much more would have.
    with np.errstate(all="ignore"):
        expectation.errors += map(evidence.errors, range(len(expectation.errors), FEWEST_RUNS))
        found = expectation.compare(got, len(expectation.errors), 0)
    is_told = verdict.discriminating and is_discriminating(expectation.tensors, found)
    return replace(verdict, discriminating=is_told), _width(expectation, got)


def judge_by_size(case: Case, got: Results, precision: Precision) -> tuple[Verdict, Closeness]:
    """For a graph that cannot be evaluated. Each output's scale is a rounding of its largest."""
    assert case.stored is not None
    tensors = [
        ExpectedTensor(
            n,
            dtype_name(x),
            widen(x),
            precision,
            guess_terms(case, x),
            magnitude(widen(x)).max(initial=0),
        )
        for n, x in case.stored.results.items()
    ]
    verdict = compare(expectation := Expectation(tensors), _NoEvidence(), got, 0)
    if not verdict.problem:
        return verdict, closeness(case.stored.results, got, _width(expectation, got))
    if (
        (name := verdict.wrong_tensor)
        and is_float(want := case.stored.results[name])
        and (
            np.abs(widen(got[name]) - widen(want)).max()
            < PAST_ANY_ESTIMATE * magnitude(widen(want)).max()
        )
    ):
        gap = f"it exceeds a bound that is only an estimate: pass `atol`. {verdict.problem}"
        verdict = Verdict(discriminating=False, gaps=(gap,))
    return verdict, Closeness(0, 0)


def closeness(expected: Results, got: Results, width: float) -> Closeness:
    pairs = [(widen(x), widen(got[n])) for n, x in expected.items() if x.shape == got[n].shape]
    errors = (magnitude(x * 1.0 - y).max(initial=0) for x, y in pairs)
    return Closeness(float(max(errors, default=0)), width)


def _width(expectation: Expectation, got: Results) -> float:
    found = expectation.compare(got, len(expectation.errors), 0)
    pairs = [
        (magnitude(x.bound), magnitude(y.want * 1.0)) for x, y in zip(found, expectation.tensors)
    ]
    return max((_rms(bound) / _rms(want) for bound, want in pairs if want.any()), default=0.0)


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values)) / max(values.size, 1) ** 0.5


class _NoEvidence:
    def __init__(self) -> None:
        self.notes: list[str] = []

    def errors(self, number: int) -> list[Array] | None:
        return None

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        return None


class _Evidence(_NoEvidence):
    """What the runs of a graph say of the errors and jumps in the expected results."""

    def __init__(
        self, runs: PartRuns, expected: Results, arithmetic: Arithmetic, is_lowered: bool
    ) -> None:
        super().__init__()
        self._runs, self._expected, self._arithmetic = runs, expected, arithmetic
        self._must_be_finite = is_lowered and arithmetic.is_converted

    def has_either_shape(self, got: Results) -> bool:
        sides = (self._runs.decided_otherwise(n, self._arithmetic) for n in range(RUNS[-1]))
        seen = [shapes(run) for run in (self._runs.exact, *sides) if run]
        return shapes(got) in seen and shapes(self._expected) in seen

    def errors(self, number: int) -> list[Array] | None:
        """They are those of two results, since the expected one has been rounded too."""
        if not (run := self._runs.noisy(number, self._arithmetic)):
            return None
        errors = []
        for name, want in self._expected.items():
            exact, noisy = self._pair(run, name)
            # A graph that wrongly gives NaN, or overflows its 16 bits, must not excuse itself.
            is_finite = (
                np.isfinite(noisy - exact if self._must_be_finite else exact)
                if is_float(want)
                else False
            )
            error = np.where(is_finite, noisy * 1.0 - exact, 0)
            errors.append(2**0.5 * error)
        return errors

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        if not (run := self._runs.decided_otherwise(number, self._arithmetic)):
            return None
        sides = []
        for name, want in zip(self._expected, wanted):
            exact, other = self._pair(run, name)
            is_farther = np.abs(other * 1.0 - want) >= np.abs(exact * 1.0 - want)
            sides.append(np.where(other == exact, want, np.where(is_farther, other, exact)))
        return sides

    def _pair(self, run: Values, name: str) -> tuple[Array, Array]:
        """The exact result and this run's. With other shapes they show nothing."""
        want = widen(self._expected[name])
        exact, other = (widen(x.get(name, want)) for x in (self._runs.exact, run))
        return (exact, other) if want.shape == exact.shape == other.shape else (want, want)


def shapes(tensors: Values) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in tensors.items()}
