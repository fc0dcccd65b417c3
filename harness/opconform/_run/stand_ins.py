"""Drawing other cases in place of those that a kernel refuses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from opconform._spec import Answer, Case, Coverage, NotRun
from opconform._spec.guesses import Arguments, Direction

from .checks import CHECKS
from .failures import Investigation
from .kinds import Kinds
from .subject import Refused

LAYOUTS = Direction("layouts that are not contiguous")
OTHER_CALLS = Direction("some other calls")


@dataclass
class StandIns:
    """Keeps the account of one result's refusals."""

    investigation: Investigation
    kinds: Kinds
    coverage: Coverage
    _labels: dict[str, str] = field(default_factory=dict)
    _declined: list[Direction] = field(default_factory=list)

    def replace(
        self, case: Case, refused: Refused, run: Callable[[Case], Refused | None] | None
    ) -> None:
        """`run` counts a case unless the kernel refuses it. Without it, none is drawn."""
        subject = self.investigation.subject
        if guesses := subject.op.guesses:
            guesses.learn_limits(subject.dtype, subject.backend.name, self._takes)
        found = (guesses.direction(step) for step in (case, *case.history) if guesses)
        direction = next(filter(None, found), LAYOUTS if case.layouts else OTHER_CALLS)
        label = self._labels.setdefault(direction.words, f"{direction.words} ({refused.reason})")
        self.coverage.refused[label] += 1
        if self.kinds.is_done or not run or all(map(run, self._like(case))):
            self.kinds.result.add(Answer.DECLINED)
            self._declined.append(direction)
            self.coverage.remedy = _remedy(self._declined, self.investigation.check.name)

    def _like(self, case: Case) -> Iterator[Case]:
        from opconform._cases.generate import redraw

        found = self.investigation
        subject, guesses = found.subject, found.subject.op.guesses
        for choices in guesses.stand_ins(case) if guesses else ():
            if base := redraw(subject.op, subject.dtype, choices, rest=choices[0]):
                base = replace(base, name=f"in_place_of_{case.name}")
                if subject.claims(other := subject.derive(found.check, found.corpus, base)):
                    yield other

    def _takes(self, arguments: Arguments) -> bool:
        """These calls are judged too, so that no fault is mistaken for a limit."""
        found = replace(self.investigation, check=CHECKS["values"])
        case = replace(found.subject.op.case(found.subject.dtype, **arguments), name="at_a_limit")
        if self.kinds.result.failure:
            return False
        if not found.subject.claims(case):  # The user has said what becomes of it.
            return not found.subject.why_declined(case)
        outcome = found.attempt(case)
        if not isinstance(outcome, NotRun) and outcome.problem and not outcome.estimated:
            self.kinds.add(case, outcome)
        return not isinstance(outcome, NotRun)


def _remedy(declined: list[Direction], check: str) -> str:
    fixed: dict[str, set[Any]] = {}
    for name, axis in (item for direction in declined for item in direction.fixed.items()):
        fixed.setdefault(name, set()).add(axis)
    if 2 * declined.count(LAYOUTS) > len(declined):
        return f"checks=[...] without {check!r}"
    if not fixed:
        return "supports=lambda case: ..., with the kernel's own condition"
    axes = {name: None if None in x else sorted(x - {None}) for name, x in fixed.items()}
    return f"fixed={axes}"
