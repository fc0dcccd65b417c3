"""Comparing results with what is expected of them."""

from collections.abc import Sequence

import numpy as np

from opconform._spec import FLOATS, Array, Case, Results, Verdict, dtype_name, widen

from .bound import Comparison, Expectation, ExpectedTensor

# Mirrored pairs of moves, taken in these stages until the result passes.
STAGES = (0, 1, 2, 4, 8, 32)


def guess_terms(case: Case, result: Array) -> int:
    """A sum runs along an axis, or over all that is reduced to one element."""
    tensors = case.tensors.values()
    longest_axis = max((extent for tensor in tensors for extent in tensor.shape), default=1)
    reduced = max((tensor.size for tensor in tensors), default=1) // max(result.size, 1)
    return max(longest_axis, reduced)


def compare(expectation: Expectation, got: Results, most_pairs: int) -> Verdict:
    for tensor in expectation.tensors:
        if problem := _shape_problem(tensor.name, got[tensor.name], tensor.want):
            return Verdict(problem)
    # Start from the first stage that is not behind the moves already made.
    stages = [pairs for pairs in STAGES if expectation.pairs < pairs <= most_pairs]
    for pairs in (expectation.pairs, *stages):
        expectation.refine(pairs)
        tensors = expectation.tensors
        comparisons = [tensor.compare(got[tensor.name]) for tensor in tensors]
        shares = [float(comparison.shares.max(initial=0.0)) for comparison in comparisons]
        if all(share <= 1 or tensor.copied for share, tensor in zip(shares, tensors)):
            break
    for tensor, comparison, share in zip(tensors, comparisons, shares):
        if share > 1:
            return _mismatch(tensor.name, got[tensor.name], tensor.want, comparison)
    return Verdict(
        None,
        max(shares, default=0.0),
        sum(tensor.want.size for tensor in tensors),
        sum(int(comparison.undecided.sum()) for comparison in comparisons),
        _is_telling(tensors, comparisons),
    )


def _is_telling(tensors: Sequence[ExpectedTensor], comparisons: Sequence[Comparison]) -> bool:
    """Not where all is undecided, nor where zeros would pass though the result is not zero."""
    decided = [
        (np.abs(tensor.want[~comparison.undecided]), comparison.bound[~comparison.undecided])
        for tensor, comparison in zip(tensors, comparisons)
    ]
    if any((size > bound).any() for size, bound in decided):
        return True
    is_empty = not any(tensor.want.size for tensor in tensors)
    all_zero = not any(size.any() for size, _ in decided)
    return is_empty or (all_zero and any(size.size for size, _ in decided))


def within_atol(got: Results, stored: Results, atol: float) -> Verdict:
    verdict = Verdict()
    for name, want in stored.items():
        if dtype_name(got[name]) != dtype_name(want):
            return Verdict(f"{name} has dtype {dtype_name(got[name])}, expected {dtype_name(want)}")
        if problem := _shape_problem(name, got[name], want):
            return Verdict(problem)
        a, b = widen(got[name]), widen(want)
        gap = np.nan_to_num(np.abs(a * 1.0 - b), nan=np.inf, posinf=np.inf)
        is_real = dtype_name(want) in FLOATS
        error = np.where((a == b) | np.isnan(b), 0.0, gap if is_real else np.maximum(gap, 1))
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
    problem = (
        f"{name}{[int(i) for i in worst]}: got {widen(got)[worst]}, expected {want[worst]}, "
        f"bound {comparison.bound[worst]:.3g} ({(shares > 1).sum()} of {shares.size} are wrong)"
    )
    return Verdict(
        problem,
        float(shares[worst]),
        shares.size,
        wrong_tensor=name,
        shares=shares,
        bounds=comparison.bound,
    )
