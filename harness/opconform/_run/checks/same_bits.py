"""The checks that ask for the same bits: from repeated calls, and for a row among any others."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._spec import Array, Case, InvalidInput, Operator, Results, widen
from opconform._spec.dtypes import as_bytes
from opconform._spec.requests import Rows
from opconform._verdict.reference import reference_outputs

from .check import Check

REPEATS = 3


def _difference(name: str, one: Array, other: Array) -> str | None:
    if one.shape != other.shape or as_bytes(one) == as_bytes(other):
        return None
    bits = (np.ascontiguousarray(x).view(f"u{x.itemsize}").reshape(x.shape) for x in (one, other))
    differs = np.not_equal(*bits)
    at = np.unravel_index(differs.argmax(), one.shape)
    values = f"{widen(one)[at]} and {widen(other)[at]}"
    return f"{name}{[int(i) for i in at]} is {values} ({differs.sum()} of {one.size} differ)"


def _repeats(case: Case, answers: Sequence[Results]) -> str | None:
    pairs = itertools.product(answers[1:], answers[0])
    found = next(filter(None, (_difference(n, answers[0][n], x[n]) for x, n in pairs)), None)
    return found and f"in two calls on the same input, {found}"


def _is_invariant(case: Case, answers: Sequence[Results]) -> str | None:
    for step, got in zip(case.history, answers):
        request = Rows.of(step)
        assert request is not None
        for name, axis in request.axes.items():
            if name in got and (
                found := _difference(name, got[name], answers[-1][name].take(request.rows, axis))
            ):
                count = answers[-1][name].shape[axis]
                where = (
                    "in another order"
                    if len(request.rows) == count
                    else f"with {len(request.rows)} of them"
                )
                return f"{where} and with all {count} rows of axis {axis}, {found}"
    return None


def _with_other_rows(op: Operator, case: Case) -> Case:
    """Its history has a row alone, half of the rows, and all in another order, if that can be."""
    rng, first = np.random.default_rng([case.seed, 5]), next(iter(case.inputs))
    whole = dict(zip(op.output_dtypes(case), reference_outputs(op, case)))
    for axis in rng.permutation(case[first].ndim).tolist():
        if (count := case[first].shape[axis]) < 2:
            continue
        alike = [name for name, x in case.inputs.items() if x.shape[axis : axis + 1] == (count,)]
        same_rank = [name for name in alike if case[name].ndim == case[first].ndim]
        choices = [int(rng.integers(count))], range(count // 2, count), np.roll(range(count), 1)
        for names in (alike, same_rank, [first]):
            steps = [
                _of_rows(op, case, names, axis, list(map(int, rows)), whole) for rows in choices
            ]
            if all(steps):
                return replace(case, history=tuple(filter(None, steps)))
    return case


def _of_rows(
    op: Operator,
    case: Case,
    names: Sequence[str],
    axis: int,
    rows: list[int],
    whole: Mapping[str, Array],
) -> Case | None:
    """None unless the reference gives each of these rows what it gave it among all."""
    part = case.with_values(**{name: case[name].take(rows, axis) for name in names})
    try:
        results = reference_outputs(op, part)
    except InvalidInput:
        return None
    axes = {
        name: at
        for (name, x), result in zip(whole.items(), results)
        for at in sorted(range(x.ndim), key=lambda at: at == axis)
        if x.shape[at] == case[names[0]].shape[axis] and np.unique(x).size > 1
        if (due := x.take(rows, at)).shape == result.shape and np.allclose(due, result, 1e-10, 0)
    }
    return Rows(rows, axes).on(part) if axes else None


def _derive(corpus: Corpus, case: Case) -> Case:
    key = ("rows", case.fingerprint, case.seed)
    return corpus.cache.remember(key, functools.partial(corpus.judge.apply, _with_other_rows, case))


def _with_independent_rows(corpus: Corpus) -> Iterator[Case]:
    return (case for case in corpus.sample() if _derive(corpus, case).history)


DETERMINISM_CHECK = Check(
    "determinism",
    lambda corpus, case: replace(case, history=(case,) * (REPEATS - 1)),
    lambda corpus: corpus.sample(),
    only_by_name=True,
    has_hints=False,
    across=_repeats,
)
BATCH_INVARIANCE_CHECK = Check(
    "batch_invariance",
    _derive,
    _with_independent_rows,
    gradients=False,
    only_by_name=True,
    has_hints=False,
    across=_is_invariant,
)
