"""The terminal summary: operator by backend, then what was not compared and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opconform._spec.outcome import COMPARED, FAILING, STATUSES, Record, change_kind

from .changes import recorded_change, sections
from .faults import fault_lines

REASON_HEADINGS = {
    "known_failure": "Known failures",
    "built": "Built, but not run",
    "unsupported": "Unsupported",
    "unavailable": "Unavailable",
}
SHORTFALLS = {"unsupported": "left out", "inconclusive": "undecided", "declined": "declined"}


def cell_status(records: Iterable[Record]) -> str:
    """A backend that is missing says so, even if it would not take every dtype."""
    statuses = {record["status"] for record in records}
    return min(statuses - {"unsupported"} or statuses, key=STATUSES.index)


def cells(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record["op"], record["backend"]].append(record)
    return dict(sorted(grouped.items()))


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def summary_lines(records: Sequence[Record]) -> Iterator[str]:
    grouped = cells(records)
    operators, backends = sorted({op for op, _ in grouped}), sorted({name for _, name in grouped})
    rows: list[Sequence[str]] = [["cases compared", *backends]]
    rows += [[op, *(_cell(grouped.get((op, name))) for name in backends)] for op in operators]
    if records:  # With few operators, the table is narrower on its side.
        yield from table_lines(rows if len(operators) > 2 else list(zip(*rows)))
    if failing := [record for record in records if record["status"] in FAILING]:
        yield from ("", "Failures, by symptom:", *fault_lines(failing))
    changes = [x for x in map(recorded_change, records) if x and x.kind != "old"]
    for heading, changed in sections(changes):
        yield from ("", f"{heading}, against the baseline:", *(f"  {x}" for x in changed))
    for status, heading in REASON_HEADINGS.items():
        if lines := list(_reason_lines(records, status)):
            yield from ("", f"{heading}:", *lines)
    if lines := list(_shortfall_lines(grouped)):
        yield from ("", "Short of the whole plan:", *lines)
    notes = [r for r in records if r["status"] == "passed" and r["message"]]
    yield from sorted({f"Note: {r['backend']}, {r['op']}: {r['message']}" for r in notes})


def _shortfall_lines(grouped: dict[tuple[str, str], list[Record]]) -> Iterator[str]:
    """One line for each operator and backend with results that pass on a part of their plan."""
    for (op, backend), records in grouped.items():
        passed = [
            x for x in records if x["status"] in ("passed", "known_failure") and x["coverage"]
        ]
        planned = sum(x["coverage"]["planned"] for x in passed)
        parts = [
            f"{count} of {planned} cases {words}"
            for answer, words in SHORTFALLS.items()
            if (count := sum(x["counts"].get(answer, 0) for x in passed))
        ]
        for coverage in (x["coverage"] for x in passed):
            parts += [f"it refused {what}" for what in coverage["refused"]]
            parts += [f"{name} was not judged: {x}" for name, x in coverage["unjudged"].items()]
        if parts:
            yield f"  {backend}, {op}: {'; '.join(dict.fromkeys(parts))}"


def _cell(records: Sequence[Record] | None) -> str:
    if not records:
        return ""
    status, cases = cell_status(records), sum(record["cases"] for record in records)
    if status in FAILING:
        count = sum(record["status"] in FAILING for record in records)
        label = "old failure" if is_all_old(records) else status.upper()
        return f"{label} {count} of {len(records)} results, {cases} cases"
    return f"{status} {cases}" if status in COMPARED else status


def is_all_old(records: Iterable[Record]) -> bool:
    return {change_kind(record) for record in records if record["status"] in FAILING} == {"old"}


def _reason_lines(records: Sequence[Record], status: str) -> Iterator[str]:
    """One line for each backend and reason, with the operators and dtypes that it covers."""
    affected: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        for reason in record["reasons"].get(status, ()):
            affected[record["backend"], reason].append(record)
    all_operators = {record["op"] for record in records}
    for (backend, reason), hit in sorted(affected.items()):
        operators = {record["op"] for record in hit}
        dtypes = {record["dtype"] for record in hit}
        scope = [] if operators == all_operators else sorted(operators)
        if dtypes != {r["dtype"] for r in records if r["op"] in operators}:
            scope += sorted(dtypes)
        own = [r for r in records if r["backend"] == backend and r["op"] in operators]
        line = f"  {backend}: {reason}" + (f" [{', '.join(scope)}]" if scope else "")
        yield line + _reach(own, reason)


def _reach(records: Sequence[Record], reason: str) -> str:
    """How much a known failure may excuse, and did. Nothing for any other reason."""
    found = [r["known_failures"][reason] for r in records if reason in r["known_failures"]]
    covered, excused = (sum(counts[key] for counts in found) for key in ("covered", "excused"))
    total = sum(record["cases"] for record in records)
    return f" (covers {covered} of {total} cases, and {excused} failed)" if found else ""
