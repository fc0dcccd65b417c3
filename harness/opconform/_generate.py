"""The list of cases for an operator, and shrinking. Only this module uses Hypothesis's engine.

@given would give another list under -k, under -n or from a wheel, because it mixes constants from
whatever modules are imported into seeded draws. So each case is drawn on its own, without them.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis.control import BuildContext
from hypothesis.errors import Flaky, StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.escalation import InterestingOrigin

from ._case import Case
from ._draw import Draw
from ._dtypes import widen
from ._errors import DescriptionError, describe_error
from ._operator import Operator

PROBES = 8  # Draws made to learn the names of the corners.
TRIES = 300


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


def _build(op: Operator, draw: Draw, data: ConjectureData, listed: bool = False) -> Case | None:
    """None if the generator filtered the draw out."""
    try:
        with BuildContext(data, wrapped_test=op.generator), np.errstate(all="ignore"):
            values = op.generator(draw)
            case = op.case(draw.dtype, **values)
            notes = [name for name, when in draw._notes.items() if listed and when()]
    except (StopTest, UnsatisfiedAssumption):
        return None
    except Exception as error:
        raise DescriptionError(op.name, f"its generator raised {describe_error(error)}") from error
    exact = draw.exact and all(
        np.array_equal(widen(case.inputs[name]), value)
        for name, value in op.order_inputs(
            {n: v for n, v in values.items() if n not in case.attrs}
        ).items()
    )
    corners = tuple(dict.fromkeys(draw._reached + notes))
    return replace(case, exact=exact, corners=corners, seed=draw._seed, choices=data.choices)


def generate(op: Operator, dtype: str, seed: int, count: int) -> Iterator[Case]:
    """One case for each corner, then `count` distinct others."""
    corners: dict[str, None] = {}

    def draws(label: str, forced: str | None = None) -> Iterator[Case | None]:
        random = Random(f"{op.name} {dtype} {seed} {label}")
        while True:
            data = ConjectureData(random=random, provider=_EvenProvider)
            draw = Draw(data, dtype, forced)
            case = _build(op, draw, data, listed=label != "probe")
            corners.update(dict.fromkeys(draw._asked))
            yield case

    def corner_cases(done: set[str]) -> Iterator[Case]:
        while name := next((name for name in corners if name not in done), None):
            done.add(name)
            tries = itertools.islice(draws(name, name), TRIES)
            case = next((case for case in tries if case and name in case.corners), None)
            if case is None:
                raise DescriptionError(op.name, f"its generator rarely reaches the corner {name}")
            yield replace(case, name=name)

    if not any(list(itertools.islice(draws("probe"), PROBES))) and not any(
        itertools.islice(draws("probe"), TRIES)
    ):
        raise DescriptionError(op.name, "its generator filters out nearly every case")
    done: set[str] = set()
    yield from corner_cases(done)
    for number, case in zip(range(count), _distinct(draws("generated"))):
        yield replace(case, name=f"generated_{number}")
    yield from corner_cases(done)


def _distinct(cases: Iterator[Case | None]) -> Iterator[Case]:
    """Ends when the generator seems to have no more."""
    seen: set[str] = set()
    while case := next(
        (c for c in itertools.islice(cases, TRIES) if c and c.fingerprint not in seen), None
    ):
        seen.add(case.fingerprint)
        yield case


def redraw(op: Operator, dtype: str, choices: Sequence[Any]) -> Case | None:
    """The case that these choices give, with random ones where they run out."""
    data = ConjectureData(random=Random(0), prefix=tuple(choices), provider=_EvenProvider)
    try:
        return _build(op, Draw(data, dtype), data)
    except StopTest:
        return None


class _OutOfTime(BaseException):
    pass


def shrink(op: Operator, case: Case, fails: Callable[[Case], bool], seconds: float) -> None:
    """Calls `fails` on ever simpler cases. The caller keeps those that it wants."""
    deadline = time.monotonic() + seconds
    origin = InterestingOrigin.from_exception(AssertionError())

    def attempt(data: ConjectureData) -> None:
        candidate = _build(op, Draw(data, case.dtype), data)
        # Only after the draws, or Hypothesis takes the generator for inconsistent.
        if time.monotonic() > deadline:
            raise _OutOfTime
        if candidate is not None and fails(candidate):
            data.mark_interesting(origin)

    runner = ConjectureRunner(
        attempt,
        random=Random(0),
        ignore_limits=True,
        settings=settings(
            database=None,
            deadline=None,
            phases=[Phase.shrink],
            suppress_health_check=list(HealthCheck),
            backend="hypothesis",
        ),
    )
    with contextlib.suppress(_OutOfTime, Flaky):
        start: Any = runner.cached_test_function(case.choices)
        if start.status == Status.INTERESTING:
            runner.shrink(start, lambda data: data.status == Status.INTERESTING)
