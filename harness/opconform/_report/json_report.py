"""report.json and report.html, and the journal that stands in for them until a run ends."""

import contextlib
import functools
import json
import platform
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from opconform._files import write_atomically
from opconform._process import query_gpus
from opconform._spec import UsageError, require_known
from opconform._spec.outcome import STATUSES, Outcome, Record
from opconform._spec.results import Result

from .changes import key_of
from .folder import JOURNAL, drop_previous, set_report_aside
from .upgrade import upgraded

FORMAT = 1
KILLED = "the run is incomplete: it was killed"


def write_report(
    folder: Path, outcome: Outcome, run: Mapping[str, Any], broken_plugins: Mapping[str, str]
) -> None:
    from .page import render

    report = _report(outcome, run, broken_plugins)
    if not (has_run := any(record["cases"] for record in outcome.records)):
        set_report_aside(folder)
    write_atomically(folder / "report.json", json.dumps(report, indent=1).encode())
    page = render(report, sorted(outcome.failing, key=key_of))
    write_atomically(folder / "report.html", page.encode(errors="replace"))
    (folder / JOURNAL).unlink(missing_ok=True)
    if has_run:
        drop_previous(folder)


def start_journal(folder: Path, run: Mapping[str, Any], broken_plugins: Mapping[str, str]) -> None:
    """Its first line is the report of a run that was killed, and each further one a result."""
    report = _report(Outcome([], [], [KILLED]), run, broken_plugins)
    write_atomically(folder / JOURNAL, f"{json.dumps(report)}\n".encode())


def add_to_journal(folder: Path, record: Record) -> None:
    with (folder / JOURNAL).open("a") as file:
        print(json.dumps(record), file=file)


def _report(
    outcome: Outcome, run: Mapping[str, Any], broken_plugins: Mapping[str, str]
) -> dict[str, Any]:
    versions = {name: version(name) for name in ("opconform", "numpy", "hypothesis")}
    for record in outcome.records:
        versions |= record["versions"]
    return {
        "format": FORMAT,
        "environment": {
            "python": platform.python_version(),
            "platform": platform.platform(),
            "device": ", ".join([platform.machine(), *query_gpus("name")]),
            "date": datetime.now(UTC).isoformat(timespec="minutes"),
            "commit": _commit(),
            **run,
            "versions": dict(sorted(versions.items())),
        },
        "problems": list(outcome.problems),
        "broken_plugins": dict(broken_plugins),
        "results": sorted(outcome.records, key=key_of),
    }


@functools.cache
def _commit() -> str:
    """That of the current folder's checkout, if it is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with contextlib.suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""


def has_report(folder: Path) -> bool:
    return (folder / "report.json").exists() or (folder / JOURNAL).exists()


def read_report(given: Path) -> dict[str, Any]:
    """A report, or a folder's. Where the run was killed, what its journal holds."""
    path = given / "report.json" if given.is_dir() else given
    try:
        if path.exists() or not path.with_name(JOURNAL).exists():
            report: dict[str, Any] = json.loads(path.read_bytes())
        else:
            path = path.with_name(JOURNAL)
            report, *records = map(json.loads, path.read_bytes().split(b"\n")[:-1])
            report["results"] = records
        if report["format"] > FORMAT:
            raise UsageError(f"it has format {report['format']}, newer than {FORMAT}")
        _require_keys(report, "environment", "problems", "broken_plugins", "results")
        _require_keys(report["environment"], "profile", "seed", "shard", "required", "device")
        for record in report["results"]:
            _require_keys(record, "failure", "message")
        report = upgraded(report)
        for record in report["results"]:
            _require_keys(record, *Result("", "", "", "").add("passed").record())
            require_known("status", record["status"], STATUSES)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path}: cannot be read as a report: {error}") from error
    return report


def _require_keys(owner: Mapping[str, Any], *keys: str) -> None:
    if missing := sorted(set(keys) - set(owner)):
        raise UsageError(f"it lacks {', '.join(missing)}")
