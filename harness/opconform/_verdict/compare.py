"""Comparing results with what is expected of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

import numpy as np

from opconform._spec import FLOATS, Array, Case, Results, Verdict, dtype_name, widen
from opconform._spec.dtypes import finfo

from .bound import Comparison, ExpectedTensor

# The reruns of the reference, which are made in these stages until the result passes.
STAGES = (0, 2, 4, 8, 16, 32)
MOST_RUNS = 1024  # Of those that look for jumps, while they still find new ones.
SEARCHING_RUNS = 128  # One of 16 tied elements, as two poolings leave, wins once in so many.
RARE = 0.1  # The largest share of the elements at jumps whose sides those runs may have missed.
# For the sake of memory, a large result gets fewer runs. They are the later ones, which are wider.
MOST_KEPT_ELEMENTS, FEWEST_RUNS, SKIPPED_RUNS = 2**25, 8, 4


class Evidence(Protocol):
    """The source of what a bound is made of. None stands for a run that showed nothing."""

    notes: list[str]

    def errors(self, number: int) -> list[Array] | None:
        """One imagined error for each element of each result."""

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        """The results, with some close decisions taken the other way."""


@dataclass
class Expectation:
    """The outputs, or the gradients, of one case, and what reruns have shown of them so far."""

    tensors: Sequence[ExpectedTensor]
    errors: list[list[Array] | None] = field(default_factory=list)
    sides: list[list[Array] | None] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return len(self.errors) + len(self.sides)

    def stages(
        self, evidence: Evidence, got: Results, most_runs: int
    ) -> Iterator[tuple[int, list[Comparison]]]:
        """Gathers ever more evidence, and gives the number of error runs with their comparisons.

        They are the same whatever was gathered before, so a verdict depends on no other.
        """
        affordable = MOST_KEPT_ELEMENTS // max(sum(x.want.size for x in self.tensors), 1)
        most_runs = min(most_runs, max(affordable, FEWEST_RUNS))
        first = SKIPPED_RUNS if affordable < 2 * FEWEST_RUNS else 0
        for count in (count for count in STAGES if count <= most_runs):
            self.errors += map(evidence.errors, range(first + len(self.errors), first + count))
            self.notes = list(dict.fromkeys([*self.notes, *evidence.notes]))
            yield count, (found := self.compare(got, count, count // 2))
            if count and self._finds_sides(evidence, count):
                yield count, (found := self.compare(got, count, count))
        # A position that is blurred over many pixels takes many runs to reach them all. So does a
        # side that needs several decisions to change at once.
        while 2 * count <= most_runs and (
            self._reached(count) > 1.01 * self._reached(count // 2)
            or self._may_lack_rare_sides(found, count)
        ):
            count *= 2
            self._finds_sides(evidence, count)
            yield STAGES[-1], (found := self.compare(got, STAGES[-1], count))

    def compare(self, got: Results, error_runs: int, side_runs: int) -> list[Comparison]:
        errors, sides = (
            [run for run in runs if run]
            for runs in (self.errors[:error_runs], self.sides[:side_runs])
        )
        return [
            tensor.compare(got[tensor.name], [x[i] for x in errors], [x[i] for x in sides])
            for i, tensor in enumerate(self.tensors)
        ]

    def _finds_sides(self, evidence: Evidence, count: int) -> bool:
        wanted = [tensor.want for tensor in self.tensors]
        self.sides += [evidence.sides(number, wanted) for number in range(len(self.sides), count)]
        return any(self.sides[:count])

    def _reached(self, count: int) -> int:
        return sum(int(at.sum()) for at in self._jumped(count))

    def _may_lack_rare_sides(self, found: Sequence[Comparison], count: int) -> bool:
        """Whether the wrong elements are a few among many that are at jumps."""
        wrong, jumped = [x.shares > 1 for x in found], self._jumped(count)
        is_few = sum(x.sum() for x in wrong) <= RARE * sum(at.sum() for at in jumped)
        are_at_jumps = not any((x & ~at).any() for x, at in zip(wrong, jumped))
        return bool(jumped and is_few) and (are_at_jumps or count < SEARCHING_RUNS)

    def _jumped(self, count: int) -> list[Array]:
        """For each tensor, the elements that have jumped in the first runs."""
        runs = [run for run in self.sides[:count] if run]
        return [
            reduce(np.logical_or, (side != tensor.want for side in sides))
            for tensor, sides in zip(self.tensors, zip(*runs))
        ]


def guess_terms(case: Case, result: Array) -> int:
    """A sum runs along an axis, or over all that is reduced to one element."""
    tensors = case.tensors.values()
    longest_axis = max((extent for tensor in tensors for extent in tensor.shape), default=1)
    reduced = max((tensor.size for tensor in tensors), default=1) // max(result.size, 1)
    return max(longest_axis, reduced)


def compare(
    expectation: Expectation, evidence: Evidence, got: Results, most_runs: int = MOST_RUNS
) -> Verdict:
    tensors = expectation.tensors
    for tensor in tensors:
        if problem := _shape_problem(tensor.name, got[tensor.name], tensor.want):
            return Verdict(problem, symptom="a wrong shape")
    for stage in expectation.stages(evidence, got, most_runs):
        error_runs, comparisons = stage
        shares = [float(comparison.shares.max(initial=0.0)) for comparison in comparisons]
        if all(share <= 1 or tensor.copied for share, tensor in zip(shares, tensors)):
            break
    notes = tuple(expectation.notes) if error_runs else ()
    for tensor, comparison, share in zip(tensors, comparisons, shares):
        if share > 1:
            return replace(
                _mismatch(tensor.name, got[tensor.name], tensor.want, comparison), notes=notes
            )
    return Verdict(
        None,
        max(shares, default=0.0),
        sum(tensor.want.size for tensor in tensors),
        sum(int(comparison.undecided.sum()) for comparison in comparisons),
        is_discriminating(tensors, comparisons),
        notes=notes,
    )


def is_discriminating(tensors: Sequence[ExpectedTensor], comparisons: Sequence[Comparison]) -> bool:
    """Not where all is undecided, nor where zeros would pass though the result is not zero."""
    pairs = [(x.want, found.bound, ~found.undecided) for x, found in zip(tensors, comparisons)]
    if any(((np.abs(want) > bound) & decided).any() for want, bound, decided in pairs):
        return True
    is_empty = not any(tensor.want.size for tensor in tensors)
    all_zero = not any(want[decided].any() for want, _, decided in pairs)
    return is_empty or (all_zero and any(decided.any() for *_, decided in pairs))


def within_atol(got: Results, stored: Results, atol: float) -> Verdict:
    verdict = Verdict()
    for name, want in stored.items():
        if dtype_name(got[name]) != dtype_name(want):
            problem = f"{name} has dtype {dtype_name(got[name])}, expected {dtype_name(want)}"
            return Verdict(problem, symptom="a wrong dtype")
        if mismatch := _shape_problem(name, got[name], want):
            return Verdict(mismatch, symptom="a wrong shape")
        a, b = widen(got[name]), widen(want)
        is_real = dtype_name(want) in FLOATS
        gap = np.nan_to_num(np.abs(a * 1.0 - b), nan=np.inf, posinf=np.inf)
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        if is_real:  # As in the bound, infinity only ends the range.
            top = float(finfo(dtype_name(want)).max)
            is_same |= a.clip(-top, top) == b.clip(-top, top)
        error = np.where(is_same, 0.0, gap if is_real else np.maximum(gap, 1))
        comparison = Comparison(error, np.full(b.shape, atol if is_real else 0.0), np.isnan(b))
        share = float(comparison.shares.max(initial=0.0))
        if share > 1:
            return _mismatch(name, a, b, comparison)
        verdict &= Verdict(None, share, want.size, int(comparison.undecided.sum()))
    return verdict


def _shape_problem(name: str, got: Array, want: Array) -> str | None:
    if got.shape == want.shape:
        return None
    return f"{name} has shape {list(got.shape)}, expected {list(want.shape)}"


def _mismatch(name: str, got: Array, want: Array, comparison: Comparison) -> Verdict:
    shares = comparison.shares
    worst = np.unravel_index(shares.argmax(), shares.shape)
    extent = f"{(shares > 1).sum()} of {shares.size} are wrong"
    if comparison.rms_share:
        extent = (
            "the errors are small but widespread: "
            f"their root mean square is {comparison.rms_share:.3g} times its bound"
        )
    problem = (
        f"{name}{[int(i) for i in worst]}: got {widen(got)[worst]}, expected {want[worst]}, "
        f"bound {comparison.bound[worst]:.3g} ({extent})"
    )
    return Verdict(
        problem,
        float(shares[worst]),
        shares.size,
        wrong_tensor=name,
        shares=shares,
        bounds=comparison.bound,
        expected=want,
        got=got,
    )
