"""Results: the one record that feeds the terminal, JUnit, JSON and HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._heat_map import heat_map

if TYPE_CHECKING:
    from ._case import Case
    from ._verdict import Verdict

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

Record = Mapping[str, Any]  # A result as it stands in report.json.


@dataclass(frozen=True)
class Failure:
    check: str
    case: Case
    message: str
    path: Path  # Where the case is saved.
    intermittent: bool
    verdict: Verdict = field(repr=False)
    files: Mapping[str, bytes] = field(repr=False)  # To write, by path from the failure folder.

    def record(self) -> dict[str, Any]:
        tensor, shares = self.verdict.wrong_tensor, self.verdict.shares
        return {
            "problem": self.verdict.problem,
            "case": str(self.case),
            "file": self.path.name,
            "intermittent": self.intermittent,
            "heat_map": heat_map(tensor, shares) if tensor and shares is not None else None,
        }


@dataclass
class Result:
    op: str
    backend: str
    dtype: str
    check: str
    counts: Counter[str] = field(default_factory=Counter)  # Of cases, by status.
    reasons: dict[str, list[str]] = field(default_factory=dict)  # By status.
    corners: Counter[str] = field(default_factory=Counter)
    worst_share: float = 0.0
    elements: int = 0
    undecided: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: Failure | None = None

    def add(self, status: str, reason: str | None = None, cases: int = 1) -> Result:
        self.counts[status] += cases
        reasons = self.reasons.setdefault(status, [])
        if reason and reason not in reasons:
            reasons.append(reason)
        return self

    @property
    def cases(self) -> int:
        """How many were compared."""
        return sum(self.counts[status] for status in COMPARED)

    @property
    def status(self) -> str:
        applying = set(self.reasons)
        if self.counts["inconclusive"] <= self.counts["passed"]:
            applying.discard("inconclusive")
        return next(status for status in STATUSES if status in applying)

    @property
    def message(self) -> str:
        if self.status == "inconclusive":
            blind, telling = self.counts["inconclusive"], self.counts["passed"]
            return f"only {telling} of {blind + telling} cases could have told right from wrong"
        return "; ".join([*self.reasons[self.status], *self.notes])

    def record(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "backend": self.backend,
            "dtype": self.dtype,
            "check": self.check,
            "status": self.status,
            "cases": self.cases,
            "message": self.message,
            "counts": {status: self.counts[status] for status in STATUSES if self.counts[status]},
            "reasons": {status: reasons for status, reasons in self.reasons.items() if reasons},
            "corners": dict(sorted(self.corners.items())),
            "worst_share": self.worst_share,
            "undecided_share": self.undecided / max(self.elements, 1),
            "versions": self.versions,
            "failure": self.failure and self.failure.record(),
        }


def fails_run(record: Record, required: Collection[str] = ()) -> bool:
    if record["backend"] in required and record["status"] in ("built", "unavailable"):
        return True
    return record["status"] in FAILING


def run_problems(records: Iterable[Record], required: Collection[str] = ()) -> list[str]:
    """Why a run fails even if none of its results does."""
    records = list(records)
    problems = []
    for backend in required:
        own = [record for record in records if record["backend"] == backend]
        if not any(record["cases"] for record in own):
            reasons = "; ".join(dict.fromkeys(r["message"] for r in own)) or "it was not selected"
            problems.append(f"the required backend {backend} compared nothing: {reasons}")
    if not any(record["cases"] or record["status"] in ("built", "failed") for record in records):
        problems.append("nothing was compared or built")
    return problems
