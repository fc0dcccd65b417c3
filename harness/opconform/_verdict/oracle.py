"""Judging a backend's results for one operator, against its reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from opconform._spec import Case, Operator, Precision, Results, Stored, Verdict
from opconform._spec.backward import as_run
from opconform._spec.dtypes import Array, dtype_name, widen
from opconform._spec.errors import DescriptionError, InvalidInput, describe_error

from .cache import Cache, digest
from .compare import MOST_RUNS, within_atol
from .differences import DIFFERENCE_ELEMENTS
from .judge import Judge
from .reference import reference_outputs
from .rounding import reference_run
from .trial import Trial

T = TypeVar("T")


class Oracle(Judge):
    """Judges results for one operator, and keeps each case's bound for the next backend."""

    def __init__(self, op: Operator, cache: Cache | None = None) -> None:
        self.op, self._cache = op, cache or Cache()

    def ask(self, function: Callable[..., T], case: Case, *rest: Any) -> T:
        return function(self, case, *rest)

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
        most_runs: int = MOST_RUNS,
        differences: int = 0,
    ) -> Verdict:
        """`differences` asks for gradients by differences, at that many elements of each input."""
        op, case = as_run(self.op, case)
        op = op._as_returned(got)
        if op is not self.op:
            return Oracle(op, self._cache).judge(
                case, got, precision, most_runs=most_runs, differences=differences
            )
        if case.exact and op.holds_ties:
            precision = replace(precision, holds_ties=True)
        if case.exact and (precision.coarse or op.holds_ties):
            case = replace(case, exact=False)
        for name, dtype in self.op.result_dtypes(case).items():
            if name in got and dtype_name(got[name]) != dtype:
                problem = f"{name} has dtype {dtype_name(got[name])}, expected {dtype}"
                return Verdict(problem, symptom="a wrong dtype")
        try:
            with np.errstate(all="ignore"):
                if case.stored:
                    return self._judge_stored(case, case.stored, got, precision, most_runs)
                return self._judge_derived(case, got, precision, most_runs, differences)
        except InvalidInput as error:
            problem = f"its generator made a case that its reference forbids ({error})\n{case}"
            raise DescriptionError(self.op.name, problem) from error

    def _judge_stored(
        self, case: Case, stored: Stored, got: Results, precision: Precision, most_runs: int
    ) -> Verdict:
        held = {name: stored.results[name] for name in got if name in stored.results}
        if stored.atol is not None and held:
            direct = within_atol(got, held, stored.atol)
            if direct.problem is None or self.op.judge is None:
                return direct
        # Two results that the reference allows agree, even where they chose differently.
        own = self._judge_derived(case, got, precision, most_runs)
        if own.problem:
            return own
        of_file = self._judge_derived(case, {**got, **held}, precision, most_runs)
        if not of_file.problem:
            return own
        problem = "the stored result is not reproduced, and the reference rejects it too"
        return replace(of_file, problem=f"{problem}: {of_file.problem}")

    def _judge_derived(
        self,
        case: Case,
        got: Results,
        precision: Precision,
        most_runs: int = MOST_RUNS,
        differences: int = 0,
    ) -> Verdict:
        # Backends that run one kernel mostly return the same bytes.
        key = digest(
            ("passed", case.fingerprint, precision, differences),
            *got.values(),
            *case.cotangent_tensors.values(),
        )
        if verdict := self._cache.get(key):
            return verdict
        verdict = self._judge_afresh(case, got, precision, most_runs, differences)
        if not verdict.problem:
            self._cache.put(key, verdict)
        return verdict

    def _judge_afresh(
        self, case: Case, got: Results, precision: Precision, most_runs: int, differences: int
    ) -> Verdict:
        picks = [widen(got[x.name]) for x in self.op.outputs if x.name in got and self.op.judge]
        trial = Trial(self.op, case, got, precision, most_runs, self._cache)
        if self.op.judge:
            verdict = self._ask_judge(case, picks, precision)
        else:
            verdict = trial.judge_outputs(self.outputs(case))
        if verdict.problem or case.cotangent is None:
            return verdict
        if differences or not self.op.has_gradient_function(case):
            return verdict & trial.judge_by_differences(differences or DIFFERENCE_ELEMENTS)
        return verdict & trial.judge_gradients(picks)

    def _ask_judge(self, case: Case, outputs: Sequence[Array], precision: Precision) -> Verdict:
        assert self.op.judge is not None
        for spec, got, want in zip(self.op.outputs, outputs, self.outputs(case)):
            if got.ndim != want.ndim:
                mismatch = f"{spec.name} has rank {got.ndim}, expected {want.ndim}"
                return Verdict(mismatch, symptom="a wrong shape")
        wide = replace(case, inputs={name: widen(x) for name, x in case.inputs.items()})
        try:
            with reference_run(case.dtype):
                problem = self.op.judge(wide, outputs, precision.roundoff)
        except Exception as error:
            message = f"its judge raised {describe_error(error)}"
            raise DescriptionError(self.op.name, message) from error
        return Verdict(problem, elements=sum(output.size for output in outputs))
