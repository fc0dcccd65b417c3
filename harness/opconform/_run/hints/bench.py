"""Running changed copies of a failed case, for a few seconds."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from opconform._cases.corpus import Corpus
from opconform._process import Worker
from opconform._spec import Array, Case, InvalidInput, NotRun, UsageError, Verdict

from ..checks import Check
from ..subject import Subject

SECONDS, SAMPLE_SECONDS = 5, 2
SAMPLE_CASES, LARGEST_SAMPLED = 64, 2**15
RUNS = 4  # With few reruns, a verdict errs towards failing. A hint rests on passes.


class Failed(NamedTuple):
    case: Case
    verdict: Verdict


@dataclass(frozen=True)
class Hint:
    """A sentence about a failure, and a test of whether another failure agrees with it."""

    text: str
    fits: Callable[[Failed], bool] = lambda failed: True


class Bench:
    """Once its time is up, no case passes or fails, so nothing more is claimed."""

    def __init__(
        self, subject: Subject, check: Check, corpus: Corpus, worker: Worker, symptom: str
    ) -> None:
        self.subject, self._check, self._corpus, self._worker = subject, check, corpus, worker
        self._symptom, self._deadline = symptom, time.monotonic() + SECONDS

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
        passed, failed, end = [], [], time.monotonic() + SAMPLE_SECONDS
        cases = self.subject.cases(self._check, self._corpus)
        for case in itertools.islice(cases, SAMPLE_CASES):
            if time.monotonic() > end:
                break
            if case.size <= LARGEST_SAMPLED and (verdict := self._verdict(case)):
                passed += [case] * (verdict.telling and not verdict.problem)
                failed += [Failed(case, verdict)] * self._is_alike(verdict)
        return passed, failed

    def changed(
        self, case: Case, inputs: Mapping[str, Array] = {}, attrs: Mapping[str, Any] = {}
    ) -> Case | None:
        """None if the reference forbids it."""
        new = replace(case, inputs={**case.inputs, **inputs}, attrs={**case.attrs, **attrs})
        try:
            shapes = [[x.shape for x in self._corpus.oracle.outputs(c)] for c in (case, new)]
        except (InvalidInput, UsageError):
            return None
        if case.cotangent is None or shapes[0] == shapes[1]:
            return new
        if any(case.layouts.get(name) == "broadcast" for name in case.cotangent_tensors):
            return None  # A new cotangent could not have that layout.
        return self._corpus.with_cotangent(new, list(case.later_cotangents))

    def passes_in(self, dtype: str, case: Case) -> bool:
        subject = replace(self.subject, dtype=dtype)
        if dtype not in subject.op.dtypes or subject.why_unsupported(self._check):
            return False
        other = Bench(subject, self._check, Corpus(subject.op, dtype, 0, 0), self._worker, "")
        other._deadline = self._deadline
        wide = subject.op.case(dtype, **case.inputs, **case.attrs)
        dtypes = subject.op.output_dtypes(wide)
        given = subject.op.cotangents(case)
        cotangents = {name: x.astype(dtypes[name]) for name, x in given.items()}
        first = cotangents.pop(subject.op.outputs[0].name, None)
        changes: dict[str, Any] = {"cotangent": first, "later_cotangents": cotangents}
        return other.passes(replace(case, dtype=dtype, inputs=wide.inputs, **changes))

    def _is_a_pass(self, case: Case | None, verdict: Verdict | None) -> bool:
        """Not where every result is 0, since that hides most faults."""
        if case is None or verdict is None or verdict.problem or not verdict.telling:
            return False
        return any(x.any() for x in self._corpus.oracle.outputs(case))

    def _is_alike(self, verdict: Verdict | None) -> bool:
        return bool(verdict and verdict.problem and verdict.symptom == self._symptom)

    def _verdict(self, case: Case | None) -> Verdict | None:
        if case is None or time.monotonic() > self._deadline:
            return None
        try:
            if not self.subject.claims(case):
                return None
            found = self.subject.attempt(self._check, case, self._worker, self._corpus.oracle, RUNS)
        except (InvalidInput, UsageError):  # The description was not written for such a case.
            return None
        return None if isinstance(found, NotRun) else found
