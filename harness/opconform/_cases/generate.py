"""The list of cases for an operator, drawn one by one from its generator, and shrinking."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from opconform._spec import Case, DescriptionError, Operator, describe_error, widen

from .draw import Draw
from .hypothesis_engine import FILTERED, Choices, shrink_choices

PROBES = 8  # Draws made to learn the names of the corners.
TRIES = 300
GUESSED_TRIES = 6  # For a corner of an inferred operator, which its reference may refuse.


def _build(op: Operator, draw: Draw, listed: bool = False) -> Case | None:
    """None if the generator filtered the draw out."""
    try:
        with draw._choices.in_use_by(op.generator), np.errstate(all="ignore"):
            values = op.generator(draw)
            case = op.case(draw.dtype, **values)
            notes = [name for name, when in draw._notes.items() if listed and when()]
    except FILTERED:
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
    return replace(case, exact=exact, corners=corners, seed=draw._seed, choices=draw._choices.made)


def generate(op: Operator, dtype: str, seed: int, count: int) -> Iterator[Case]:
    """One case for each corner, then `count` distinct others."""
    corners: dict[str, None] = {}
    is_guess = op.guesses is not None

    def draws(label: str, forced: str | None = None) -> Iterator[Case | None]:
        random = Random(f"{op.name} {dtype} {seed} {label}")
        while True:
            draw = Draw(Choices.following(random), dtype, forced)
            case = _build(op, draw, listed=label != "probe")
            corners.update(dict.fromkeys(draw._asked))
            yield case

    def corner_cases(done: set[str]) -> Iterator[Case]:
        while name := next((name for name in corners if name not in done), None):
            done.add(name)
            tries = itertools.islice(draws(name, name), GUESSED_TRIES if is_guess else TRIES)
            case = next((case for case in tries if case and name in case.corners), None)
            if case:
                yield replace(case, name=name)
            elif not is_guess:
                raise DescriptionError(op.name, f"its generator rarely reaches the corner {name}")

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


def redraw(op: Operator, dtype: str, choices: Sequence[Any], rest: int = 0) -> Case | None:
    """The case that these choices give, with random ones from the seed `rest` after them."""
    try:
        return _build(op, Draw(Choices.following(Random(rest), tuple(choices)), dtype))
    except FILTERED:
        return None


def shrink(op: Operator, case: Case, fails: Callable[[Case], bool]) -> None:
    """Calls `fails` on ever simpler cases. The caller keeps those that it wants."""

    def attempt(choices: Choices) -> bool:
        candidate = _build(op, Draw(choices, case.dtype))
        return candidate is not None and fails(candidate)

    shrink_choices(case.choices, attempt)
