"""The report, the JUnit file and the exit code of a command that is no pytest run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opconform._report.folder import set_junit_aside, set_report_aside
from opconform._run.settings import SURROUNDINGS, Surroundings

if TYPE_CHECKING:
    from opconform._spec import Result


class Outputs:
    """It is made first of all, so that a run which is cut short leaves no old pass."""

    def __init__(self, report: Path | None, junit: Path | None, baseline: Path | None) -> None:
        self._report, self._junit, self._baseline = report, junit, baseline
        if report:
            set_report_aside(report)
            SURROUNDINGS.set(Surroundings(failure_folder=report / "failures"))
        if junit:
            set_junit_aside(junit)
        from opconform._run.baseline import Baseline

        self._earlier = Baseline.read(baseline) if baseline else None

    def finish(self, results: Sequence["Result"], run: Mapping[str, Any], **rules: Any) -> int:
        """`rules` are keywords of `decide`."""
        from opconform._report.json_report import write_report
        from opconform._report.junit import write_junit
        from opconform._spec import Record, decide

        records: list[Record] = [result.record() for result in results]
        records = list(map(self._earlier.compared, records)) if self._earlier else records
        for x in (x for x in records if x.get("change")):
            print(f"against the baseline, {x['op']} on {x['backend']} is {x['change']['kind']}")
        outcome = decide(records, must_compare=True, **rules)
        if self._report:
            run = {**run, "shard": [1, 1], "required": [], "baseline": str(self._baseline or "")}
            write_report(self._report, outcome, run, rules.get("broken_plugins", {}))
        if self._junit:
            write_junit(self._junit, outcome)
        return outcome.exit_code
