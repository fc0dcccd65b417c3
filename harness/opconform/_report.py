"""report.json and report.html."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ._casefile import write_atomically
from ._errors import UsageError, require_known
from ._gpus import query_gpus
from ._results import STATUSES, Record

FORMAT = 1


def write_report(
    folder: Path,
    records: Sequence[Record],
    run: Mapping[str, Any],
    problems: Sequence[str],
    broken_plugins: Mapping[str, str],
) -> None:
    from ._html import render

    versions = {name: version(name) for name in ("opconform", "numpy", "hypothesis")}
    for record in records:
        versions |= record["versions"]
    report = {
        "format": FORMAT,
        "environment": {
            "python": platform.python_version(),
            "platform": platform.platform(),
            "device": ", ".join([platform.machine(), *query_gpus("name")]),
            **run,
            "versions": dict(sorted(versions.items())),
        },
        "problems": list(problems),
        "broken_plugins": dict(broken_plugins),
        "results": sorted(records, key=lambda r: (r["op"], r["backend"], r["dtype"], r["check"])),
    }
    write_atomically(folder / "report.json", json.dumps(report, indent=1).encode())
    write_atomically(folder / "report.html", render(report).encode(errors="replace"))


def remove_report(folder: Path) -> None:
    for name in ("report.json", "report.html"):
        (folder / name).unlink(missing_ok=True)


def read_report(folder: Path) -> dict[str, Any]:
    path = folder / "report.json"
    try:
        report: dict[str, Any] = json.loads(path.read_bytes())
        if report["format"] > FORMAT:
            raise UsageError(f"it has format {report['format']}, newer than {FORMAT}")
        for record in report["results"]:
            require_known("status", record["status"], STATUSES)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path}: cannot be read as a report: {error}") from error
    return report
