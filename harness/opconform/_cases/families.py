"""Cases for a runtime that takes seconds to build an engine: few shapes, each with much data."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform._spec import Case, Operator

from .generate import generate, redraw

FAMILIES = 10


def generate_families(op: Operator, dtype: str, seed: int, count: int) -> Iterator[Case]:
    """Up to `count` cases. Those of one family differ only in their data, and so share an engine.

    They have no case for each corner, since the golden files have.
    """
    drawn = (x for x in generate(op, dtype, seed, FAMILIES) if x.name.startswith("generated"))
    for first in drawn:
        yield first
        relatives = itertools.islice(_with_other_data(op, first), count // FAMILIES - 1)
        distinct = {case.fingerprint: case for case in relatives if _are_alike(case, first)}
        distinct.pop(first.fingerprint, None)
        yield from distinct.values()


def _with_other_data(op: Operator, case: Case) -> Iterator[Case]:
    data_seed, *others = case.choices
    for step in itertools.count(1):
        other = redraw(op, case.dtype, [data_seed + step, *others])
        yield replace(other, name=f"{case.name}_with_data_{step}") if other else case


def _are_alike(one: Case, other: Case) -> bool:
    shapes = [{name: x.shape for name, x in case.inputs.items()} for case in (one, other)]
    return one.attrs == other.attrs and shapes[0] == shapes[1]
