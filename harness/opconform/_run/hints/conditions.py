"""What a failure depends on, other than extents: layouts, attributes, the dtype and the data."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._spec import Attribute, Case, Guarded, cast, dtype_name, is_float, widen
from opconform._spec.operator import REQUIRED

from .bench import Bench, Failed, Hint

CONFIRMING_CASES = 3
MOST_VALUES = 5
MOST_CHANCE = 0.01  # That failed cases share a corner by luck.
WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
LARGE, SMALL = 30, 1e-3
NUDGE = 0.93


def export_hints(bench: Bench, case: Case) -> Iterator[Hint]:
    steps = [replace(x, history=()) for x in (*case.history, case)]
    if all(bench.survives(replace(x, options={})) for x in steps):
        yield Hint("only once exported: the kernel itself passes")
        if case.history and all(map(bench.survives, steps)):
            yield Hint("passes if it is exported for the very inputs that it is run on")


def calling_hints(bench: Bench, case: Case) -> tuple[list[Hint], Case]:
    """About how the kernel is called. Also gives the case without what it does not depend on."""
    hints = []
    if case.history:
        if bench.passes(alone := replace(case, history=())):
            is_each_right = all(bench.survives(replace(x, history=())) for x in case.history)
            hint = Hint("only after earlier calls: it passes as the first call")
            return [hint] * is_each_right, case
        case = alone
    if Guarded.of(case) and bench.passes(replace(case, options={})):
        hints.append(Hint("passes without the poison in and around its buffers"))
    if case.layouts and bench.passes(replace(case, layouts={})):
        for name in list(case.layouts):
            fewer = replace(case, layouts={n: x for n, x in case.layouts.items() if n != name})
            case = fewer if bench.fails(fewer) else case
        hints += [_layout_hint(bench, name, layout) for name, layout in case.layouts.items()]
    return hints, case


def _layout_hint(bench: Bench, name: str, layout: str) -> Hint:
    def fits(failed: Failed) -> bool:
        return name in failed.case.layouts

    how = "starts inside its storage" if layout == "offset" else f"is not contiguous ({layout})"
    lead = "only" if all(map(fits, bench.sample[1])) else "fails"
    return Hint(f"{lead} when {name} {how}: it passes on a fresh contiguous copy", fits)


def other_values(bench: Bench, spec: Attribute, value: Any) -> list[Any]:
    """Values that an attribute might have had."""
    found = list(spec.choices) + [spec.default] * (spec.default is not REQUIRED)
    if isinstance(value, bool):
        found = [not value]
    elif isinstance(value, list):
        found += [value[::-1], [0] * len(value), [1] * len(value)]
    elif isinstance(value, int | float) and not spec.choices:
        found += map(type(value), (0, 1, value - 1, value + 1) if spec.type is int else (0, 1))
    elif not spec.choices and isinstance(value, str):
        found += [case[spec.name] for case in bench.sample[0]]
    distinct = {repr(x): x for x in found if x != value}
    return list(distinct.values())[:MOST_VALUES]


def attribute_hints(bench: Bench, case: Case, others: Sequence[Failed]) -> Iterator[Hint]:
    """`others` fail alike, and the first is the case as it was found."""
    cases = [case, *(failed.case for failed in others[: 2 * CONFIRMING_CASES])]
    for spec in bench.subject.op.attrs:
        name, value = spec.name, case[spec.name]

        if _needs_unequal_entries(bench, cases, name):
            yield Hint(f"passes when the entries of {name} are equal")

        def mends(other: Any, cases: Sequence[Case], least: int, name: str = name) -> bool:
            return bench.mends((bench.changed(x, attrs={name: other}) for x in cases), least)

        # If any small move mends it, the cause is a tie with the data, and not this value.
        if isinstance(value, float) and value and mends(NUDGE * value, [case], 1):
            continue
        # Most other numbers mend a case only by making it trivial.
        is_option = isinstance(value, bool | str)
        values = [
            x for x in other_values(bench, spec, value) if is_option or x in (0, spec.default)
        ]
        unrefuted = [x for x in values if all(failed.case[name] != x for failed in others)]
        general = [x for x in unrefuted if mends(x, cases, CONFIRMING_CASES + 1)]
        # One witness will do, since the other cases may be trivial with that value.
        pairs = [[case, x.case] for x in others if x.case[name] == value][:CONFIRMING_CASES]
        mending = (x for x in unrefuted if any(mends(x, pair, 2) for pair in pairs))
        if general:
            is_only = is_option and general == values and all(x[name] == value for x in cases)
            lead = f"only with {name}={value!r}: it passes" if is_only else "passes"
        elif is_option and (general := list(itertools.islice(mending, 1))):
            lead = "this case passes"
        else:
            continue
        yield Hint(
            f"{lead} with {name}={' or '.join(map(repr, general))}",
            lambda failed, name=name, general=general: failed.case[name] not in general,  # type: ignore[misc]
        )


def _needs_unequal_entries(bench: Bench, cases: Sequence[Case], name: str) -> bool:
    if not all(isinstance(x[name], list) and len(set(x[name])) > 1 for x in cases):
        return False

    def near_the_least(case: Case, more: int) -> Case | None:
        least, count = min(case[name]), len(case[name])
        return bench.changed(case, attrs={name: [least] * (count - 1) + [least + more]})

    is_mended = bench.mends((near_the_least(x, 0) for x in cases), CONFIRMING_CASES)
    return is_mended and not bench.passes(near_the_least(cases[0], 1))


def dtype_hints(bench: Bench, case: Case) -> Iterator[Hint]:
    if (wider := WIDER.get(case.dtype)) and bench.passes_in(wider, case):
        yield Hint(f"passes in {wider}")


def data_hints(bench: Bench, case: Case, others: Sequence[Failed]) -> Iterator[Hint]:
    """Each change of an input must mend the other failed cases too."""
    cases = [case, *(failed.case for failed in others[:CONFIRMING_CASES])]
    for name, tensor in case.inputs.items():
        if case.layouts.get(name) == "broadcast":  # Other data would end that layout too.
            continue
        changes = _DATA_CHANGES if is_float(tensor) else _INDEX_CHANGES
        for words, (applies, mend) in changes.items():
            if not all(name in x.inputs and applies(widen(x[name])) for x in cases):
                continue
            mended = (
                bench.changed(x, {name: cast(mend(widen(x[name])), dtype_name(x[name]))})
                for x in cases
            )
            if all(map(bench.passes, mended)):
                yield Hint(f"passes when {name} {words}")
                break


def wild_hints(bench: Bench, case: Case) -> Iterator[Hint]:
    """For a crash on input that has no right result."""
    for name, x in case.inputs.items():
        if is_float(x) and np.isnan(wide := widen(x)).any():
            tamed = case.with_values(**{name: np.where(np.isnan(wide), 0, wide)})
            if bench.survives(tamed):
                yield Hint(f"passes when {name} has no NaN")


def corner_hints(bench: Bench, others: Sequence[Failed]) -> Iterator[Hint]:
    """Names what the generator says all the failed cases have, if few others have it."""
    passed = bench.sample[0]
    counts = {
        corner: sum(corner in x.corners for x in passed)
        for corner in others[0].case.corners
        if all(corner in failed.case.corners for failed in others)
    }
    if corner := min(counts, key=counts.__getitem__, default=None):
        share = (counts[corner] + len(others)) / (len(passed) + len(others))
        if share ** (len(others) - 1) < MOST_CHANCE:
            yield Hint(
                f"all {len(others)} failed cases that were tried have the corner {corner}, "
                f"and {counts[corner]} of the {len(passed)} that pass"
            )


def _peak(x: Any) -> float:
    return float(np.abs(x).max(initial=0, where=np.isfinite(x)))


def _untied(x: Any) -> Any:
    return x + np.random.default_rng(0).uniform(0, 0.2, x.shape) * np.maximum(np.abs(x), 1)


# In order, how an input may be unusual, and how to make it usual.
_DATA_CHANGES: dict[str, tuple[Any, Any]] = {
    "has no infinity or NaN": (
        lambda x: not np.isfinite(x).all(),
        lambda x: np.nan_to_num(x, nan=1, posinf=2, neginf=-2),
    ),
    "is scaled down to about 1": (lambda x: _peak(x) > LARGE, lambda x: x / _peak(x)),
    "is scaled up to about 1": (lambda x: 0 < _peak(x) < SMALL, lambda x: x / _peak(x)),
    "has no negative values": (lambda x: (x < 0).any(), np.abs),
    "is moved a little, so that it has no ties or whole numbers": (
        lambda x: len(np.unique(x)) < x.size or (x % 1 == 0).any(),
        _untied,
    ),
}
_INDEX_CHANGES: dict[str, tuple[Any, Any]] = {
    "has no negative values": (lambda x: (x < 0).any(), lambda x: np.maximum(x, 0)),
    "is kept below 100": (lambda x: (x >= 100).any(), lambda x: np.where(x > 0, x % 100, x)),
}
