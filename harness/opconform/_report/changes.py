"""What has changed between the results of two runs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from opconform._spec.errors import one_line
from opconform._spec.outcome import FAILING, Record

from .spread import how_it_spread

key_of = itemgetter("op", "backend", "dtype", "check")
HEADINGS = {
    "new": "New failures",
    "other": "Failing in another way",
    "spread": "Failing more widely",
    "lost": "No longer compared",
    "grown": "Passing, with a larger error",
    "fixed": "Fixed",
    "old": "Old failures",
}
WORSE = ("new", "other", "spread", "lost")
# Another seed can double a share by chance.
MARKED_GROWTH, LEAST_GROWN_SHARE = 4, 0.1


class Change(NamedTuple):
    """How one result differs between two runs. `kind` is one of the HEADINGS."""

    kind: str
    key: tuple[str, ...]
    detail: str

    def __str__(self) -> str:
        op, backend, dtype, check = self.key
        return f"{op} on {backend}, {check} in {dtype}: {self.detail}"


def failures_of(record: Record) -> list[Mapping[str, Any]]:
    return [record["failure"], *record["other_failures"]] if record["failure"] else []


def problem_of(record: Record) -> str:
    """In one line. A traceback has its point in the last."""
    text = record["failure"]["problem"] if record["failure"] else record["message"]
    lines = text.strip().splitlines() or [record["status"]]
    if text.startswith("Traceback"):
        return str(lines[-1])
    is_an_error = re.match(r"(in call \d+ of \d+, )?(raised|importing|looking) ", text)
    return one_line(text.partition("\nit printed: ")[0] if is_an_error else lines[0])


def symptoms_of(record: Record) -> set[str]:
    """The ways in which a result fails. Numbers are left out, since they follow the seed."""
    if record["status"] != "failed":
        return {record["status"]} & set(FAILING)
    if not record["failure"]:
        return {re.sub(r"\d+", "N", problem_of(record))}
    return set(record["symptoms"])


def change_of(old: Record | None, new: Record) -> Change | None:
    key, before, now = key_of(new), symptoms_of(old) if old else set(), symptoms_of(new)
    if now - before and before:
        words = f"it gives {', '.join(sorted(now - before))}, and gave {', '.join(sorted(before))}"
        return Change("other", key, f"{words}: {problem_of(new)}")
    nodes = [((x and x["failure"]) or {}).get("node") for x in (old, new)]
    if all(nodes) and nodes[0] != nodes[1]:
        return Change("other", key, f"the wrong node is {nodes[1]}, and was {nodes[0]}")
    if old and now and before and (spread := how_it_spread(old, new)):
        return Change("spread", key, f"{spread}: {problem_of(new)}")
    if old and new["cases"] and _compared_share(new) < _compared_share(old) / 2:
        counts = f"{new['cases']} of its cases are compared, and {old['cases']} were"
        return Change("lost", key, f"only {counts}")
    if now:
        return Change("old" if before else "new", key, problem_of(new))
    if old is None:
        return None
    if (old["cases"] and not new["cases"]) or old["status"] == "built" != new["status"] != "passed":
        return Change("lost", key, f"it is {new['status']}: {problem_of(new)}")
    if before:
        is_pinned = new["status"] == "known_failure"
        return Change("fixed", key, "it is a known failure now" if is_pinned else new["status"])
    least = max(MARKED_GROWTH * old["worst_share"], LEAST_GROWN_SHARE)
    if old["counts"].get("passed") and new["worst_share"] >= least:
        shares = f"{old['worst_share']:.2g} to {new['worst_share']:.2g}"
        return Change("grown", key, f"from {shares} of its bound")
    return None


def _compared_share(record: Record) -> float:
    """A result that stops at its first failure shows nothing of how much the backend takes."""
    counts = {name: count for name, count in record["counts"].items() if name != "unfinished"}
    is_short = record["failure"] and not record["cases_run"]
    return math.nan if is_short else record["cases"] / max(sum(counts.values()), 1)


def absences(old: Sequence[Record], new: Sequence[Record]) -> list[Change]:
    keys = set(map(key_of, new))
    gone = (x for x in old if key_of(x) not in keys and (x["cases"] or x["status"] == "built"))
    return [Change("lost", key_of(record), "it was not run") for record in gone]


def changes_between(old: Sequence[Record], new: Sequence[Record]) -> list[Change]:
    earlier = {key_of(record): record for record in old}
    found = (change_of(earlier.get(key_of(record)), record) for record in new)
    return [*filter(None, found), *absences(old, new)]


def failing_since(old: Record, run: Mapping[str, Any]) -> str:
    """The first run in which a result is known to have failed. `run` is that of `old`."""
    own = ", ".join(filter(None, [run.get("date"), run.get("commit")])) or "an undated run"
    return old.get("failing_since") or own


def with_change(record: Record, change: Change | None) -> Record:
    """A result of a run with a baseline says how it differs from that."""
    return {**record, "change": change and {"kind": change.kind, "detail": change.detail}}


def recorded_change(record: Record) -> Change | None:
    found = record.get("change")
    return Change(found["kind"], key_of(record), found["detail"]) if found else None


def sections(changes: Sequence[Change]) -> Iterator[tuple[str, list[str]]]:
    for kind, heading in HEADINGS.items():
        if lines := [str(change) for change in sorted(changes) if change.kind == kind]:
            yield f"{heading} ({len(lines)})", lines
