"""A limit on the experiments that are made with a failure, by counted work and not by a clock."""

from opconform._spec import Case, Operator, Verdict
from opconform._spec.requests import Export, Opcheck
from opconform._spec.results import CRASH, OVER_LIMIT

# What each of these is worth in calls on a small case.
ELEMENTS_PER_CALL, INTERPRETED_ELEMENTS_PER_CALL = 2**13, 2**7
COSTLY = 4  # A case that is worth more calls than this.
CALLS_PER_CRASH = 2  # For the new worker.
CALLS_PER_COMPILATION = 10


class Spent(BaseException):
    """The budget is used up. Hypothesis must not take this for the outcome of a test."""


class Budget:
    """So many calls of a kernel on small cases, and fewer on large ones."""

    def __init__(self, calls: float, op: Operator) -> None:
        self._left, self._shapes = calls, set[object]()
        cost = op.guesses and op.guesses.cost
        self._compilations = cost.compilations if cost else 0
        is_interpreted = cost and cost.interpreted_steps
        self._elements = INTERPRETED_ELEMENTS_PER_CALL if is_interpreted else ELEMENTS_PER_CALL

    def is_costly(self, case: Case) -> bool:
        return case.size > COSTLY * self._elements

    def spend(self, case: Case) -> None:
        """Raises Spent if nothing is left."""
        if self._left <= 0:
            raise Spent
        shapes = tuple(x.shape for x in case.inputs.values())
        compilations = self._compilations * (shapes not in self._shapes)
        compilations += bool(Export.of(case) or Opcheck.of(case))
        self._shapes.add(shapes)
        self._left -= 1 + case.size / self._elements + CALLS_PER_COMPILATION * compilations

    def note(self, verdict: Verdict | None) -> None:
        """One hang ends the experiments, since each costs the whole limit."""
        if verdict and verdict.symptom == CRASH:
            self._left -= CALLS_PER_CRASH
        if verdict and verdict.symptom == OVER_LIMIT:
            self._left = 0
