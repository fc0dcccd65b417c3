"""Failing results, grouped so that one fault is shown once for all its dtypes and checks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opconform._spec.outcome import Record, change_kind

from .changes import key_of, problem_of, symptoms_of


def faults(failing: Iterable[Record]) -> list[list[Record]]:
    """New ones come first. Within each, so does the result that says most."""
    grouped = defaultdict(list)
    for record in sorted(failing, key=lambda x: (-len(_hints(x)), *key_of(x))):
        is_old = change_kind(record) == "old"
        grouped[is_old, record["op"], record["backend"], symptom_words(record)].append(record)
    return [grouped[key] for key in sorted(grouped)]


def symptom_words(record: Record) -> str:
    return ", ".join(sorted(symptoms_of(record))) or record["status"]


def fault_lines(failing: Sequence[Record]) -> Iterator[str]:
    for first, *others in faults(failing):
        count = f"{1 + len(others)} result{'s' * bool(others)}"
        age = "old: " * (change_kind(first) == "old")
        yield f"  {age}{first['op']} on {first['backend']}, {symptom_words(first)}, in {count}"
        yield from (f"    hint: {hint}" for hint in _hints(first))
        yield from (f"    {x['check']} in {x['dtype']}: {problem_of(x)}" for x in (first, *others))


def _hints(record: Record) -> list[str]:
    return record["failure"]["hints"] if record["failure"] else []
