"""The only rules for a result's status, and for whether a run fails."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .coverage import Answer, Coverage

# A result takes the first that applies.
STATUSES = (
    "failed",
    "inconclusive",
    "known_failure",
    "passed",
    "built",
    "unsupported",
    "unavailable",
)
COMPARED = STATUSES[:4]
FAILING = STATUSES[:2]
BAD_USAGE = 2

Record = Mapping[str, Any]  # A result as it stands in report.json.


def status_of(coverage: Coverage) -> str:
    applying = set(coverage.reasons) - {Answer.UNDECIDED}
    if any(doubts(coverage)):
        applying.add("inconclusive")
    return next(status for status in STATUSES if status in applying)


def doubts(coverage: Coverage) -> Iterator[str]:
    """Why a result in which nothing failed is no pass."""
    counts = coverage.counts
    yield from coverage.gaps
    yield from coverage.reasons.get(Answer.UNFINISHED, ())
    passed, declined = counts[Answer.PASSED], counts[Answer.DECLINED]
    due = passed + declined + counts[Answer.UNDECIDED]
    if 2 * passed < due and declined > counts[Answer.UNDECIDED]:
        way = f" If it is meant to, add {coverage.remedy}" * bool(coverage.remedy)
        yield f"the kernel refused {declined} of {due} cases, and those drawn in their place.{way}"
    elif 2 * passed < due:
        yield f"only {passed} of {due} cases could have told right from wrong"


@dataclass(frozen=True)
class Outcome:
    """How a whole run ended."""

    records: Sequence[Record]
    failing: Sequence[Record]
    problems: Sequence[str]  # Why it fails apart from its results.
    is_misused: bool = False

    @property
    def ok(self) -> bool:
        return not (self.failing or self.problems)

    @property
    def exit_code(self) -> int:
        return BAD_USAGE if self.is_misused else int(not self.ok)


def decide(
    records: Sequence[Record],
    required: Collection[str] = (),
    problems: Sequence[str] = (),
    *,
    named: Collection[str] = (),
    named_checks: Collection[str] = (),
    must_compare: bool = False,
    broken_plugins: Mapping[str, str] = {},
    misuses: Sequence[str] = (),
    whole: bool = True,
) -> Outcome:
    """How a run with these results ends. Against a baseline, only what got worse fails it.

    Args:
        required: The backends that must compare something.
        problems: What else has gone wrong, such as a missing shard.
        named: The backends that the user asked for, which must compare or build something.
        named_checks: The checks that the user asked for, which must apply to the kernel.
        must_compare: Whether it fails a run that has only built engines.
        broken_plugins: By module, the error that kept its tests out of the run.
        misuses: Mistakes in the options or the descriptions, and interruptions.
        whole: False for a part of a run, which may rightly compare nothing.
    """

    def fails(record: Record) -> bool:
        status, backend = record["status"], record["backend"]
        return (
            (status in FAILING and change_kind(record) != "old")
            or change_kind(record) == "lost"
            or (status == "unavailable" and backend in (*required, *named))
            or (status == "built" and backend in required)
        )

    found = [
        *misuses,
        *problems,
        *(f"the plugin {name} failed to import: {x}" for name, x in broken_plugins.items()),
        *(_gaps(records, required, named) if whole and not misuses else ()),
        *_inapplicable(records, named_checks),
    ]
    failing = list(filter(fails, records))
    if must_compare and not (found or failing or any(record["cases"] for record in records)):
        found.append("nothing was compared: the backends only built")
    return Outcome(records, failing, list(dict.fromkeys(found)), bool(misuses))


def change_kind(record: Record) -> str | None:
    """How a result differs from its baseline's, in a run that had one."""
    return (record.get("change") or {}).get("kind")


def _inapplicable(records: Sequence[Record], checks: Collection[str]) -> Iterator[str]:
    """An operator may rightly have no gradients and no golden files."""
    for check in (name for name in checks if name not in ("gradients", "golden")):
        own = [record for record in records if record["check"] == check]
        if own and all(record["status"] == "unsupported" for record in own):
            yield f"the check {check} was asked for, and ran nothing: {own[0]['message']}"


def _gaps(
    records: Sequence[Record], required: Collection[str], named: Collection[str]
) -> Iterator[str]:
    def has_run(record: Record) -> bool:
        return bool(record["cases"]) or record["status"] in ("built", *FAILING)

    for backend in dict.fromkeys([*required, *named]):
        own = [record for record in records if record["backend"] == backend]
        reasons = "; ".join(dict.fromkeys(x["message"] for x in own)) or "it was not selected"
        if backend in required and not any(record["cases"] for record in own):
            yield f"the required backend {backend} compared nothing: {reasons}"
        elif not any(map(has_run, own)):
            yield f"the backend {backend} was asked for, and ran nothing: {reasons}"
    # The reference's check of itself counts only in a run of nothing else.
    if not any(map(has_run, [x for x in records if x["backend"] != "reference"] or records)):
        yield "nothing was compared or built"
