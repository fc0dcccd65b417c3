"""The error bound of one case, derived from its reference alone. docs/verdict.md explains it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opconform._spec import DescriptionError, InvalidInput
from opconform._spec.arithmetic import FINE_STEP, FLOAT32_ROUNDOFF, Precision
from opconform._spec.dtypes import FLOATS, Array, finfo, unit_roundoff

from .rounding import Move

# Slopes come from two runs this close together, so that a jump rarely falls between them.
NUDGE = 2.0**-14
SPREAD_FACTOR = 2
NOISE_FACTOR = 16
COARSE_NOISE_FACTOR = 4
# A result this far below its natural size is all cancellation, and may be off by so many roundings
# of that size.
CANCELLED = 2.0**-12
CANCELLED_ROUNDINGS = 4096


@dataclass(frozen=True)
class Comparison:
    """How far each element of a result is off, and may be. All arrays have the result's shape."""

    error: Array  # To the expected value, or to the nearest side of a jump.
    bound: Array
    undecided: Array

    @property
    def shares(self) -> Array:
        """Error over bound: above 1 is wrong."""
        shares = np.where(self.error == 0, 0.0, self.error / self.bound)
        return np.where(self.undecided & np.isfinite(self.error), 0.0, shares)


class ExpectedTensor:
    """One result of the reference, and what its moved runs have shown so far."""

    def __init__(
        self,
        name: str,
        dtype: str,
        want: Array,
        precision: Precision,
        terms: int,
        independent_axes: Sequence[int] = (),
        copied: bool = False,
        uncertainty: Array | float = 0.0,
        natural_size: float = 0.0,
    ) -> None:
        self.name, self.dtype, self.copied = name, dtype, copied
        self.want = want.astype(np.float64) if dtype in FLOATS else want
        self._precision, self._terms, self._uncertainty = precision, terms, uncertainty
        kept = {axis % max(want.ndim, 1) for axis in independent_axes}
        self._slice = tuple(axis for axis in range(want.ndim) if axis not in kept)
        is_cancelled = (
            natural_size and _finite(np.abs(want)).max(initial=0) <= CANCELLED * natural_size
        )
        self._residue = CANCELLED_ROUNDINGS * precision.roundoff * natural_size * is_cancelled
        self._moved: list[Array] = []
        self._slope = self._noise = self._probe_distance = np.zeros(())

    def observe(self, moved: Array, probe: Array, nudged: Array, single: Array) -> None:
        """Records the reference's results on one perturbed copy of the inputs.

        Args:
            moved: With the inputs moved by the backend's own rounding step.
            probe: With them moved the same way, by at least float32's step.
            nudged: With them moved a little further than that, which gives a slope.
            single: As `probe`, but computed in float32, which shows cancellation.
        """
        self._moved.append(moved)
        self._slope = np.fmax(self._slope, _finite(np.abs(nudged - probe)) / NUDGE)
        self._noise = np.fmax(self._noise, _finite(np.abs(single - probe)))
        self._probe_distance = np.fmax(self._probe_distance, np.abs(probe - self.want))

    def compare(self, got: Array) -> Comparison:
        if self.dtype not in FLOATS:
            return self._compare_integers(got)
        got, want = self._in_range(got.astype(np.float64)), self._in_range(self.want)
        error = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
        undecided = np.isnan(want)
        error = np.where(undecided, 0.0, error)
        if self.copied:
            return Comparison(error, np.zeros(want.shape), undecided)
        if not self._moved:
            return Comparison(error, self._bound(_finite(np.abs(self.want))), undecided)

        moved = self._in_range(np.stack(self._moved))
        size = _finite(np.abs(np.stack([self.want, *self._moved]))).max(axis=0)
        bound, distance = self._bound(size), np.abs(moved - want)
        # A jump too small for the stored dtype to show can still decide which way it rounds.
        is_side = distance > (bound - self._storage_error(size)) / SPREAD_FACTOR
        to_a_side = np.where(is_side, np.abs(moved - got), np.inf)
        error = np.fmin(error, np.fmin.reduce(to_a_side, axis=0))
        far_side = np.take_along_axis(moved, distance.argmax(axis=0)[None], axis=0)
        # A coarse bound can be as wide as the jumps themselves, and must not hide them.
        apart = bound / 2 if self._precision.coarse else 2 * bound
        third_side = (distance > bound) & (np.abs(moved - far_side) > apart)
        excused = error <= self._residue
        if self._precision.coarse:
            # A position may be off by many pixels. Where one move alone reached an element, a
            # right kernel may reach another that none did.
            excused |= self._slice_max((distance > bound).sum(axis=0) == 1) & (len(moved) > 32)
        undecided = undecided | ((error > bound) & excused)
        return Comparison(error, bound, undecided | (third_side | np.isnan(moved)).any(axis=0))

    def _compare_integers(self, got: Array) -> Comparison:
        sides = np.stack([self.want, *([] if self.copied else self._moved)])
        low, high = sides.min(axis=0), sides.max(axis=0)
        error = np.where(
            (sides == got).any(axis=0), 0.0, np.maximum(np.abs(got * 1.0 - self.want), 1)
        )
        return Comparison(error, np.zeros(got.shape), ((sides > low) & (sides < high)).any(axis=0))

    def _bound(self, size: Array) -> Array:
        precision = self._precision
        largest = self._slice_max(size)
        summation = precision.summation_error(self._terms) * largest
        underflow = (4 + self._terms) * precision.underflow
        bound = summation + underflow + self._storage_error(size) + self._uncertainty
        if not self._moved:
            return bound
        # At a jump the float32 run may take the other side, and that is no noise.
        smooth = self._probe_distance <= 4 * self._slope + FINE_STEP * FLOAT32_ROUNDOFF * largest
        noise = self._slice_max(np.where(smooth, self._noise, 0.0))
        noise *= precision.roundoff / FLOAT32_ROUNDOFF
        spread = self._slope * precision.step / _probe_step(precision)
        noise_factor = COARSE_NOISE_FACTOR if precision.coarse else NOISE_FACTOR
        # Partial sums may be far larger than a result that cancels, and the spread shows how large.
        spread_factor = SPREAD_FACTOR + precision.coarse_sums * self._terms / 32
        return bound + spread_factor * spread + noise_factor * noise

    def _storage_error(self, size: Array) -> Array:
        smallest = float(finfo(self.dtype).smallest_subnormal)
        return np.maximum(unit_roundoff(self.dtype) * size, smallest)

    def _slice_max(self, values: Array) -> Array:
        return values.max(axis=self._slice, keepdims=True, initial=0)

    def _in_range(self, values: Array) -> Array:
        """Infinity counts as the first value past the dtype's range, as rounding has it."""
        top = float(finfo(self.dtype).max)
        if self.dtype != "float64":
            top *= 1 + unit_roundoff(self.dtype) / 2
        return np.clip(values, -top, top)


Evaluate = Callable[[Move | None, type], Sequence[Array]]


class Expectation:
    """The outputs, or the gradients, of one case. Moved runs are made only on request."""

    def __init__(
        self,
        tensors: Sequence[ExpectedTensor],
        evaluate: Evaluate,
        precision: Precision,
        pairs: int = 0,
    ) -> None:
        """The tensors have already observed `pairs` pairs of moves."""
        self.tensors, self.pairs = tensors, pairs
        self._evaluate, self._precision = evaluate, precision

    def refine(self, pairs: int) -> None:
        for seed in range(self.pairs, pairs):
            for sign in (1, -1):
                self._move(seed, sign)
        self.pairs = max(self.pairs, pairs)

    def _move(self, seed: int, sign: int) -> None:
        # float64's own step is too short to measure a slope in float64, so float32's is scaled.
        step, probe_step = sign * self._precision.step, sign * _probe_step(self._precision)
        probe = self._run(Move(seed, probe_step))
        moved = probe if step == probe_step else self._run(Move(seed, step))
        if moved is None:
            return
        probe = probe or moved
        nudged = self._run(Move(seed, probe_step * (1 + NUDGE))) or probe
        single = self._run(Move(seed, probe_step), np.float32) or probe
        for tensor, *runs in zip(self.tensors, moved, probe, nudged, single):
            tensor.observe(*runs)

    def _run(self, move: Move, real: type = np.float64) -> Sequence[Array] | None:
        """None where the move makes the case invalid or changes a shape."""
        try:
            results = self._evaluate(move, real)
        except InvalidInput:
            return None
        except DescriptionError:
            if real is np.float64:
                raise
            return None  # A reference need not work in float32.
        fits = all(x.shape == tensor.want.shape for x, tensor in zip(results, self.tensors))
        return results if fits else None


def _probe_step(precision: Precision) -> float:
    return max(precision.step, FINE_STEP * FLOAT32_ROUNDOFF)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
