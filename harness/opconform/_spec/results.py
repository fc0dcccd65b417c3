"""Results: the one record that feeds the terminal, JUnit, JSON and HTML."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .case import Case
from .coverage import Answer, Coverage
from .dtypes import Array
from .heat_map import heat_map
from .outcome import doubts, status_of

WRONG_VALUES, WRONG_GRADIENTS, CRASH = "wrong values", "wrong gradients", "a crash"
OVER_LIMIT = "too long or large a call"

Results = Mapping[str, Array]


@dataclass(frozen=True)
class Verdict:
    """The judgement on one case. `problem` says what is wrong, and is None if nothing is."""

    problem: str | None = None
    worst_share: float = 0.0  # The largest error as a share of its bound.
    elements: int = 0
    undecided: int = 0
    discriminating: bool = True  # Whether a wrong result could have been told from a right one.
    wrong_tensor: str | None = None
    shares: Array | None = field(default=None, repr=False)  # Of the wrong tensor.
    bounds: Array | None = field(default=None, repr=False)
    expected: Array | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()  # What the user should know of how it was reached.
    symptom: str = WRONG_VALUES  # The kind of problem, in words that follow "it gives".
    got: Array | None = field(default=None, repr=False)
    # The reference's steps for which the bound is only an estimate.
    estimated: tuple[str, ...] = ()
    judged: tuple[str, ...] = ()  # The outputs and gradients that it is about.
    unjudged: Mapping[str, str] = field(default_factory=dict)  # These three are as in Coverage.
    gaps: tuple[str, ...] = ()
    arithmetic: str | None = None
    # What the kernel gave for each call of a case that failed.
    answers: Sequence[Results] = field(default=(), repr=False)

    @property
    def extent(self) -> tuple[float, float]:
        """Of a fault: the share of wrong elements, and the largest error over bound."""
        wrong = 1.0 if self.shares is None else float((self.shares > 1).mean())
        return round(wrong, 4), float(f"{min(self.worst_share, 1e300):.3g}")

    def __and__(self, other: "Verdict") -> "Verdict":
        if self.problem or other.problem:
            return self if self.problem else other
        return Verdict(
            None,
            max(self.worst_share, other.worst_share),
            self.elements + other.elements,
            self.undecided + other.undecided,
            self.discriminating and other.discriminating,
            notes=self.notes + other.notes,
        )


@dataclass(frozen=True)
class Failure:
    """A case that failed, with a message that says how, and the files that reproduce it."""

    check: str
    case: Case
    message: str
    path: Path  # Where the case is saved.
    intermittent: bool
    verdict: Verdict = field(repr=False)
    files: Mapping[str, bytes] = field(repr=False)  # To write, by path from the failure folder.
    node: str | None = None  # In a model, the name of the first one that is wrong.
    node_shares: Mapping[str, float] = field(default_factory=dict, repr=False)
    hints: list[str] = field(default_factory=list)  # What experiments have shown of the fault.
    cases: int = 1  # With `keep_going`, how many failed cases agree with its hints.

    def record(self) -> dict[str, Any]:
        tensor, shares = self.verdict.wrong_tensor, self.verdict.shares
        return {
            "problem": self.verdict.problem,
            "case": str(self.case),
            "file": self.path.name,
            "files": sorted(self.files),
            "symptom": self.verdict.symptom,
            "hints": self.hints,
            "cases": self.cases,
            "message": self.message,
            "intermittent": self.intermittent,
            "heat_map": heat_map(tensor, shares) if tensor and shares is not None else None,
            "node": self.node,
            "node_shares": {name: min(x, 1e300) for name, x in self.node_shares.items()},
        }


@dataclass
class Result:
    """What one check found for one operator, on one backend, in one dtype."""

    op: str
    backend: str
    dtype: str
    check: str
    coverage: Coverage = field(default_factory=Coverage)
    corners: Counter[str] = field(default_factory=Counter)
    worst_share: float = 0.0
    elements: int = 0
    undecided: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: Failure | None = None
    # By a known failure's reason, the cases that met its condition, and those of them that failed.
    covered: Counter[str] = field(default_factory=Counter)
    excused: Counter[str] = field(default_factory=Counter)
    # Those of another kind than `failure`, from `keep_going` or from a baseline's saved cases.
    other_failures: list[Failure] = field(default_factory=list)
    symptoms: set[str] = field(default_factory=set)  # Of every case that failed.
    # By `Case.identity`, for a later run to be held against: None for a case that passed, and for
    # one that failed, the share of its elements that were wrong and its largest error over bound.
    cases_run: dict[str, tuple[float, float] | None] = field(default_factory=dict, repr=False)

    @property
    def counts(self) -> Counter[str]:
        """Of its planned cases, by how each ended."""
        return self.coverage.counts

    @property
    def reasons(self) -> dict[str, list[str]]:
        return self.coverage.reasons

    def add(self, answer: str, reason: str | None = None, cases: int = 1) -> Self:
        """Counts cases under an Answer, and notes the reason for it."""
        self.counts[key := Answer(answer).value] += cases
        reasons = self.reasons.setdefault(key, [])
        if reason and reason not in reasons:
            reasons.append(reason)
        return self

    def fail(self, failure: Failure) -> Self:
        """Counts one failed case."""
        if self.failure:
            self.other_failures.append(failure)
        else:
            self.failure = failure
        self.symptoms.add(failure.verdict.symptom)
        return self.add(Answer.FAILED, failure.message)

    @property
    def failures(self) -> list[Failure]:
        """One for each kind of failed case."""
        return [self.failure, *self.other_failures] if self.failure else []

    @property
    def cases(self) -> int:
        """How many were compared."""
        return self.coverage.compared

    @property
    def status(self) -> str:
        return status_of(self.coverage)

    @property
    def message(self) -> str:
        if self.status == "inconclusive":
            return "; ".join(doubts(self.coverage))
        if self.counts["failed"] > 1 and self.failures:
            share = f"{self.counts['failed']} of {self.cases} cases fail"
            kinds = [f"{x.cases} like this: {x.message}" for x in self.failures]
            heading = f"{share} ({self.counts['failed'] / self.cases:.0%})"
            return "\n\n".join([heading, *kinds, *self.notes])
        return "; ".join([*self.reasons[self.status], *self.notes])

    def record(self) -> dict[str, Any]:
        """The result as report.json holds it."""
        return {
            "op": self.op,
            "backend": self.backend,
            "dtype": self.dtype,
            "check": self.check,
            "status": self.status,
            "cases": self.cases,
            "message": self.message,
            "counts": {x.value: self.counts[x] for x in Answer if self.counts[x]},
            "reasons": {status: reasons for status, reasons in self.reasons.items() if reasons},
            "coverage": self.coverage.record(),
            "known_failures": {
                reason: {"covered": count, "excused": self.excused[reason]}
                for reason, count in self.covered.items()
            },
            "corners": dict(sorted(self.corners.items())),
            "worst_share": self.worst_share,
            "undecided_share": self.undecided / max(self.elements, 1),
            "versions": self.versions,
            "failure": self.failure and self.failure.record(),
            "other_failures": [failure.record() for failure in self.other_failures],
            "symptoms": sorted(self.symptoms),
            "cases_run": {k: x and list(x) for k, x in self.cases_run.items() if self.failure},
        }
