"""All that opconform takes from Hypothesis's private engine.

The public @given cannot serve. It mixes constants from whatever modules are imported into seeded
draws, so it would give another list of cases under -k, under -n or from a wheel. Nor can it force
one choice, or shrink from a given case.
"""

import contextlib
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Self

from hypothesis import HealthCheck, Phase, settings
from hypothesis.control import BuildContext
from hypothesis.errors import Flaky, StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.escalation import InterestingOrigin

FILTERED = (StopTest, UnsatisfiedAssumption)  # Raised where a draw is to be given up.


class _EvenProvider(HypothesisProvider):
    """Draws bounded integers evenly: a short list of cases cannot spare any for simple ones."""

    def _maybe_draw_constant(self, *args: Any, **kwargs: Any) -> None:
        return None

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **kwargs: Any
    ) -> int:
        assert self._random is not None
        if min_value is None or max_value is None:
            return super().draw_integer(min_value, max_value, **kwargs)
        return self._random.randint(min_value, max_value)


class Choices:
    """The source of one case's random choices, which records them."""

    def __init__(self, data: ConjectureData, is_shrinking: bool = False) -> None:
        self._data, self._is_shrinking = data, is_shrinking
        self.integer, self.flag, self.of_strategy = data.draw_integer, data.draw_boolean, data.draw

    @classmethod
    def following(cls, random: Random, first: Sequence[Any] = ()) -> Self:
        """Repeats the choices in `first`, and makes the rest with `random`."""
        return cls(ConjectureData(random=random, prefix=first, provider=_EvenProvider))

    def until_shrunk(self, value: int) -> int:
        """The value, as a choice that only shrinking lowers, as far as 0."""
        return self.integer(0, value, forced=None if self._is_shrinking else value)

    @property
    def made(self) -> tuple[Any, ...]:
        return self._data.choices

    def in_use_by(self, generator: Callable[..., Any]) -> BuildContext:
        """The context that strategies and `assume` need."""
        return BuildContext(self._data, wrapped_test=generator)


def shrink_choices(made: Sequence[Any], fails: Callable[[Choices], bool]) -> None:
    """Calls `fails` on ever simpler choices, starting from those that made a failing case."""
    origin = InterestingOrigin.from_exception(AssertionError())

    def attempt(data: ConjectureData) -> None:
        if fails(Choices(data, is_shrinking=True)):
            data.mark_interesting(origin)

    only_shrinking = settings(
        database=None,
        deadline=None,
        phases=[Phase.shrink],
        suppress_health_check=list(HealthCheck),
        backend="hypothesis",
    )
    runner = ConjectureRunner(
        attempt, random=Random(0), ignore_limits=True, settings=only_shrinking
    )
    with contextlib.suppress(Flaky):
        start: Any = runner.cached_test_function(made)
        if start.status == Status.INTERESTING:
            runner.shrink(start, lambda data: data.status == Status.INTERESTING)
