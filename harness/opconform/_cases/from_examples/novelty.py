"""How a case lies beyond the examples. A kernel may refuse such a case by raising."""

from collections.abc import Sequence

import numpy as np

from opconform._spec import Case, is_float, widen

from .contents import Mask, MaskedReals
from .study import Study

LONGEST_USUAL = 518
# From the farthest from an example to the nearest.
DIRECTIONS = (
    "other arguments",
    "another rank",
    "other attributes",
    "other integers or masks",
    "an axis of 1 grown",
    f"an axis of over {LONGEST_USUAL}",
    "extents in other proportions",
)


def novelty(case: Case, studies: Sequence[Study]) -> str | None:
    """The direction in which it leaves the nearest example, or None if it stays near one."""
    nearest = max(_first_difference(case, study) for study in studies)
    return DIRECTIONS[nearest] if nearest < len(DIRECTIONS) else None


def _first_difference(case: Case, study: Study) -> int:
    given = study.example.present
    if given.keys() != case.inputs.keys():
        return 0
    changes = {pair for name, x in given.items() for pair in zip(x.shape, case[name].shape)}
    changed = {old: new for old, new in changes if old != new}
    # Data is floats with no pattern. The rest may mean something, and so may the shapes beside it.
    meaningful = [
        name
        for name, x in given.items()
        if not is_float(x) or isinstance(study.contents[name], Mask | MaskedReals)
    ]
    proportional = {
        unit * tie.given
        for tie in study.extents.ties
        for unit in tie.units.values()
        if tie.unit > 2 or len(set(tie.units.values())) > 1
    }
    differences = [
        any(x.ndim != case[name].ndim for name, x in given.items()),
        dict(case.attrs) != dict(study.example.attrs),
        any(changed or not _has_same_pattern(case[name], given[name]) for name in meaningful),
        1 in changed,
        any(new > LONGEST_USUAL for new in changed.values()),
        len(changes) > len(dict(changes)) or not proportional.isdisjoint(changed),
    ]
    return 1 + [*differences, True].index(True)


def _has_same_pattern(array: np.ndarray, example: np.ndarray) -> bool:
    if is_float(example):
        return bool(np.array_equal(np.isinf(widen(array)), np.isinf(example)))
    return bool(np.array_equal(widen(array), widen(example)))
