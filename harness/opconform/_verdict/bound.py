"""The error bound of each element of one result. docs/verdict.md explains it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from opconform._spec import Precision
from opconform._spec.dtypes import FLOAT8, FLOATS, Array, cast, finfo, unit_roundoff, widen

from .neighbours import distinct_count, magnitude

# An element at several jumps may be off by this many times the largest that was seen.
JUMP_REACH = 4
# The RMS limit is this much wider for a result that has in effect a single error.
ONE_ERROR_WIDENING = 5
BLOCK = 2**18


@dataclass(frozen=True)
class Comparison:
    """How far each element of a result is off, and may be. All arrays have the result's shape."""

    error: Array  # To the expected value, or to the nearest side of a jump.
    bound: Array
    undecided: Array
    # Set if no one error is too large, but their root mean square is, by this factor.
    rms_share: float | None = None

    @property
    def shares(self) -> Array:
        """Error over bound: above 1 is wrong."""
        shares = np.zeros(np.shape(self.error))
        with np.errstate(all="ignore"):
            return np.divide(self.error, self.bound, out=shares, where=self.error != 0)


class ExpectedTensor:
    """One result of the reference, and how far from it a right kernel's may be."""

    def __init__(
        self,
        name: str,
        dtype: str,
        want: Array,
        precision: Precision,
        terms: int,
        size: Array | float,
        *,
        copied: bool = False,
        uncertainty: Array | float = 0.0,
        gradient_of: Array | None = None,
    ) -> None:
        """
        Args:
            terms: The length of the longest sum.
            size: The magnitude of the values around each element, which it may be rounded with.
            copied: Whether it must match exactly.
            uncertainty: How far `want` itself may be off.
            gradient_of: The input, if this is its gradient.
        """
        self.name, self.dtype, self.copied = name, dtype, copied
        self.want = np.asarray(want, np.float64) if dtype in FLOATS else widen(want)
        if dtype in FLOAT8:
            self.want = widen(cast(want, dtype))
        self._precision, self._input = precision, gradient_of
        # A kernel's 16-bit sums may be longer than the reference's, with larger partial sums.
        self._growth = max(1.0, terms**0.5 / 8) if precision.coarse_sums else 1.0
        self._terms, self._size, self._uncertainty = terms, size, uncertainty

    def compare(self, got: Array, errors: Sequence[Array], sides: Sequence[Array]) -> Comparison:
        """Judges `got`, given some imagined errors and some results with other decisions."""
        if self.dtype not in FLOATS:
            return self._compare_integers(widen(got), [] if self.copied else sides)
        anything = np.isnan(self.want)
        error = self._error(got)
        if self.copied:
            return Comparison(np.where(anything, 0.0, error), np.zeros(error.shape), anything)
        measured = reduce(np.hypot, errors, np.zeros(())) / max(len(errors), 1) ** 0.5
        if not np.isfinite(measured).all():
            anything = reduce(np.logical_or, map(np.isnan, errors), anything)
            anything = anything | (np.isinf(measured) & np.isfinite(got))
            measured = np.where(np.isfinite(measured), measured, 0.0)
        measured = measured * self._growth
        if self._input is not None and (logit := self._precision.logit_size):
            # A backward pass may get its probabilities as exp(logit - saved sum of logits).
            relative = self._precision.sum_roundoff * logit / 4
            measured = np.maximum(measured, relative * np.maximum(magnitude(self.want), self._size))
            anything = anything | (self._precision.error_limit * relative > 1)
        bound, unit = _in_blocks(
            self._bound_and_unit, self.want, self._size, self._uncertainty, measured
        )
        # An error that may pass the arithmetic's range can end in infinity or NaN.
        anything = anything | (self._precision.error_limit * measured > self._precision.overflow)
        found, is_jump = Comparison(error, bound, anything), np.zeros(error.shape, bool)
        is_nonzero = (error > 0) | (self.want != 0)
        if sides:
            anything = reduce(np.logical_or, map(np.isnan, sides), anything)
            wide = self._in_range(got.astype(np.float64))
            found, is_jump = self._with_sides(found, wide, sides, ~anything)
        found.error[anything] = 0
        found = replace(found, undecided=found.undecided | anything)
        if (found.error > found.bound).any():
            return found
        return self._overall(found, is_nonzero & ~(anything | is_jump), unit, measured, errors)

    def _error(self, got: Array) -> Array:
        def distance(got: Array, want: Array) -> tuple[Array]:
            error = np.abs(self._in_range(got.astype(np.float64)) - self._in_range(want))
            return (np.where(error < np.inf, error, np.inf),)

        return _in_blocks(distance, got, self.want)[0]

    def _bound_and_unit(
        self, want: Array, size: Array, uncertainty: Array, measured: Array
    ) -> tuple[Array, Array]:
        """Of each element: how far it may be off, and what the root mean square counts it in."""
        precision, terms, dtype = self._precision, self._terms, self.dtype
        own = magnitude(self._in_range(want))
        size = np.maximum(own, size)
        stored = np.maximum(unit_roundoff(dtype) * own, float(finfo(dtype).smallest_subnormal))
        # A GPU may flush each term of a sum to zero.
        summed = precision.summation_error(terms) * size + (4 + terms) * precision.underflow
        allowance = stored + summed + uncertainty
        scale = np.maximum(precision.roundoff * size, measured)
        # Coarse errors are close to what must be found, so they get no room to spare.
        least_unit = precision.roundoff * np.maximum(own, size / (1 + 3 * precision.coarse))
        unit = np.maximum(np.maximum(measured, least_unit), allowance)
        return allowance + precision.slack * precision.error_limit * scale, precision.slack * unit

    def _with_sides(
        self, found: Comparison, got: Array, sides: Sequence[Array], is_decided: Array
    ) -> tuple[Comparison, Array]:
        """Only the few elements that jumped are looked at again, and those tied with them."""
        at = reduce(np.logical_or, (side != self.want for side in sides)) & is_decided
        if self._input is not None:
            at = (at | np.isin(widen(self._input), widen(self._input[at]))) & is_decided
        error, bound = np.array(found.error), np.array(found.bound)
        several, is_jump = np.zeros(got.shape, bool), np.zeros(got.shape, bool)
        part, is_jump[at] = self._across_jumps(
            Comparison(error[at], bound[at], several[at]),
            got[at],
            self._in_range(np.stack([x[at] for x in (self.want, *sides)])),
            None if self._input is None else self._input[at],
        )
        error[at], bound[at], several[at] = part.error, part.bound, part.undecided
        return Comparison(error, bound, several), is_jump

    def _across_jumps(
        self, found: Comparison, got: Array, sides: Array, inputs: Array | None
    ) -> tuple[Comparison, Array]:
        """An element at one jump must match a side. At several it is undecided."""
        jumps = sides - sides[0]
        distances = np.abs(jumps)
        farthest = distances.max(axis=0)
        # A side was measured with moved values, so a far one is known less exactly.
        blur = 8 * self._precision.step + unit_roundoff(self.dtype)
        to_a_side = np.abs(got - sides) / (1 + blur * distances / found.bound)
        error = np.fmin(found.error, np.fmin.reduce(to_a_side, axis=0))
        far_jump = np.take_along_axis(jumps, distances.argmax(axis=0)[None], axis=0)
        to_known_sides = np.minimum(distances, np.abs(jumps - far_jump))
        several = (to_known_sides > found.bound + blur * farthest).any(axis=0)
        is_jump = farthest > 0
        if inputs is not None:
            low, high, is_jump = _subgradients(sides, is_jump, inputs)
            several |= is_jump & (error > found.bound) & (got >= low) & (got <= high)
            farthest = np.where(is_jump, np.maximum(farthest, (high - low) / JUMP_REACH), 0.0)
        bound = found.bound + several * JUMP_REACH * farthest
        return Comparison(error, bound, several), is_jump

    def _overall(
        self,
        found: Comparison,
        counted: Array,
        unit: Array,
        measured: Array,
        imagined: Sequence[Array],
    ) -> Comparison:
        """The test of the root mean square, which finds a small error that is everywhere."""
        if not counted.any():
            return found
        # Each row has one unit, so that a few small elements cannot outweigh the others.
        unit = _row_rms(unit, counted)
        rms = _rms((found.error / unit)[counted])
        if rms <= self._precision.rms_limit:
            return found
        # Few errors vary more than many. Elements share one where the imagined errors say so, and
        # in any kernel where their values are close.
        usual = _row_rms(np.broadcast_to(measured, counted.shape), counted)
        ratios = ((x * self._growth / usual)[counted] for x in imagined)
        spread = max((_rms(x[np.isfinite(x)]) for x in ratios), default=1.0)
        shared = min(1 + 7 * max(spread - 1, 0) ** 3, ONE_ERROR_WIDENING)
        widening = max(shared, ONE_ERROR_WIDENING / distinct_count(self.want[counted]) ** 0.5)
        if self._input is not None:
            # A backward pass may start from a saved statistic, whose error a whole row shares.
            widening = max(widening, 1 + 1.5 / np.atleast_1d(counted).any(axis=-1).sum() ** 0.5)
        limit = self._precision.rms_limit * widening
        if rms <= limit:
            return found
        error = np.where(counted, found.error, 0.0)
        return replace(found, error=error, bound=limit * unit, rms_share=rms / limit)

    def _compare_integers(self, got: Array, others: Sequence[Array]) -> Comparison:
        sides = np.stack([self.want, *others])
        if self.dtype in FLOAT8:
            sides = widen(cast(sides, self.dtype))
            return Comparison(
                np.where((sides == got).any(axis=0) | np.isnan(self.want), 0.0, np.inf),
                np.zeros(got.shape),
                np.isnan(self.want),
            )
        low, high = sides.min(axis=0), sides.max(axis=0)
        distance = np.maximum(np.abs(got * 1.0 - self.want), 1)
        several = ((sides > low) & (sides < high)).any(axis=0)
        bound = several * JUMP_REACH * (high * 1.0 - low)
        return Comparison(np.where((sides == got).any(axis=0), 0.0, distance), bound, several)

    def _in_range(self, values: Array) -> Array:
        """Infinity only ends the dtype's range, since rounding may go either way there."""
        top = float(finfo(self.dtype).max)
        return np.maximum(np.minimum(values, top), -top)


def _in_blocks(function: Callable[..., tuple[Array, ...]], first: Array, *others: Any) -> Any:
    """An elementwise function's results. In blocks, its own temporaries take little memory."""
    if first.size <= BLOCK:
        return function(first, *others)
    arrays = [
        np.broadcast_to(x, first.shape if np.ndim(x) else (first.size,)) for x in (first, *others)
    ]
    flat = [x.reshape(-1) if x.ndim == 1 or x.flags.c_contiguous else x.flat for x in arrays]
    results: list[Array] = []
    for start in range(0, first.size, BLOCK):
        parts = function(*(x[start : start + BLOCK] for x in flat))
        results = results or [np.empty(first.shape) for _ in parts]
        for result, part in zip(results, parts):
            result.reshape(-1)[start : start + BLOCK] = part
    return results


def _subgradients(sides: Array, is_jump: Array, tensor: Array) -> tuple[Array, Array, Array]:
    """The range of each element's gradient at a kink, and whether it is at one.

    Tied elements of the input can stand in for each other, so they share their range.
    """
    values, group = np.unique(tensor.astype(np.float64).ravel(), return_inverse=True)
    lows, highs = np.full(len(values), np.inf), np.full(len(values), -np.inf)
    np.minimum.at(lows, group[is_jump.ravel()], sides.min(axis=0)[is_jump])
    np.maximum.at(highs, group[is_jump.ravel()], sides.max(axis=0)[is_jump])
    low, high = lows[group].reshape(tensor.shape), highs[group].reshape(tensor.shape)
    return np.minimum(low, sides[0]), np.maximum(high, sides[0]), low <= high


def _rms(values: Array) -> float:
    return float(np.sqrt(np.einsum("i,i", values, values) / max(values.size, 1)))


def _row_rms(values: Array, counted: Array) -> Array:
    """For each element, the root mean square of the counted ones along the last axis."""
    rows = np.atleast_1d(np.where(counted, values, 0.0))
    count = np.maximum(np.atleast_1d(counted).sum(axis=-1, keepdims=True), 1)
    rms = np.hypot.reduce(rows, axis=-1, keepdims=True, initial=0) / np.sqrt(count)
    return np.broadcast_to(rms if counted.ndim else rms[0], counted.shape)
