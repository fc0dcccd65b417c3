"""Running changed copies of a failed case, within a budget of calls."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from opconform._cases.corpus import Corpus
from opconform._spec import Array, Case, InvalidInput, NotRun, UsageError, Verdict

from ..budget import Budget, Spent
from ..checks import Check
from ..runtime import Runtime
from ..subject import Subject

CALLS = 500
SAMPLE_CASES, LARGEST_SAMPLED = 64, 2**15
RUNS = 4  # With few reruns, a verdict errs towards failing. A hint rests on passes.


class Failed(NamedTuple):
    """A case, and the verdict that it is wrong."""

    case: Case
    verdict: Verdict


@dataclass(frozen=True)
class Hint:
    """A sentence about a failure, and a test of whether another failure agrees with it."""

    text: str
    fits: Callable[[Failed], bool] = lambda failed: True


class Bench:
    """Runs changed copies of a failed case, to find hints.

    Once its budget is spent, no case passes or fails, so nothing more is claimed.
    """

    def __init__(
        self, subject: Subject, check: Check, corpus: Corpus, runtime: Runtime, symptom: str
    ) -> None:
        self.subject, self._check, self.corpus, self._runtime = subject, check, corpus, runtime
        self._symptom, self._budget = symptom, Budget(CALLS, subject.op)

    def passes(self, case: Case | None) -> bool:
        return self._is_a_pass(case, self._verdict(case))

    def mends(self, cases: Iterable[Case | None], least: int) -> bool:
        """Whether at least so many of them pass, and none fails."""
        passed = 0
        for case in cases:
            if (verdict := self._verdict(case)) and verdict.problem:
                return False
            passed += self._is_a_pass(case, verdict)
        return passed >= least

    def varies(self, failed: Failed) -> bool:
        """Whether other calls on the same input give other wrong values."""
        first, again = failed.verdict.got, (self._verdict(failed.case) for _ in range(2))
        results = (x.got for x in again if x and x.wrong_tensor == failed.verdict.wrong_tensor)
        return first is not None and any(
            x is not None and x.tobytes() != first.tobytes() for x in results
        )

    def survives(self, case: Case) -> bool:
        """Whether it runs and does not fail, even if its results tell little."""
        verdict = self._verdict(case)
        return verdict is not None and not verdict.problem

    def fails(self, case: Case | None) -> bool:
        """In the same way as the case that is being explained."""
        return self._is_alike(self._verdict(case))

    @cached_property
    def sample(self) -> tuple[list[Case], list[Failed]]:
        """The check's own cases that pass, and those that fail alike. They can refute a hint."""
        passed, failed = [], []
        cases = self.subject.cases(self._check, self.corpus)
        for case in itertools.islice(cases, SAMPLE_CASES):
            if case.size <= LARGEST_SAMPLED and (verdict := self._verdict(case)):
                passed += [case] * (verdict.discriminating and not verdict.problem)
                failed += [Failed(case, verdict)] * self._is_alike(verdict)
        return passed, failed

    def changed(
        self, case: Case, inputs: Mapping[str, Array] = {}, attrs: Mapping[str, Any] = {}
    ) -> Case | None:
        """None if the reference forbids it."""
        new = replace(case, inputs={**case.inputs, **inputs}, attrs={**case.attrs, **attrs})
        try:
            shapes = [[x.shape for x in self.corpus.judge.outlines(c)] for c in (case, new)]
        except (InvalidInput, UsageError):
            return None
        if case.cotangent is None or shapes[0] == shapes[1]:
            return new
        if any(case.layouts.get(name) == "broadcast" for name in case.cotangent_tensors):
            return None  # A new cotangent could not have that layout.
        return self.corpus.with_cotangent(new, list(case.later_cotangents))

    def passes_in(self, dtype: str, case: Case) -> bool:
        subject = replace(self.subject, dtype=dtype)
        if dtype not in subject.op.dtypes or subject.why_unsupported(self._check):
            return False
        corpus = Corpus(subject.op, dtype, 0, 0, judge=self.corpus.judge)
        other = Bench(subject, self._check, corpus, self._runtime, "")
        other._budget = self._budget
        wide = subject.op.case(dtype, **case.inputs, **case.attrs)
        dtypes = subject.op.output_dtypes(wide)
        given = subject.op.cotangents(case)
        cotangents = {name: x.astype(dtypes[name]) for name, x in given.items()}
        first = cotangents.pop(subject.op.outputs[0].name, None)
        changes: dict[str, Any] = {"cotangent": first, "later_cotangents": cotangents}
        return other.passes(replace(case, dtype=dtype, inputs=wide.inputs, **changes))

    def _is_a_pass(self, case: Case | None, verdict: Verdict | None) -> bool:
        """Not where every result is 0, since that hides most faults."""
        if case is None or verdict is None or verdict.problem or not verdict.discriminating:
            return False
        return not all(x.is_zero for x in self.corpus.judge.outlines(case))

    def _is_alike(self, verdict: Verdict | None) -> bool:
        return bool(verdict and verdict.problem and verdict.symptom == self._symptom)

    def _verdict(self, case: Case | None) -> Verdict | None:
        if case is None:
            return None
        try:
            if not self.subject.claims(case):
                return None
            self._budget.spend(case)
            found = self.subject.attempt(self._check, case, self._runtime, self.corpus.judge, RUNS)
        except (InvalidInput, UsageError, Spent):  # The first two: it is outside the description.
            return None
        if isinstance(found, NotRun):
            return None
        self._budget.note(found)
        return found
