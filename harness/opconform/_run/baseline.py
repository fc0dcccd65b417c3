"""An earlier report, whose failures are known and do not fail a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from opconform._files import read_case
from opconform._report.changes import absences, change_of, failures_of, key_of, with_change
from opconform._report.json_report import read_report
from opconform._spec import Case, Operator, Record, UsageError

NOT_RUN_AGAIN = "it passes, but its saved failure could not be run again"


@dataclass(frozen=True)
class Baseline:
    """`folder` has the saved failures."""

    folder: str
    report: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = path if path.is_dir() else path.parent
        return cls(str(folder.absolute() / "failures"), read_report(path))

    @cached_property
    def _records(self) -> dict[tuple[str, ...], Record]:
        return {key_of(record): record for record in self.report["results"]}

    def saved_cases(self, op: Operator, key: tuple[str, ...]) -> tuple[list[Case], list[str]]:
        """Those of one result, and why any others cannot be read."""
        cases, problems = [], []
        for failure in failures_of(self._records[key]) if key in self._records else ():
            try:
                path = Path(self.folder, Path(failure["file"]).name)
                cases.append(read_case(path, lambda name: op)[0])
            except UsageError as error:
                problems.append(str(error))
        return cases, problems

    def compared(self, record: Record, unread: Sequence[str] = ()) -> Record:
        """The record, with how it has changed."""
        change = change_of(self._records.get(key_of(record)), record)
        if change and change.kind == "fixed" and unread:
            change = change._replace(detail=f"{NOT_RUN_AGAIN}: {unread[0]}")
        return with_change(record, change)

    def missing(self, records: Sequence[Record], is_due: Callable[[Record], bool]) -> list[str]:
        """Problems of a run that lacks results which were due."""
        due = list(filter(is_due, self.report["results"]))
        return [f"compared in the baseline: {change}" for change in absences(due, records)]
