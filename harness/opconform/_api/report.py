"""What check and check_model return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opconform._run.outcome import decide
from opconform._spec import Failure, Outcome, Result


@dataclass(frozen=True, repr=False)
class Report:
    """The results of one call of `check` or `check_model`. It is true if `ok` is."""

    results: Sequence[Result]
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Something was compared, and all of it held."""
        return self._outcome.ok

    @property
    def _outcome(self) -> Outcome:
        outcome = decide([result.record() for result in self.results])
        if outcome.ok and not self.cases:
            return replace(outcome, problems=["nothing was compared: the backends only built"])
        return outcome

    @property
    def cases(self) -> int:
        """How many cases were compared."""
        return sum(result.cases for result in self.results)

    @property
    def failures(self) -> list[Failure]:
        """The failed case of each result that has one; with `keep_going`, one of each kind."""
        return [failure for result in self.results for failure in result.failures]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [
            f"{r.op} {r.check} {r.backend} {r.dtype}: {r.status}, {r.cases} cases"
            + (f": {r.message}" if r.message else "")
            for r in self.results
        ]
        return "\n".join([*lines, *self._outcome.problems, *self.notes])
