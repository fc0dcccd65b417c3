"""The order of the experiments, and the cases that each hint is held against."""

from collections.abc import Iterator, Sequence

import numpy as np

from opconform._backends.buffers import poison
from opconform._spec import (
    Case,
    Export,
    Guarded,
    Invalid,
    InvalidInput,
    UsageError,
    dtype_name,
    widen,
)
from opconform._spec.requests import asks_only_for
from opconform._verdict import reference_results

from .bench import Bench, Failed, Hint
from .conditions import (
    attribute_hints,
    calling_hints,
    corner_hints,
    data_hints,
    dtype_hints,
    export_hints,
    other_values,
    wild_hints,
)
from .error_patterns import Mismatch, factor_hint, value_hint
from .extents import extent_hints
from .places import place_hint

LARGEST_CHANGED, LARGEST_SEEN = 2**18, 2**20
SEEN_CASES = 10


def find_hints(bench: Bench, small: Failed, found: Failed, may_run: bool) -> list[Hint]:
    """`small` is the case after shrinking. Without `may_run`, its results are only looked at."""
    case = small.case
    if case.size > LARGEST_SEEN:
        return []
    may_run &= case.size <= LARGEST_CHANGED
    with np.errstate(all="ignore"):
        if may_run and Invalid.of(case):
            return list(wild_hints(bench, case))
        if may_run and Export.of(case):  # Exports are too slow for more.
            return [*_other_attribute(bench, [small, found]), *export_hints(bench, case)]
        if not (may_run and case.choices and asks_only_for(case, Guarded)):
            return list(_error_patterns([small], [small]))
        others = [found, *(x for x in bench.sample[1] if x.case.name != found.case.name)]
        hints, case = calling_hints(bench, case)
        if bench.varies(small):
            hints.append(
                Hint("its values differ from call to call, as unwritten memory or a race does")
            )
        if not case.history:
            hints += attribute_hints(bench, case, others)
            hints += dtype_hints(bench, case)
            hints += extent_hints(bench, case, others)
            hints += data_hints(bench, case, others)
            hints += corner_hints(bench, others)
        alike = [x for x in others if all(hint.fits(x) for hint in hints)][:SEEN_CASES]
        failures = [small, *(x for x in alike if x.case is not small.case)]
        return [
            *_other_attribute(bench, failures),
            *_error_patterns(failures, [small, found]),
            *hints,
        ]


def _mismatches(failures: Sequence[Failed]) -> list[Mismatch]:
    name = failures[0].verdict.wrong_tensor
    seen = (Mismatch.of(x) for x in failures if x.verdict.wrong_tensor == name)
    return [x for x in seen if x is not None and x.got.size <= LARGEST_SEEN]


def _error_patterns(failures: Sequence[Failed], own: Sequence[Failed]) -> Iterator[Hint]:
    """Where two faults mix, a factor may show only in the failure's `own` cases."""
    name, dtype = str(failures[0].verdict.wrong_tensor), failures[0].case.dtype
    if not (seen := _mismatches(failures)):
        return
    if all(map(_holds_poison, failures)):
        yield Hint(f"the wrong elements of {name} hold the poison: unwritten, or read from outside")
    elif hint := value_hint(name, dtype, seen):
        yield hint
    elif hint := factor_hint(name, _mismatches(own)):
        yield Hint(f"in the first case that failed, {hint.text}", hint.fits)
    if hint := place_hint(name, seen):
        yield hint


def _holds_poison(failed: Failed) -> bool:
    guarded, x, got = Guarded.of(failed.case), Mismatch.of(failed), failed.verdict.got
    if guarded is None or x is None or got is None:
        return False
    value = np.full(x.wrong.sum(), poison(dtype_name(got), guarded.guard), np.float64)
    return np.array_equal(x.got[x.wrong], value, equal_nan=True)


def _other_attribute(bench: Bench, failures: Sequence[Failed]) -> Iterator[Hint]:
    """Whether the kernel computes the function for another value of an attribute."""
    name = failures[0].verdict.wrong_tensor
    pairs = [(x, Mismatch.of(x)) for x in failures if x.verdict.wrong_tensor == name]
    seen = [(x.case, mismatch) for x, mismatch in pairs if mismatch is not None]
    # In one case, another function may agree by chance.
    if len({case.fingerprint for case, mismatch in seen if mismatch.is_discriminating}) < 2:
        return
    for spec in bench.subject.op.attrs:
        value = seen[0][0][spec.name]
        for other in other_values(bench, spec, value):
            is_reversal = isinstance(value, list) and other == value[::-1]
            used = [(x[spec.name] or [])[::-1] if is_reversal else other for x, _ in seen]
            if all(
                _is_reference_of(bench.changed(case, attrs={spec.name: x}), bench, name, mismatch)
                for (case, mismatch), x in zip(seen, used)
            ):
                words = f"{spec.name} reversed" if is_reversal else f"{spec.name}={other!r}"
                yield Hint(f"{name} is equal to the reference with {words}")
                return


def _is_reference_of(case: Case | None, bench: Bench, name: str | None, x: Mismatch) -> bool:
    try:
        results = bench.corpus.judge.apply(reference_results, case) if case else {}
    except (InvalidInput, UsageError):
        return False
    return name in results and x.equals(np.atleast_1d(widen(results[str(name)])))
