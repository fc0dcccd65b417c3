"""Judging what a backend returned for one case."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._arithmetic import Precision
from ._bound import Comparison, Expectation, ExpectedTensor
from ._case import Case, Stored
from ._differences import difference_gradients
from ._dtypes import FLOATS, Array, cast, dtype_name, widen
from ._errors import DescriptionError, InvalidInput, describe_error
from ._operator import Operator
from ._reference import reference_gradients, reference_outputs
from ._rounding import Move, reference_run

# Mirrored pairs of moves, taken in these stages until the result passes.
STAGES = (0, 1, 2, 4, 8, 32)
DIFFERENCE_ELEMENTS = 128
CACHED_EXPECTATIONS = 4096

Results = Mapping[str, Array]


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None
    worst_share: float = 0.0  # The largest error as a share of its bound.
    elements: int = 0
    undecided: int = 0
    telling: bool = True  # Whether a wrong result could have been told from a right one.
    wrong_tensor: str | None = None
    shares: Array | None = field(default=None, repr=False)  # Of the wrong tensor.
    bounds: Array | None = field(default=None, repr=False)

    def __and__(self, other: Verdict) -> Verdict:
        if self.problem or other.problem:
            return self if self.problem else other
        return Verdict(
            None,
            max(self.worst_share, other.worst_share),
            self.elements + other.elements,
            self.undecided + other.undecided,
            self.telling and other.telling,
        )


class Oracle:
    """Judges results for one operator, and keeps each case's bound for the next backend."""

    def __init__(self, op: Operator) -> None:
        self.op = op
        self._outputs: dict[str, list[Array]] = {}
        self._expectations: dict[object, Expectation] = {}
        self._passed: dict[bytes, Verdict] = {}

    def outputs(self, case: Case) -> list[Array]:
        """The reference's outputs, in float64. Raises InvalidInput for a forbidden case."""
        outputs = self._outputs.get(case.fingerprint) or reference_outputs(self.op, case)
        if len(self._outputs) < CACHED_EXPECTATIONS:
            self._outputs[case.fingerprint] = outputs
        return outputs

    def judge(
        self,
        case: Case,
        got: Results,
        precision: Precision,
        *,
        most_pairs: int = STAGES[-1],
        differences: int = 0,
    ) -> Verdict:
        """`differences` asks for gradients by differences, at that many elements of each input."""
        if precision.coarse and case.exact:
            case = replace(case, exact=False)
        for name, dtype in self.op.result_dtypes(case).items():
            if dtype_name(got[name]) != dtype:
                return Verdict(f"{name} has dtype {dtype_name(got[name])}, expected {dtype}")
        try:
            with np.errstate(all="ignore"):
                if case.stored:
                    return self._judge_stored(case, case.stored, got, precision)
                return self._judge_derived(case, got, precision, most_pairs, differences)
        except InvalidInput as error:
            problem = f"its generator made a case that its reference forbids ({error})\n{case}"
            raise DescriptionError(self.op.name, problem) from error

    def _judge_stored(
        self, case: Case, stored: Stored, got: Results, precision: Precision
    ) -> Verdict:
        held = {name: stored.results[name] for name in got if name in stored.results}
        if stored.atol is not None:
            direct = within_atol(got, held, stored.atol)
            if direct.problem is None or self.op.judge is None:
                return direct
        # Two results that the reference allows agree, even where they chose differently.
        own = self._judge_derived(case, got, precision)
        of_file = self._judge_derived(case, {**got, **held}, precision)
        if own.problem or not of_file.problem:
            return own
        problem = "the stored result is not reproduced, and the reference rejects it too"
        return replace(of_file, problem=f"{problem}: {of_file.problem}")

    def _judge_derived(
        self,
        case: Case,
        got: Results,
        precision: Precision,
        most_pairs: int = STAGES[-1],
        differences: int = 0,
    ) -> Verdict:
        # Backends that run one kernel mostly return the same bytes.
        digest = hashlib.sha256(repr((case.fingerprint, precision, differences)).encode())
        for tensor in (*got.values(), *([] if case.cotangent is None else [case.cotangent])):
            digest.update(repr((tensor.shape, dtype_name(tensor))).encode() + tensor.tobytes())
        if verdict := self._passed.get(digest.digest()):
            return verdict
        verdict = self._judge_afresh(case, got, precision, most_pairs, differences)
        if not verdict.problem and len(self._passed) < CACHED_EXPECTATIONS:
            self._passed[digest.digest()] = verdict
        return verdict

    def _judge_afresh(
        self, case: Case, got: Results, precision: Precision, most_pairs: int, differences: int
    ) -> Verdict:
        outputs = [widen(got[output.name]) for output in self.op.outputs]
        if self.op.judge:
            verdict = self._ask_judge(case, outputs, precision)
        else:
            verdict = compare(self._expected_outputs(case, precision), got, most_pairs)
        if verdict.problem or case.cotangent is None:
            return verdict
        if self.op.gradient is None:
            differences = DIFFERENCE_ELEMENTS
        expected = self._expected_gradients(case, outputs, precision, differences)
        return verdict & compare(expected, got, most_pairs)

    def _ask_judge(self, case: Case, outputs: Sequence[Array], precision: Precision) -> Verdict:
        assert self.op.judge is not None
        for spec, got, want in zip(self.op.outputs, outputs, self.outputs(case)):
            if got.ndim != want.ndim:
                return Verdict(f"{spec.name} has rank {got.ndim}, expected {want.ndim}")
        wide = replace(case, inputs={name: widen(x) for name, x in case.inputs.items()})
        try:
            with reference_run(case.dtype):
                problem = self.op.judge(wide, outputs, precision.roundoff)
        except Exception as error:
            message = f"its judge raised {describe_error(error)}"
            raise DescriptionError(self.op.name, message) from error
        return Verdict(problem, elements=sum(output.size for output in outputs))

    def _expected_outputs(self, case: Case, precision: Precision) -> Expectation:
        def evaluate(move: Move | None, real: type) -> list[Array]:
            return reference_outputs(self.op, case, move, real)

        key = (case.fingerprint, precision)
        if key in self._expectations:
            return self._expectations[key]
        tensors = [
            self._tensor(case, spec.name, spec.dtype or case.dtype, want, precision, spec.copied)
            for spec, want in zip(self.op.outputs, self.outputs(case))
        ]
        return self._keep(key, Expectation(tensors, evaluate, precision))

    def _expected_gradients(
        self, case: Case, outputs: Sequence[Array], precision: Precision, differences: int
    ) -> Expectation:
        assert case.cotangent is not None

        def evaluate(move: Move | None, real: type) -> list[Array]:
            if not differences:
                return reference_gradients(self.op, case, outputs, move, real)
            return [slope for slope, _ in difference_gradients(self.op, case, differences, move)]

        picks = [output.tobytes() for output in outputs] if self.op.judge else []
        key = (case.fingerprint, precision, differences, case.cotangent.tobytes(), *picks)
        if key in self._expectations:
            return self._expectations[key]
        wanted: list[tuple[Array, Any]]
        if differences:
            wanted = difference_gradients(self.op, case, differences)
        else:
            wanted = [(want, 0.0) for want in evaluate(None, np.float64)]
        sizes = self._natural_gradient_sizes(case)
        tensors = [
            self._tensor(case, name, dtype, want, precision, False, uncertainty, sizes.get(name, 0))
            for (name, dtype), (want, uncertainty) in zip(
                self.op.gradient_dtypes(case).items(), wanted
            )
        ]
        return self._keep(key, Expectation(tensors, evaluate, precision))

    def _natural_gradient_sizes(self, case: Case) -> dict[str, float]:
        """Cotangent times output over input, for gradients whose slices are not stated.

        A backward pass may subtract two such terms that the reference cancels exactly, as flash
        attention does for a query that sees one key.
        """
        assert case.cotangent is not None
        product = _largest(case.cotangent) * _largest(self.outputs(case)[0])
        return {
            f"grad_{name}": product / size
            for name in self.op.differentiable(case)
            if f"grad_{name}" not in self.op.independent_axes and (size := _largest(case[name]))
        }

    def _tensor(
        self,
        case: Case,
        name: str,
        dtype: str,
        want: Array,
        precision: Precision,
        copied: bool,
        uncertainty: Array | float = 0.0,
        natural_size: float = 0.0,
    ) -> ExpectedTensor:
        terms = self.op.accumulation(case) if self.op.accumulation else guess_terms(case, want)
        axes = self.op.independent_axes.get(name, ())
        if copied:
            want = cast(want, dtype)
        return ExpectedTensor(
            name, dtype, want, precision, terms, axes, copied, uncertainty, natural_size
        )

    def _keep(self, key: object, expectation: Expectation) -> Expectation:
        if len(self._expectations) < CACHED_EXPECTATIONS:
            self._expectations[key] = expectation
        return expectation


def _largest(tensor: Array) -> float:
    sizes = np.abs(widen(tensor))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def guess_terms(case: Case, result: Array) -> int:
    """A sum runs along an axis, or over all that is reduced to one element."""
    tensors = case.tensors.values()
    longest_axis = max((extent for tensor in tensors for extent in tensor.shape), default=1)
    reduced = max((tensor.size for tensor in tensors), default=1) // max(result.size, 1)
    return max(longest_axis, reduced)


def compare(expectation: Expectation, got: Results, most_pairs: int) -> Verdict:
    tensors = expectation.tensors
    for tensor in tensors:
        if problem := _shape_problem(tensor.name, got[tensor.name], tensor.want):
            return Verdict(problem)
    # Start from the first stage that is not behind the moves already made.
    stages = [pairs for pairs in STAGES if expectation.pairs < pairs <= most_pairs]
    for pairs in (expectation.pairs, *stages):
        expectation.refine(pairs)
        comparisons = [tensor.compare(got[tensor.name]) for tensor in tensors]
        shares = [float(comparison.shares.max(initial=0.0)) for comparison in comparisons]
        if all(share <= 1 or tensor.copied for share, tensor in zip(shares, tensors)):
            break
    for tensor, comparison, share in zip(tensors, comparisons, shares):
        if share > 1:
            return _mismatch(tensor.name, got[tensor.name], tensor.want, comparison)
    return Verdict(
        None,
        max(shares, default=0.0),
        sum(tensor.want.size for tensor in tensors),
        sum(int(comparison.undecided.sum()) for comparison in comparisons),
        _is_telling(tensors, comparisons),
    )


def _is_telling(tensors: Sequence[ExpectedTensor], comparisons: Sequence[Comparison]) -> bool:
    """Not where all is undecided, nor where zeros would pass though the result is not zero."""
    decided = [
        (np.abs(tensor.want[~comparison.undecided]), comparison.bound[~comparison.undecided])
        for tensor, comparison in zip(tensors, comparisons)
    ]
    if any((size > bound).any() for size, bound in decided):
        return True
    is_empty = not any(tensor.want.size for tensor in tensors)
    all_zero = not any(size.any() for size, _ in decided)
    return is_empty or (all_zero and any(size.size for size, _ in decided))


def within_atol(got: Results, stored: Results, atol: float) -> Verdict:
    verdict = Verdict()
    for name, want in stored.items():
        if dtype_name(got[name]) != dtype_name(want):
            return Verdict(f"{name} has dtype {dtype_name(got[name])}, expected {dtype_name(want)}")
        if problem := _shape_problem(name, got[name], want):
            return Verdict(problem)
        a, b = widen(got[name]), widen(want)
        gap = np.nan_to_num(np.abs(a * 1.0 - b), nan=np.inf, posinf=np.inf)
        is_real = dtype_name(want) in FLOATS
        error = np.where((a == b) | np.isnan(b), 0.0, gap if is_real else np.maximum(gap, 1))
        comparison = Comparison(error, np.full(b.shape, atol if is_real else 0.0), np.isnan(b))
        share = float(comparison.shares.max(initial=0.0))
        if share > 1:
            return _mismatch(name, a, b, comparison)
        verdict &= Verdict(None, share, want.size, int(comparison.undecided.sum()))
    return verdict


def _shape_problem(name: str, got: Array, want: Array) -> str | None:
    if got.shape == want.shape:
        return None
    return f"{name} has shape {list(got.shape)}, expected {list(want.shape)}"


def _mismatch(name: str, got: Array, want: Array, comparison: Comparison) -> Verdict:
    shares = comparison.shares
    worst = np.unravel_index(shares.argmax(), shares.shape)
    problem = (
        f"{name}{[int(i) for i in worst]}: got {widen(got)[worst]}, expected {want[worst]}, "
        f"bound {comparison.bound[worst]:.3g} ({(shares > 1).sum()} of {shares.size} are wrong)"
    )
    return Verdict(
        problem,
        float(shares[worst]),
        shares.size,
        wrong_tensor=name,
        shares=shares,
        bounds=comparison.bound,
    )
