"""The report as one self-contained page."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from opconform._spec.coverage import range_lines
from opconform._spec.dtypes import DTYPES
from opconform._spec.outcome import STATUSES, Record, change_kind

from .changes import failures_of, problem_of, recorded_change, sections
from .faults import faults, symptom_words
from .summary import cell_status, cells, is_all_old


def render(report: Mapping[str, Any], failing: Sequence[Record]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opconform._report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"status": cell_status, "corners": _corners, "share": _share}
    environment.filters |= {
        "failures": failures_of,
        "symptoms": symptom_words,
        "change": change_kind,
    }
    environment.filters |= {"problem": problem_of, "all_old": is_all_old, "commands": _commands}
    environment.filters |= {"files": _files, "ranges": range_lines, "planned": _planned}
    old = [record for record in report["results"] if change_kind(record) == "old"]
    groups = faults([*failing, *old])
    changes = filter(None, map(recorded_change, report["results"]))
    grouped = cells(report["results"])
    counts = Counter(record["status"] for record in report["results"])
    return environment.get_template("report.html").render(
        report=report,
        cells=grouped,
        failing=failing,
        groups=groups,
        # By cell, the number of its first group.
        faults={(x["op"], x["backend"]): i for i, (x, *_) in reversed(list(enumerate(groups)))},
        changes=list(sections([x for x in changes if x.kind in ("fixed", "grown")])),
        # Users' names never become ids.
        anchors={key: f"cell-{number}" for number, key in enumerate(grouped)},
        operators=sorted({op for op, _ in grouped}),
        backends=sorted({backend for _, backend in grouped}),
        by_dtype=_by_dtype(report["results"]),
        counts={status: counts[status] for status in STATUSES if counts[status]},
        heat=_heat,
        bar=_bar,
        first_index=_first_index,
    )


def _by_dtype(records: Sequence[Record]) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """For each backend, its dtypes, and its results by operator and dtype."""
    found: dict[str, dict[str, dict[str, list[Record]]]] = {}
    for x in sorted(records, key=lambda x: (x["backend"], x["op"])):
        found.setdefault(x["backend"], {}).setdefault(x["op"], {}).setdefault(
            x["dtype"], []
        ).append(x)
    order = [*DTYPES, *sorted({x["dtype"] for x in records} - set(DTYPES))]
    return {
        name: ([x for x in order if any(x in row for row in rows.values())], rows)
        for name, rows in found.items()
    }


def _planned(records: Sequence[Record]) -> int:
    return sum(x["coverage"]["planned"] if x["coverage"] else x["cases"] for x in records)


def _commands(message: str, file: str) -> list[tuple[str, str]]:
    """Each line that replays a failure, and its form for a report that has been moved."""
    found = re.findall(r"^replay: (.*opconform replay .*)", message, re.MULTILINE)
    path = rf"'[^']*{re.escape(file)}'|\S*{re.escape(file)}"
    moved = shlex.quote(f"failures/{file}")
    return [(line, re.sub(path, lambda _: moved, line)) for line in found]


def _files(failure: Mapping[str, Any]) -> list[str]:
    return list(failure["files"] or [failure["file"]])


def _corners(records: Sequence[Record]) -> list[tuple[str, int]]:
    return sorted(sum((Counter(record["corners"]) for record in records), Counter[str]()).items())


def _share(share: float) -> str:
    return "∞" if share >= 1e300 else f"{share:.2g}"


def _heat(share: float) -> int:
    """A colour's number: 0 is exact, 1 within the bound, and 2 to 5 a decade further over each."""
    return math.ceil(share) if share <= 1 else min(1 + math.ceil(math.log10(share)), 5)


def _bar(share: float) -> float:
    """Its height in percent, for the nine decades from 0.001."""
    return round(max(100 * (math.log10(min(max(share, 1e-3), 1e6)) + 3) / 9, 1), 1)


def _first_index(heat_map: Mapping[str, Any], row: int, column: int) -> list[int]:
    """In the tensor, of the first element of a cell."""
    shape, (rows, columns) = heat_map["shape"], heat_map["block"]
    flat = row * rows * math.prod(shape[-1:]) + column * columns
    return [flat // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]
