"""From a failed case to a small, confirmed and saved one."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._files import write_atomically
from opconform._process import OutOfTime
from opconform._spec import (
    Case,
    DescriptionError,
    Failure,
    InvalidInput,
    NotRun,
    Results,
    Verdict,
    widen,
)
from opconform._spec.arithmetic import coarser_arithmetics
from opconform._spec.errors import describe_error
from opconform._spec.requests import DoubleBackward
from opconform._spec.results import CRASH, OVER_LIMIT
from opconform._verdict import MOST_RUNS, reference_results

from .budget import Budget, Spent
from .checks import Check, Repro
from .hints import Bench, Failed, Hint, find_hints
from .repro import repro
from .runtime import Runtime
from .settings import FAILURE_FOLDER, Settings
from .subject import SELF_CHECK_ELEMENTS, Subject

SHRINKING_CALLS = 500
SHRINKING_RUNS = 4  # A quick verdict while shrinking; what it finds is confirmed in full.
ADVICE, ADVICE_RUNS = "this case would pass with arithmetic", 8
CONFIRMATIONS = 8
FAR_DATA = (
    "the data in {} is far from the example's{}, and the same call passes on data like it. If "
    "yours never goes there, add signature=opconform.signature(values={})"
)
UNREAD = ", with NaN where the reference never reads it"
LARGEST_JUDGED_AGAIN = 2**20


@dataclass(frozen=True)
class Investigation:
    """What is done about a failed case: it is confirmed, shrunk, and described."""

    subject: Subject
    check: Check
    corpus: Corpus
    runtime: Runtime
    settings: Settings

    def attempt(
        self, case: Case, most_runs: int = MOST_RUNS, meanwhile: Callable[[], None] = lambda: None
    ) -> Verdict | NotRun:
        judge = self.corpus.judge
        return self.subject.attempt(self.check, case, self.runtime, judge, most_runs, meanwhile)

    def recover(self, verdict: Verdict) -> None:
        """After a failure that is only counted. Wrong numbers seldom spoil a worker."""
        if self.settings.keep_going or not verdict.wrong_tensor:
            self.runtime.worker.replace()

    def failure(
        self, case: Case, verdict: Verdict, remarks: Sequence[str], is_new: Callable[[Failed], bool]
    ) -> tuple[Failure, list[Hint]]:
        """Shrinking keeps to failures for which `is_new` holds."""
        found, hints, is_intermittent = Failed(case, verdict), list[Hint](), False
        with contextlib.suppress(OutOfTime):  # What has been found so far stands.
            if confirmed := self._in_a_new_worker(case, verdict):
                found = Failed(case, verdict := confirmed)
            is_intermittent = confirmed is None
            if confirmed and verdict.symptom != OVER_LIMIT:
                case, verdict = self._shrunk(found, is_new)
                self._require_sound_gradient(case, verdict)
                verdict = self._with_advice(Failed(case, verdict), found)
                verdict = self._with_usual_range(Failed(case, verdict))
                verdict = self._with_configs(Failed(case, verdict))
                verdict, hints = self._with_hints(Failed(case, verdict), found)
        if case.name != "shrunk":
            verdict = replace(verdict, notes=(*verdict.notes, *remarks))
        if self.check.advice:
            verdict = replace(verdict, notes=(*verdict.notes, self.check.advice))
        self.runtime.worker.replace()
        saved = self.check.repro(case) or repro(
            self.subject, self.check.name, case, verdict, self.settings, self.corpus.judge
        )
        texts, verdict = [hint.text for hint in hints], replace(verdict, answers=())
        return describe_failure(self.check, case, verdict, saved, is_intermittent, texts), hints

    def _shrunk(self, found: Failed, is_new: Callable[[Failed], bool]) -> Failed:
        if found.case.choices and self.settings.shrink:
            for candidate in self._smaller_failures(*found, is_new)[:CONFIRMATIONS]:
                if again := self._in_a_new_worker(candidate):
                    return Failed(replace(candidate, name="shrunk"), again)
        return found

    def _with_hints(self, small: Failed, found: Failed) -> tuple[Verdict, list[Hint]]:
        verdict = small.verdict
        if not self.check.has_hints:
            return verdict, []
        bench = Bench(self.subject, self.check, self.corpus, self.runtime, verdict.symptom)
        try:
            return verdict, find_hints(bench, small, found, self.settings.shrink)
        except Exception as error:  # The failure itself must not be lost.
            note = f"there are no hints, since the search raised {describe_error(error)}"
            return replace(verdict, notes=(*verdict.notes, note)), []

    def _with_advice(self, small: Failed, found: Failed) -> Verdict:
        """Names the finest arithmetic under which the very results that failed would pass.

        Those as found count too, since shrinking makes an error as small as it can.
        """
        subject, judge, verdict = self.subject, self.corpus.judge, small.verdict
        failures = [found] if small.case is found.case else [found, small]
        if not all(x.verdict.wrong_tensor and x.verdict.answers for x in failures):
            return verdict
        for name in coarser_arithmetics(subject.precision, subject.dtype):
            coarser = replace(subject, arithmetic=name)
            again = (
                coarser.judged(self.check, x.case, x.verdict.answers, judge, ADVICE_RUNS)
                for x in failures
            )
            if all(x.discriminating and not x.problem for x in again):
                advice = f"{ADVICE}={name!r}, if the kernel uses that"
                return replace(verdict, notes=(advice, *verdict.notes))
        return verdict

    def _with_configs(self, failed: Failed) -> Verdict:
        case, verdict = failed
        cost = self.subject.cost(case, self.runtime) if verdict.wrong_tensor else None
        notes = (f"it ran {config}" for config in (cost.configs if cost else ()))
        return replace(verdict, notes=(*verdict.notes, *notes))

    def _with_usual_range(self, failed: Failed) -> Verdict:
        """Says so, if the call passes once its far data is like the example's."""
        (case, verdict), guesses = failed, self.subject.op.guesses
        far = guesses.far_inputs(case, 2) if guesses and not case.history else {}
        if not (guesses and far and (usual := guesses.with_usual_data(case, list(far)))):
            return verdict
        tame = case.with_values(**usual)
        outlines = self.corpus.judge.outlines
        if not self.corpus.judge.is_valid(tame) or [x.shape for x in outlines(tame)] != [
            x.shape for x in outlines(case)
        ]:
            return verdict
        again = self.attempt(tame)
        if isinstance(again, NotRun) or again.problem or not again.discriminating:
            return verdict
        has_nan = any(np.isnan(widen(case[name])).any() for name in far)
        ranges = {name: tuple(float(f"{x:.2g}") for x in ends) for name, ends in far.items()}
        note = FAR_DATA.format(", ".join(far), UNREAD * has_nan, ranges)
        return replace(verdict, notes=(*verdict.notes, note))

    def _in_a_new_worker(self, case: Case, first: Verdict | None = None) -> Verdict | None:
        self.runtime.worker.replace()  # A stray write may have spoilt the last one.
        if first and first.answers and case.size > LARGEST_JUDGED_AGAIN:
            # A failure with no rerun of the reference is cheap, and enough to show that it repeats.
            return first if self._failed(case, 0) else None
        return self._failed(case)

    def _failed(self, case: Case, most_runs: int = MOST_RUNS) -> Verdict | None:
        found = self.attempt(case, most_runs)
        return None if isinstance(found, NotRun) or not found.problem else found

    def _smaller_failures(
        self, case: Case, verdict: Verdict, is_new: Callable[[Failed], bool]
    ) -> list[Case]:
        """Those that fail in the same way, smallest first."""
        from opconform._cases.generate import shrink

        found, budget = list[Case](), Budget(SHRINKING_CALLS, self.subject.op)

        def is_blank(case: Case) -> bool:
            """Results that are all 0 say little, and allow no hints."""
            return all(x.is_zero for x in self.corpus.judge.outlines(case))

        def fails(base: Case, most: float = math.inf) -> bool:
            try:
                if (candidate := self.subject.derive(self.check, self.corpus, base)).size > most:
                    return False
                # A costly case is worth trying only if it is smaller. Its data can shrink later.
                if budget.is_costly(candidate) and candidate.size >= min(
                    x.size for x in (case, *found)
                ):
                    return candidate.fingerprint == case.fingerprint
                budget.spend(candidate)
                if is_blank(candidate) and not is_blank(case):
                    return False
            except InvalidInput:
                return False
            if not self.settings.unpinned and self.subject.pins_covering(candidate):
                return False
            again = self._failed(candidate, SHRINKING_RUNS)
            budget.note(again)
            if again is None or _kind(again) != _kind(verdict):
                return False
            if not is_new(Failed(candidate, again)):
                return False
            found.append(candidate)
            return True

        with contextlib.suppress(Spent):
            shrink(self.subject.op, case, fails)
            # Shrinking ends at the fewest choices, which an example has however large it is.
            smallest = min(found, key=lambda candidate: candidate.size, default=case)
            if any(len(x.choices) < len(smallest.choices) for x in found):
                shrink(self.subject.op, smallest, partial(fails, most=smallest.size))
        found.reverse()  # Of equal sizes, the later is the simpler.
        return sorted(found, key=lambda candidate: candidate.size)

    def _require_sound_gradient(self, case: Case, verdict: Verdict) -> None:
        """Where differences side with the backend, the description's own gradient is wrong."""
        subject, op, judge = self.subject, self.subject.op, self.corpus.judge
        if case.stored or case.history or subject.is_reference or DoubleBackward.of(case):
            return
        is_written = op.has_gradient_function(case) and not op.has_autograd
        if not (is_written and verdict.wrong_tensor in op.gradient_dtypes(case)):
            return
        expected = judge.apply(reference_results, case)
        if np.isnan(expected[verdict.wrong_tensor]).any():
            return  # Differences have stood in for it already.

        def problem(results: Results) -> str | None:
            quickly = SHRINKING_RUNS, SELF_CHECK_ELEMENTS
            return judge.verdict(case, results, subject.precision, *quickly).problem

        if (own := problem(expected)) and not problem(verdict.answers[-1]):
            message = f"its gradient is not the slope of its reference: {own}\n{case}"
            raise DescriptionError(op.name, message)


def _kind(verdict: Verdict) -> object:
    """A wrong output may stand for a wrong gradient, but no error for a crash."""
    is_death = verdict.symptom in (CRASH, OVER_LIMIT)
    return is_death and verdict.symptom, verdict.wrong_tensor is None


def describe_failure(
    check: Check,
    case: Case,
    verdict: Verdict,
    saved: Repro,
    intermittent: bool = False,
    hints: Sequence[str] = (),
) -> Failure:
    lines = [
        f"{verdict.problem}",
        *verdict.notes,
        *(["intermittent: it did not fail again in a new process"] if intermittent else []),
        *(f"hint: {hint}" for hint in hints),
        f"case {case.name}: {case}",
        *saved.lines,
    ]
    message = "\n".join(lines)
    return Failure(
        check.name, case, message, saved.path, intermittent, verdict, saved.files, hints=list(hints)
    )


def save_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    if files and folder == FAILURE_FOLDER:
        (folder.parent / ".gitignore").write_text("*\n")
