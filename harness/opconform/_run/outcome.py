"""The one rule for whether a run fails."""

from collections.abc import Collection, Iterator, Sequence

from opconform._report.changes import kind_of
from opconform._spec.results import FAILING, Outcome, Record


def decide(
    records: Sequence[Record],
    required: Collection[str] = (),
    problems: Sequence[str] = (),
    *,
    whole: bool = True,
) -> Outcome:
    """How a run with these results ends. Against a baseline, only what got worse fails it.

    Args:
        required: The backends that must compare something.
        problems: What else has gone wrong, such as a missing shard.
        whole: False for a part of a run, which may rightly compare nothing.
    """
    failing = [
        record
        for record in records
        if (record["status"] in FAILING and kind_of(record) != "old")
        or kind_of(record) == "lost"
        or (record["backend"] in required and record["status"] in ("built", "unavailable"))
    ]
    return Outcome(records, failing, [*problems, *(_gaps(records, required) if whole else ())])


def _gaps(records: Sequence[Record], required: Collection[str]) -> Iterator[str]:
    for backend in required:
        own = [record for record in records if record["backend"] == backend]
        if not any(record["cases"] for record in own):
            reasons = "; ".join(dict.fromkeys(r["message"] for r in own)) or "it was not selected"
            yield f"the required backend {backend} compared nothing: {reasons}"
    # The reference's check of itself counts only in a run of nothing else.
    tested = [record for record in records if record["backend"] != "reference"] or records
    if not any(record["cases"] or record["status"] in ("built", "failed") for record in tested):
        yield "nothing was compared or built"
