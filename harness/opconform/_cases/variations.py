"""Other cases near a generated one, found by drawing again with one choice changed."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from opconform._spec import Case, is_float
from opconform._spec.requests import Refilled

from .corpus import Corpus

LARGEST_INFERRED = 2**14
SHAPE_CHANGES = 3
TRIES_PER_CHANGE = 4  # The search for more changes ends here, once it has found one.


def with_history(corpus: Corpus, case: Case) -> Case:
    """The case again, after itself, other data, other shapes and other attributes."""
    key = ("neighbours", case.fingerprint, case.seed)
    others = corpus.cache.remember(key, lambda: list(_neighbours(corpus, case)))
    if case.cotangent is not None:
        others = [corpus.with_cotangent(other, list(case.later_cotangents)) for other in others]
    return replace(case, history=(case, *others))


def often_refilled(case: Case) -> Case:
    """Half of the time the calls of a history share their tensors, as the steps of a server do."""
    if case.seed % 2:
        return case
    return replace(Refilled().on(case), history=tuple(map(Refilled().on, case.history)))


def _neighbours(corpus: Corpus, case: Case) -> Iterator[Case]:
    """Found by drawing again with one of the generator's choices changed."""
    rng = np.random.default_rng([case.seed, 3])
    changed = functools.partial(_changed, corpus, rng)
    reseeded = changed(case, 0)  # The first choice is the seed of the data.
    if reseeded is None:
        return
    yield reseeded
    if corpus.op.guesses:
        yield from _guessed_neighbours(corpus, reseeded, rng)
        return
    reshaped, other_attrs, changes = reseeded, None, 0
    for tries, position in enumerate(1 + rng.permutation(len(case.choices) - 1)):
        if changes and tries >= SHAPE_CHANGES * TRIES_PER_CHANGE:
            break
        other = changed(reshaped, position) if changes < SHAPE_CHANGES else None
        if other and other.attrs == case.attrs and _shapes(other) != _shapes(reshaped):
            reshaped, changes = other, changes + 1
        elif other_attrs is None and (other := changed(reseeded, position)):
            other_attrs = (
                other if other.attrs != case.attrs and _shapes(other) == _shapes(case) else None
            )
    yield from filter(None, (reshaped if changes else None, other_attrs))


def _guessed_neighbours(corpus: Corpus, case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Without drawing again, which would run the reference many times."""
    assert corpus.op.guesses is not None
    alike = [x for x in corpus.generated() if x.size <= LARGEST_INFERRED]
    alike = [x for x in alike if _forms(x) == _forms(case) and _shapes(x) != _shapes(case)]
    if alike := [x for x in alike if x.attrs == case.attrs] or alike:
        yield alike[rng.integers(len(alike))]
    if attrs := corpus.op.guesses.other_attrs(case):
        yield replace(case, attrs=corpus.op.case(case.dtype, **case.inputs, **attrs).attrs)


def with_other_shapes(
    corpus: Corpus,
    case: Case,
    most_changes: int,
    allowed: Callable[[Case], bool] = lambda other: True,
) -> Case | None:
    """Other data with the same attributes and ranks, and other extents where any are found."""

    def output_shapes(case: Case) -> list[tuple[int, ...]]:
        return [output.shape for output in corpus.judge.outlines(case)]

    rng = np.random.default_rng([case.seed, 4])
    found = _changed(corpus, rng, case, 0)
    if found is None or found.attrs != case.attrs or not allowed(found):
        found = case
    ranks, changes = list(map(len, output_shapes(case))), 0
    # The values of an integer input may size an output.
    sized = any(not is_float(tensor) for tensor in case.inputs.values())
    for tries, position in enumerate(1 + rng.permutation(max(len(case.choices) - 1, 0))):
        if changes and tries >= most_changes * TRIES_PER_CHANGE:
            break
        other = _changed(corpus, rng, found, position)
        if not other or other.attrs != case.attrs:
            continue
        differs = _shapes(other) != _shapes(found) or (
            sized and output_shapes(other) != output_shapes(found)
        )
        if differs and list(map(len, output_shapes(other))) == ranks and allowed(other):
            found, changes = other, changes + 1
        if changes == most_changes:
            break
    return found if found is not case and list(map(len, output_shapes(found))) == ranks else None


def _changed(corpus: Corpus, rng: np.random.Generator, case: Case, position: int) -> Case | None:
    from .generate import redraw

    choices = list(case.choices)
    if position >= len(choices) or not isinstance(choice := choices[position], int):
        return None
    step = 1 if position == 0 else int(rng.choice((-1, 1, 1)))
    choices[position] = not choice if isinstance(choice, bool) else choice + step
    other = redraw(corpus.op, case.dtype, choices)
    return other if other and _forms(other) == _forms(case) else None


def _shapes(case: Case) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in case.inputs.items()}


def _forms(case: Case) -> dict[str, object]:
    """What one session or engine is made for."""
    return {name: (tensor.ndim, tensor.dtype) for name, tensor in case.inputs.items()}


def every_fourth(corpus: Corpus) -> Iterable[Case]:
    """An inferred operator has some very large cases, whose neighbours would cost too much."""
    if corpus.in_families:  # Each neighbour would need an engine of its own.
        return itertools.islice(corpus.richest_first(), 1)
    largest = LARGEST_INFERRED if corpus.op.guesses else math.inf
    return (case for case in corpus.sample(4) if case.size <= largest)
