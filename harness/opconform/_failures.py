"""From a failed case to a small, confirmed and saved one."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ._adapters.reference import reference_results
from ._backend import NotRun
from ._case import Case
from ._casefile import write_atomically
from ._checks import Check
from ._corpus import Corpus
from ._errors import DescriptionError, InvalidInput
from ._oracle import Oracle
from ._repro import repro
from ._results import Failure
from ._settings import FAILURE_FOLDER, Settings
from ._subject import SELF_CHECK_ELEMENTS, Death, Subject
from ._template import Died
from ._verdict import Results, Verdict
from ._worker import Raised, Worker

SHRINK_SECONDS = 20
SHRINKING_PAIRS = 2  # A quick verdict while shrinking; what it finds is confirmed in full.
CONFIRMATIONS = 8


def investigate(
    subject: Subject,
    check: Check,
    corpus: Corpus,
    case: Case,
    verdict: Verdict,
    worker: Worker,
    settings: Settings,
) -> Failure:
    def failure_in_a_new_worker(case: Case) -> Verdict | None:
        worker.replace()  # A stray write may have spoilt the last one.
        again = subject.attempt(check, case, worker, corpus.oracle)
        return None if isinstance(again, NotRun) or not again.problem else again

    confirmed = failure_in_a_new_worker(case)
    verdict = confirmed or verdict
    is_slow = isinstance(verdict, Death) and verdict.over_limit
    if confirmed and case.choices and not is_slow and settings.shrink:
        smaller = _smaller_failures(subject, check, corpus, case, verdict, worker, settings)
        for candidate in smaller[:CONFIRMATIONS]:
            if again := failure_in_a_new_worker(candidate):
                case, verdict = replace(candidate, name="shrunk"), again
                break
    if confirmed:
        _require_sound_gradient(subject, case, verdict, worker, corpus.oracle)
    worker.replace()
    return _describe(subject, check, case, verdict, settings, intermittent=confirmed is None)


def _smaller_failures(
    subject: Subject,
    check: Check,
    corpus: Corpus,
    case: Case,
    verdict: Verdict,
    worker: Worker,
    settings: Settings,
) -> list[Case]:
    """Those that fail in the same way, smallest first."""
    from ._generate import shrink

    found: list[Case] = []

    def fails(base: Case) -> bool:
        try:
            candidate = subject.derive(check, corpus, base)
            corpus.oracle.outputs(candidate)
        except InvalidInput:
            return False
        if not settings.unpinned and subject.known_failure(candidate):
            return False
        outcome = subject.attempt(check, candidate, worker, corpus.oracle, SHRINKING_PAIRS)
        if isinstance(outcome, NotRun) or not outcome.problem or _kind(outcome) != _kind(verdict):
            return False
        found.append(candidate)
        return True

    shrink(subject.op, case, fails, SHRINK_SECONDS)
    found.reverse()  # Of equal sizes, the later is the simpler.
    return sorted(found, key=lambda candidate: candidate.size)


def _require_sound_gradient(
    subject: Subject, case: Case, verdict: Verdict, worker: Worker, oracle: Oracle
) -> None:
    """Where differences side with the backend, the description's own gradient is the wrong one."""
    op, is_plain = subject.op, not (case.stored or case.history or subject.is_reference)
    if not (is_plain and op.gradient and verdict.wrong_tensor in op.gradient_dtypes(case)):
        return

    def problem(results: Results) -> str | None:
        return oracle.judge(
            case,
            results,
            subject.precision,
            most_pairs=SHRINKING_PAIRS,
            differences=SELF_CHECK_ELEMENTS,
        ).problem

    if own := problem(reference_results(op, case)):
        with contextlib.suppress(Died, Raised):
            answer = worker.call(subject.backend.name, op.name, case)
            if isinstance(answer, list) and not problem(answer[-1]):
                message = f"its gradient is not the slope of its reference: {own}\n{case}"
                raise DescriptionError(op.name, message)


def _kind(verdict: Verdict) -> object:
    return type(verdict), verdict.wrong_tensor is None


def _describe(
    subject: Subject,
    check: Check,
    case: Case,
    verdict: Verdict,
    settings: Settings,
    intermittent: bool,
) -> Failure:
    saved = repro(subject, check.name, case, verdict, settings)
    lines = [
        f"{verdict.problem}",
        *(["intermittent: it did not fail again in a new process"] if intermittent else []),
        f"case {case.name}: {case}",
        *saved.lines,
    ]
    message = "\n".join(lines)
    return Failure(check.name, case, message, saved.path, intermittent, verdict, saved.files)


def save_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    if files and folder == FAILURE_FOLDER:
        (folder.parent / ".gitignore").write_text("*\n")
