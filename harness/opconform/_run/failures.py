"""From a failed case to a small, confirmed and saved one."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._files import write_atomically
from opconform._process import Died, Raised, Worker
from opconform._spec import Case, DescriptionError, Failure, InvalidInput, NotRun, Results, Verdict
from opconform._spec.arithmetic import coarser_arithmetics
from opconform._spec.errors import describe_error
from opconform._spec.requests import DoubleBackward
from opconform._verdict import MOST_RUNS, Oracle, reference_results

from .checks import Check, Repro
from .hints import Bench, Failed, Hint, find_hints
from .repro import repro
from .settings import FAILURE_FOLDER, Settings
from .subject import SELF_CHECK_ELEMENTS, Death, Subject

SHRINK_SECONDS = 20
SHRINKING_RUNS = 4  # A quick verdict while shrinking; what it finds is confirmed in full.
ADVICE, ADVICE_RUNS = "this case would pass with arithmetic", 8
CONFIRMATIONS = 8


@dataclass(frozen=True)
class Investigation:
    """What is done about a failed case: it is confirmed, shrunk, and described."""

    subject: Subject
    check: Check
    corpus: Corpus
    worker: Worker
    settings: Settings

    def failure(
        self, case: Case, verdict: Verdict, remarks: Sequence[str] = ()
    ) -> tuple[Failure, list[Hint]]:
        subject, check, hints = self.subject, self.check, list[Hint]()
        confirmed = self._in_a_new_worker(case)
        verdict = confirmed or verdict
        found = Failed(case, verdict)
        is_slow = isinstance(verdict, Death) and verdict.over_limit
        if confirmed and case.choices and not is_slow and self.settings.shrink:
            for candidate in self._smaller_failures(case, verdict)[:CONFIRMATIONS]:
                if again := self._in_a_new_worker(candidate):
                    case, verdict = replace(candidate, name="shrunk"), again
                    break
        if confirmed:
            _require_sound_gradient(subject, case, verdict, self.worker, self.corpus.oracle)
            verdict = self._with_advice(case, verdict)
        if confirmed and not is_slow:
            bench = Bench(subject, check, self.corpus, self.worker, verdict.symptom)
            try:
                hints = find_hints(bench, Failed(case, verdict), found, self.settings.shrink)
            except Exception as error:  # The failure itself must not be lost.
                note = f"there are no hints, since the search raised {describe_error(error)}"
                verdict = replace(verdict, notes=(*verdict.notes, note))
        if case.name != "shrunk":
            verdict = replace(verdict, notes=(*verdict.notes, *remarks))
        self.worker.replace()
        saved = check.repro(case) or repro(subject, check.name, case, verdict, self.settings)
        texts = [hint.text for hint in hints]
        return describe_failure(check, case, verdict, saved, confirmed is None, texts), hints

    def _with_advice(self, case: Case, verdict: Verdict) -> Verdict:
        """Names the finest arithmetic under which the case would pass, if there is one."""
        subject, oracle = self.subject, self.corpus.oracle
        if verdict.wrong_tensor is None:
            return verdict
        for name in coarser_arithmetics(subject.precision, subject.dtype):
            coarser = replace(subject, arithmetic=name)
            found = coarser.attempt(self.check, case, self.worker, oracle, ADVICE_RUNS)
            if isinstance(found, Verdict) and found.telling and not found.problem:
                advice = f"{ADVICE}={name!r}, if the kernel uses that"
                return replace(verdict, notes=(advice, *verdict.notes))
        return verdict

    def _in_a_new_worker(self, case: Case) -> Verdict | None:
        self.worker.replace()  # A stray write may have spoilt the last one.
        return self._failed(case)

    def _failed(self, case: Case, most_runs: int = MOST_RUNS) -> Verdict | None:
        found = self.subject.attempt(self.check, case, self.worker, self.corpus.oracle, most_runs)
        return None if isinstance(found, NotRun) or not found.problem else found

    def _smaller_failures(self, case: Case, verdict: Verdict) -> list[Case]:
        """Those that fail in the same way, smallest first."""
        from opconform._cases.generate import shrink

        found: list[Case] = []

        def fails(base: Case) -> bool:
            try:
                candidate = self.subject.derive(self.check, self.corpus, base)
                self.corpus.oracle.outputs(candidate)
            except InvalidInput:
                return False
            if not self.settings.unpinned and self.subject.pins_covering(candidate):
                return False
            again = self._failed(candidate, SHRINKING_RUNS)
            if again is None or _kind(again) != _kind(verdict):
                return False
            found.append(candidate)
            return True

        shrink(self.subject.op, case, fails, SHRINK_SECONDS)
        found.reverse()  # Of equal sizes, the later is the simpler.
        return sorted(found, key=lambda candidate: candidate.size)


def _require_sound_gradient(
    subject: Subject, case: Case, verdict: Verdict, worker: Worker, oracle: Oracle
) -> None:
    """Where differences side with the backend, the description's own gradient is the wrong one."""
    op = subject.op
    if case.stored or case.history or subject.is_reference or DoubleBackward.of(case):
        return
    is_written = op.has_gradient_function(case) and not op.has_autograd
    if not (is_written and verdict.wrong_tensor in op.gradient_dtypes(case)):
        return
    expected = reference_results(op, case)
    if np.isnan(expected[verdict.wrong_tensor]).any():
        return  # Differences have stood in for it already.

    def problem(results: Results) -> str | None:
        quickly = {"most_runs": SHRINKING_RUNS, "differences": SELF_CHECK_ELEMENTS}
        return oracle.judge(case, results, subject.precision, **quickly).problem

    if own := problem(expected):
        with contextlib.suppress(Died, Raised):
            answer = worker.call(subject.backend.name, op.name, case)
            if isinstance(answer, list) and not problem(answer[-1]):
                message = f"its gradient is not the slope of its reference: {own}\n{case}"
                raise DescriptionError(op.name, message)


def _kind(verdict: Verdict) -> object:
    return type(verdict), verdict.wrong_tensor is None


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
