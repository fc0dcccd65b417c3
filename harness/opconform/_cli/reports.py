"""The commands that read reports: merge and diff."""

from pathlib import Path
from typing import Annotated

import typer

from .options import (
    BaselineFile,
)


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    report: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Write it here.")],
    baseline: BaselineFile = None,
) -> None:
    """Join the reports of a run's shards, or report what a killed run had finished."""
    from opconform._report.summary import summary_lines
    from opconform._run.baseline import Baseline
    from opconform._run.shards import merge_reports

    outcome = merge_reports(folders, report, Baseline.read(baseline) if baseline else None)
    print(*summary_lines(outcome.records), *(f"FAILED: {p}" for p in outcome.problems), sep="\n")
    raise typer.Exit(outcome.exit_code)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", readable=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", readable=False)],
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also append it to this file as Markdown.")
    ] = None,
) -> None:
    """List what has changed between two reports, and fail if something got worse."""
    from opconform._report.diff import Diff
    from opconform._report.json_report import read_report

    found = Diff(read_report(old), read_report(new))
    print(found.text())
    if markdown:
        with markdown.open("a", encoding="utf-8", errors="replace") as file:
            file.write(found.markdown())
    raise typer.Exit(found.outcome.exit_code)
