"""report.json and report.html."""

import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path
from typing import Any

from opconform._files import write_atomically
from opconform._process import query_gpus
from opconform._spec import UsageError, require_known
from opconform._spec.results import STATUSES, Outcome

FORMAT = 1
_ORDER = itemgetter("op", "backend", "dtype", "check")


def write_report(
    folder: Path, outcome: Outcome, run: Mapping[str, Any], broken_plugins: Mapping[str, str]
) -> None:
    from .page import render

    versions = {name: version(name) for name in ("opconform", "numpy", "hypothesis")}
    for record in outcome.records:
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
        "problems": list(outcome.problems),
        "broken_plugins": dict(broken_plugins),
        "results": sorted(outcome.records, key=_ORDER),
    }
    write_atomically(folder / "report.json", json.dumps(report, indent=1).encode())
    page = render(report, sorted(outcome.failing, key=_ORDER))
    write_atomically(folder / "report.html", page.encode(errors="replace"))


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
