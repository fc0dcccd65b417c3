"""report.json and report.html."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ._casefile import write_atomically
from ._results import Record

FORMAT = 1


def write_report(
    folder: Path, records: Sequence[Record], run: Mapping[str, Any], problems: Sequence[str]
) -> None:
    from ._html import render

    versions = {name: version(name) for name in ("opconform", "numpy", "hypothesis")}
    for record in records:
        versions |= record["versions"]
    report = {
        "format": FORMAT,
        "environment": {
            **run,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "versions": dict(sorted(versions.items())),
        },
        "problems": list(problems),
        "results": sorted(records, key=lambda r: (r["op"], r["backend"], r["dtype"], r["check"])),
    }
    write_atomically(folder / "report.json", json.dumps(report, indent=1).encode())
    write_atomically(folder / "report.html", render(report).encode(errors="replace"))
