"""An earlier report, whose failures are known and do not fail a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from opconform._files import read_case
from opconform._report.changes import (
    absences,
    change_of,
    failing_since,
    failures_of,
    key_of,
    with_change,
)
from opconform._report.folder import previous
from opconform._report.json_report import read_report
from opconform._spec import Case, Operator, Record, UsageError

NOT_RUN_AGAIN = "it passes, but its saved failure could not be run again"


class Earlier(NamedTuple):
    """What a baseline has recorded of one result that failed, so that it can be run again."""

    saved: Sequence[Case]
    unread: Sequence[str]  # Why other saved failures cannot be read.
    identities: Mapping[str, object]  # As `Result.cases_run`. The seed and profile give the cases.
    seed: int
    profile: str


@dataclass(frozen=True)
class Baseline:
    """An earlier report, which excuses the failures that it has recorded.

    `folder` has the saved failures.
    """

    folder: str
    report: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = path if path.is_dir() else path.parent
        file = path / "report.json" if path.is_dir() else path
        # A command that has set the report aside may have run nothing after that.
        kept = previous(file)
        return cls(
            str(folder.absolute() / "failures"), read_report(kept if kept.exists() else path)
        )

    @cached_property
    def _records(self) -> dict[tuple[str, ...], Record]:
        return {key_of(record): record for record in self.report["results"]}

    def earlier(self, op: Operator, key: tuple[str, ...]) -> Earlier:
        record, run = self._records.get(key, {"failure": None}), self.report["environment"]
        cases, problems = [], []
        for failure in failures_of(record):
            try:
                path = Path(self.folder, Path(failure["file"]).name)
                cases.append(read_case(path, lambda name: op)[0])
            except UsageError as error:
                problems.append(str(error))
        return Earlier(cases, problems, record.get("cases_run", {}), run["seed"], run["profile"])

    def compared(self, record: Record, unread: Sequence[str] = ()) -> Record:
        """The record, with how it has changed."""
        change = change_of(self._records.get(key_of(record)), record)
        if change and change.kind == "fixed" and unread:
            change = change._replace(detail=f"{NOT_RUN_AGAIN}: {unread[0]}")
        if change and change.kind in ("old", "spread"):
            since = failing_since(self._records[key_of(record)], self.report["environment"])
            record = {**record, "failing_since": since}
        return with_change(record, change)

    def missing(self, records: Sequence[Record], is_due: Callable[[Record], bool]) -> list[str]:
        """Problems of a run that lacks results which were due."""
        due = list(filter(is_due, self.report["results"]))
        return [f"compared in the baseline: {change}" for change in absences(due, records)]
