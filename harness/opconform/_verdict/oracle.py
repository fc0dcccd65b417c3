"""Judging a backend's results for one operator, against its reference."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opconform._spec import Case, Operator, Precision, Results, Stored, Verdict
from opconform._spec.dtypes import Array, cast, dtype_name, widen
from opconform._spec.errors import DescriptionError, InvalidInput, describe_error

from .bound import Evaluate, Expectation, ExpectedTensor
from .cache import Cache
from .compare import STAGES, compare, guess_terms, within_atol
from .differences import DIFFERENCE_ELEMENTS, difference_gradients
from .reference import reference_gradients, reference_outputs
from .rounding import Move, reference_run


class _Recipe(NamedTuple):
    """How to make an Expectation, unless it is in the cache."""

    key: bytes
    tensors: Callable[[], list[ExpectedTensor]]
    evaluate: Evaluate


class Oracle:
    """Judges results for one operator, and keeps each case's bound for the next backend."""

    def __init__(self, op: Operator, cache: Cache | None = None) -> None:
        self.op, self._cache = op, cache or Cache()

    def outputs(self, case: Case) -> list[Array]:
        """The reference's outputs, in float64. Raises InvalidInput for a forbidden case."""
        key = ("outputs", case.fingerprint)
        return self._cache.remember(key, lambda: reference_outputs(self.op, case))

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
        key = _digest(
            ("passed", case.fingerprint, precision, differences), *got.values(), case.cotangent
        )
        if verdict := self._cache.get(key):
            return verdict
        verdict = self._judge_afresh(case, got, precision, most_pairs, differences)
        if not verdict.problem:
            self._cache.put(key, verdict)
        return verdict

    def _judge_afresh(
        self, case: Case, got: Results, precision: Precision, most_pairs: int, differences: int
    ) -> Verdict:
        outputs = [widen(got[output.name]) for output in self.op.outputs]
        if self.op.judge:
            verdict = self._ask_judge(case, outputs, precision)
        else:
            verdict = self._compare(
                self._expected_outputs(case, precision), got, precision, most_pairs
            )
        if verdict.problem or case.cotangent is None:
            return verdict
        if self.op.gradient is None:
            differences = DIFFERENCE_ELEMENTS
        expected = self._expected_gradients(case, outputs, precision, differences)
        return verdict & self._compare(expected, got, precision, most_pairs)

    def _compare(
        self, recipe: _Recipe, got: Results, precision: Precision, most_pairs: int
    ) -> Verdict:
        kept = self._cache.get(recipe.key)
        tensors, pairs = kept or (recipe.tensors(), 0)
        expectation = Expectation(tensors, recipe.evaluate, precision, pairs)
        verdict = compare(expectation, got, most_pairs)
        if not kept or expectation.pairs > pairs:
            self._cache.put(recipe.key, (tensors, expectation.pairs))
        return verdict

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

    def _expected_outputs(self, case: Case, precision: Precision) -> _Recipe:
        def evaluate(move: Move | None, real: type) -> list[Array]:
            return reference_outputs(self.op, case, move, real)

        def tensors() -> list[ExpectedTensor]:
            return [
                self._tensor(
                    case, spec.name, spec.dtype or case.dtype, want, precision, spec.copied
                )
                for spec, want in zip(self.op.outputs, self.outputs(case))
            ]

        return _Recipe(_digest(("expected", case.fingerprint, precision)), tensors, evaluate)

    def _expected_gradients(
        self, case: Case, outputs: Sequence[Array], precision: Precision, differences: int
    ) -> _Recipe:
        assert case.cotangent is not None

        def evaluate(move: Move | None, real: type) -> list[Array]:
            if not differences:
                return reference_gradients(self.op, case, outputs, move, real)
            return [slope for slope, _ in difference_gradients(self.op, case, differences, move)]

        def tensors() -> list[ExpectedTensor]:
            wanted: list[tuple[Array, Any]]
            if differences:
                wanted = difference_gradients(self.op, case, differences)
            else:
                wanted = [(want, 0.0) for want in evaluate(None, np.float64)]
            sizes, dtypes = self._natural_gradient_sizes(case), self.op.gradient_dtypes(case)
            return [
                self._tensor(case, name, dtype, want, precision, False, gap, sizes.get(name, 0))
                for (name, dtype), (want, gap) in zip(dtypes.items(), wanted)
            ]

        picks = outputs if self.op.judge else []
        label = ("gradients", case.fingerprint, precision, differences)
        return _Recipe(_digest(label, case.cotangent, *picks), tensors, evaluate)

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


def _digest(label: object, *tensors: Array | None) -> bytes:
    digest = hashlib.sha256(repr(label).encode())
    for tensor in tensors:
        if tensor is not None:
            digest.update(repr((tensor.shape, dtype_name(tensor))).encode() + tensor.tobytes())
    return digest.digest()


def _largest(tensor: Array) -> float:
    sizes = np.abs(widen(tensor))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))
