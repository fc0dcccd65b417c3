"""What the engine asks of an operator's reference, wherever that runs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opconform._spec import Case, InvalidInput, Operator, Precision, Results, Verdict

from .compare import MOST_RUNS

T = TypeVar("T")


class Outline(NamedTuple):
    """What choosing cases needs to know of one output of the reference."""

    shape: tuple[int, ...]
    is_finite: bool
    is_zero: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Judge:
    """The interface to an Oracle, which may be in another process.

    Everything that runs the reference goes through `ask`.
    """

    op: Operator

    def ask(self, function: Callable[..., T], case: Case, *rest: Any) -> T:
        """Gives `function(oracle, case, *rest)`. All of these must be picklable."""
        raise NotImplementedError

    def apply(self, function: Callable[..., T], case: Case) -> T:
        """Gives `function(operator, case)`."""
        return self.ask(_apply, case, function)

    def outlines(self, case: Case) -> list[Outline]:
        """Raises InvalidInput for a forbidden case."""
        return self.ask(outlines_of, case)

    def expect(self, case: Case) -> None:
        """`outlines` is about to be asked for this case, and nothing else before that."""

    def is_valid(self, case: Case) -> bool:
        try:
            self.outlines(case)
        except InvalidInput:
            return False
        return True

    def verdict(
        self,
        case: Case,
        got: Results,
        precision: Precision,
        most_runs: int = MOST_RUNS,
        differences: int = 0,
    ) -> Verdict:
        return self.ask(_verdict, case, got, precision, most_runs, differences)


def _apply(oracle: Any, case: Case, function: Callable[..., T]) -> T:
    return function(oracle.op, case)


def outlines_of(oracle: Any, case: Case) -> list[Outline]:
    outputs = oracle.outputs(case)
    return [Outline(x.shape, bool(np.isfinite(x).all()), not x.any()) for x in outputs]


def _verdict(
    oracle: Any, case: Case, got: Results, precision: Precision, most_runs: int, differences: int
) -> Verdict:
    return oracle.judge(case, got, precision, most_runs=most_runs, differences=differences)
