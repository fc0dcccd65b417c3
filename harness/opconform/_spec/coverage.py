"""What a result rests on: how each planned case ended, and what the compared ones held."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from .case import Case

MOST_LISTED = 8  # Of an attribute's values.


class Answer(StrEnum):
    """How one planned case ended. The values are the keys of `counts` in report.json."""

    FAILED = "failed"
    UNDECIDED = "inconclusive"  # It ran, but right could not be told from wrong.
    KNOWN_FAILURE = "known_failure"
    PASSED = "passed"
    BUILT = "built"
    LEFT_OUT = "unsupported"  # By the word of the user, a table or an adapter.
    UNAVAILABLE = "unavailable"
    DECLINED = "declined"  # The kernel refused it, and every case that was drawn in its place.
    UNFINISHED = "unfinished"  # The run ended first.


COMPARED = (Answer.FAILED, Answer.UNDECIDED, Answer.KNOWN_FAILURE, Answer.PASSED)


class Call(NamedTuple):
    """A case without its data."""

    shapes: Mapping[str, tuple[int, ...]]
    attrs: Mapping[str, Any]


@dataclass
class Coverage:
    """The account of one result's plan, from which its status follows.

    Attributes:
        counts: The planned cases, by their Answer.
        reasons: By Answer, why. One with no case and no reason may still have its key here.
        refused: The cases that the kernel refused, replaced or not, by what it refused in them.
        judged: The outputs and gradients that were compared.
        unjudged: Those that the user's description leaves out, each with the reason.
        gaps: What was due and could not be judged, each with the way to settle it.
        remedy: The argument that would leave out what the kernel refused.
        arithmetic: For 16-bit data with none named, the finest that all cases met.
        unreached: Lines of the kernel's Python code that no case has reached so far.
    """

    counts: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, list[str]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list, repr=False)
    refused: Counter[str] = field(default_factory=Counter)
    judged: dict[str, None] = field(default_factory=dict)
    unjudged: dict[str, str] = field(default_factory=dict)
    gaps: dict[str, None] = field(default_factory=dict)
    remedy: str = ""
    arithmetic: str | None = None
    unreached: list[str] = field(default_factory=list)

    @property
    def planned(self) -> int:
        return self.counts.total()

    @property
    def compared(self) -> int:
        return sum(self.counts[answer] for answer in COMPARED)

    def note(self, case: Case) -> None:
        """Widens the ranges by a case that was compared."""
        self.calls.append(Call({name: x.shape for name, x in case.inputs.items()}, case.attrs))

    @property
    def extents(self) -> dict[str, list[list[list[int]]]]:
        """By input, for each rank that it had, the least and greatest extent of each axis."""
        found: dict[str, dict[int, list[tuple[int, ...]]]] = {}
        for call in self.calls:
            for name, shape in call.shapes.items():
                found.setdefault(name, {}).setdefault(len(shape), []).append(shape)
        return {
            name: [[[min(x), max(x)] for x in zip(*by_rank[rank])] for rank in sorted(by_rank)]
            for name, by_rank in found.items()
        }

    @property
    def attributes(self) -> dict[str, str]:
        """The values that each had, in words."""
        names = self.calls[0].attrs if self.calls else ()
        return {name: _in_words([call.attrs[name] for call in self.calls]) for name in names}

    def shortfalls(self) -> Iterator[str]:
        """All in which it is less than its whole plan. It is empty for a result that never ran."""
        counts, total = self.counts, self.planned
        for what, count in self.refused.items():
            yield f"the kernel refused {what}, in {count} case{'s' * (count > 1)}"
        if self.refused:
            replaced = self.refused.total() - counts[Answer.DECLINED]
            yield f"others were drawn in place of {replaced} of the {self.refused.total()}"
        if count := counts[Answer.UNDECIDED]:
            yield f"{count} of {total} cases could not tell right from wrong"
        if self.compared and (count := counts[Answer.LEFT_OUT]):
            reasons = "; ".join(self.reasons[Answer.LEFT_OUT])
            yield f"{count} of {total} cases were left out: {reasons}"
        for name, reason in self.unjudged.items():
            yield f"{name} was not judged: {reason}"

    def record(self) -> dict[str, Any]:
        """As report.json holds it."""
        return {
            "planned": self.planned,
            "compared": self.compared,
            "extents": self.extents,
            "attributes": self.attributes,
            "refused": dict(self.refused),
            "judged": list(self.judged),
            "unjudged": self.unjudged,
            "gaps": list(self.gaps),
            "arithmetic": self.arithmetic,
            "unreached": self.unreached,
            "shortfalls": list(self.shortfalls()),
        }


def range_lines(coverage: Mapping[str, Any]) -> Iterator[str]:
    """The ranges of a recorded Coverage, in words."""

    def axis(least: int, most: int) -> str:
        return str(least) if least == most else f"{least} to {most}"

    for name, ranks in coverage["extents"].items():
        shapes = (", ".join(axis(*ends) for ends in axes) for axes in ranks)
        yield f"{name}: " + " and ".join(f"[{shape}]" for shape in shapes)
    yield from (f"{name}: {values}" for name, values in coverage["attributes"].items())


def _in_words(values: list[Any]) -> str:
    distinct = list(dict.fromkeys(map(repr, values)))
    if len(distinct) <= MOST_LISTED:
        return ", ".join(distinct)
    if all(isinstance(value, int | float) for value in values):
        return f"{min(values):g} to {max(values):g}"
    return f"{', '.join(distinct[:3])} and {len(distinct) - 3} more"
