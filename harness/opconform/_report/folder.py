"""Making room for a run's report. It imports nothing slow, so that it can come first."""

import json
import re
from pathlib import Path

JOURNAL = "unfinished.jsonl"
FILES = ("report.json", "report.html", JOURNAL)


def previous(path: Path) -> Path:
    """Where an earlier run's file is kept until a later run has results of its own."""
    return path.with_name(f"{path.name}.previous")


def set_report_aside(folder: Path) -> None:
    """Or a run that is cut short would leave an old pass. Saved failures stay."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "failures").is_file():
        raise FileExistsError(f"{folder / 'failures'} must be a folder")
    is_worth_keeping = _has_results(folder)
    for path in (folder / name for name in FILES):
        if is_worth_keeping and path.exists():
            path.replace(previous(path))
        path.unlink(missing_ok=True)


def drop_previous(folder: Path) -> None:
    for name in FILES:
        previous(folder / name).unlink(missing_ok=True)


def set_junit_aside(path: Path) -> None:
    """One whose only entry is the error of a run that had no test is not worth keeping."""
    if path.is_file() and re.search(rb'<testcase (?!classname="pytest")', path.read_bytes()):
        path.replace(previous(path))
    path.unlink(missing_ok=True)


def _has_results(folder: Path) -> bool:
    """What cannot be read is kept too."""
    if (folder / JOURNAL).exists():
        return (folder / JOURNAL).read_bytes().count(b"\n") > 1
    try:
        results = json.loads((folder / "report.json").read_bytes())["results"]
        return any(x["cases"] for x in results) or not previous(folder / "report.json").exists()
    except (OSError, ValueError, LookupError, TypeError):
        return True
