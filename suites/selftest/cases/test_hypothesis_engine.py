"""Each private part of Hypothesis that we use, so that a version that changes one is named."""

import contextlib
from importlib.metadata import version
from random import Random

import pytest


@contextlib.contextmanager
def relying_on(part):
    try:
        from opconform._cases import hypothesis_engine

        yield hypothesis_engine
    except Exception as error:
        pytest.fail(
            f"Hypothesis {version('hypothesis')} has changed {part}, which "
            f"_cases/hypothesis_engine.py relies on: {error!r}"
        )


def test_a_seed_gives_the_choices_that_it_always_gave():
    with relying_on("how ConjectureData and HypothesisProvider use their Random") as engine:
        choices, twin = engine.Choices.following(Random(1)), Random(1)
        for _ in range(200):
            assert choices.integer(0, 1000) == twin.randint(0, 1000)
            assert choices.flag(0.3) == (twin.random() < 0.3)


def test_choices_are_forced_recorded_and_repeated():
    with relying_on("ConjectureData's `forced`, `prefix` or `choices`") as engine:
        choices = engine.Choices.following(Random(1), (7,))
        drawn = (
            choices.integer(0, 999),
            choices.integer(0, 999, forced=5),
            choices.flag(1e-9, forced=True),
        )
        assert drawn == choices.made == (7, 5, True)


def test_strategies_draw_no_constants_of_other_modules_and_may_filter():
    with relying_on("BuildContext or HypothesisProvider._maybe_draw_constant") as engine:
        from hypothesis import assume, strategies

        assert hasattr(engine.HypothesisProvider, "_maybe_draw_constant")
        choices = engine.Choices.following(Random(1))
        with contextlib.suppress(*engine.FILTERED), choices.in_use_by(print):
            assert 2 <= choices.of_strategy(strategies.floats(2, 3)) <= 3
            assume(False)
            raise AssertionError("assume let it through")


def test_shrinking_starts_from_given_choices():
    failing = []

    def fails(choices):
        if (number := choices.integer(0, 10**6)) >= 123:
            failing.append(number)
        return number >= 123

    with relying_on("ConjectureRunner") as engine:
        engine.shrink_choices([54321], fails)
        assert (failing[0], min(failing)) == (54321, 123)
