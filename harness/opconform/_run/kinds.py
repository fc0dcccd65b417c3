"""Sorting the failed cases of one result into kinds, by the hints of the first of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opconform._spec import Answer, Case, Result, Verdict
from opconform._spec.results import OVER_LIMIT

from .failures import Investigation
from .hints import Failed, Hint

MOST_KINDS = 5  # Each costs a shrinking.
MOST_OVER_LIMIT = 2
UNSORTED = f"more cases fail in other ways: only {MOST_KINDS} kinds are looked into"
GAVE_UP = "the rest were not run, since cases keep running out of time or memory"


@dataclass
class Kinds:
    """Adds failed cases to a result."""

    investigation: Investigation
    result: Result
    # For each case that was looked into: its symptom, its hints, and which failure stands for it.
    _known: list[tuple[str, list[Hint], int]] = field(default_factory=list)
    _over_limit: int = 0

    @property
    def is_done(self) -> bool:
        """Whether to run no more cases."""
        settings = self.investigation.settings
        may_go_on = (settings.keep_going or settings.records_cases) and not self.has_given_up
        return bool(self.result.failure) and not may_go_on

    @property
    def has_given_up(self) -> bool:
        return self._over_limit >= MOST_OVER_LIMIT

    def add(self, case: Case, verdict: Verdict, remarks: Sequence[str] = ()) -> None:
        result, failed = self.result, Failed(case, verdict)
        result.symptoms.add(verdict.symptom)
        self._over_limit += verdict.symptom == OVER_LIMIT
        result.notes += [GAVE_UP] * (self._over_limit == MOST_OVER_LIMIT)
        if (position := self._position(failed)) is not None:
            self.investigation.recover(verdict)
            return self._count(position)
        if len(self._known) == MOST_KINDS:
            result.add(Answer.FAILED).notes[:] = dict.fromkeys([*result.notes, UNSORTED])
            return None
        failure, hints = self.investigation.failure(
            case, verdict, remarks, lambda other: self._position(other) is None
        )
        kinds = [(x.verdict.symptom, x.hints) for x in result.failures]
        kind = failure.verdict.symptom, failure.hints
        self._known.append((verdict.symptom, hints, [*kinds, kind].index(kind)))
        if kind in kinds:
            return self._count(kinds.index(kind))
        result.fail(failure)
        return None

    def _position(self, failed: Failed) -> int | None:
        """Of the failure that stands for this one. Only `keep_going` tells kinds by their hints."""
        for symptom, hints, position in self._known:
            fits = not self.investigation.settings.keep_going or all(x.fits(failed) for x in hints)
            if symptom == failed.verdict.symptom and fits:
                return position
        return None

    def _count(self, position: int) -> None:
        failures = self.result.add(Answer.FAILED).failures
        failures[position] = replace(failures[position], cases=failures[position].cases + 1)
        self.result.failure, *self.result.other_failures = failures
