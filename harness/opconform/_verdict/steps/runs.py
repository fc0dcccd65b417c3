"""Runs of a reference in which each step is seen: one to record it, and others to disturb it."""

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform._spec import Array, Precision
from opconform._spec import precision as precision_of

from ..neighbours import magnitude
from ..rounding import Disturbance
from .kinds import Call, Kind, denominator, is_real
from .numpy_steps import follow_numpy
from .picks import Picks, PickStep, find_pick
from .sizes import cast_error, error_sizes, inner_extremes, operand_size

# An input is exact, but a kernel may scale or shift it, and round that, before it is used.
INPUT_ROUNDINGS = 0.7
UNFOLLOWED_ROUNDINGS = 3  # Where the inputs' errors must stand for those of all steps.
EXACT_STEPS = ("add", "sub", "subtract", "rsub", "sum", "mm", "bmm", "exp2", "log2", "pow", "clamp")
MOST_STEPS = 50_000
MOST_ELEMENTS = 2**26
# Turns a random int64 into a number of standard deviation 1.
UNIT = math.sqrt(3) / 2**63
# Fractions are far from these, so that their first few multiples already leave no wide gap.
STRIDES = np.array([(5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1, (13**0.5 - 3) / 2, 7**0.5 - 2])


@dataclass
class Step:
    """What one step took and gave in the undisturbed run, and the size of its errors."""

    name: str
    operands: list[Array | None]  # Those of floats.
    results: list[Array]
    sizes: list[Array | None]
    overflows: list[Array | None]  # Where the result is beyond the kernel's arithmetic.
    pick: PickStep | None  # If an output shows what it picked.

    @functools.cached_property
    def places(self) -> list[Any]:
        """For each result, an index of the elements that have errors, if those are few."""
        return [
            np.nonzero(size)
            if size is not None and 4 * np.count_nonzero(size) < size.size and size.ndim
            else ...
            for size in self.sizes
        ]


class Run(Disturbance):
    """A run that is shown each step of the reference, and says what the step's results are."""

    def __init__(self, precision: Precision, exact: bool, follows: bool) -> None:
        """Unless it `follows` the steps, it sees only the inputs and what `rounded` marks."""
        self.precision, self.exact, self.follows = precision, exact, follows
        self.saw_torch = False

    def take(self, call: Call) -> list[Array]:
        raise NotImplementedError

    def _error(self, size: Array) -> Array | float:
        """Imagined errors with these standard deviations."""
        return 0.0

    def input(self, x: Array) -> Array:
        roundings = INPUT_ROUNDINGS if self.follows else UNFOLLOWED_ROUNDINGS
        return self._disturbed(x, roundings * self.precision.roundoff * magnitude(x))

    def rounded(self, x: Any, extent: Any) -> Any:
        if self.exact:
            return x
        x = np.asarray(x)
        return self._disturbed(
            x, self._marked_roundoff() * magnitude(np.abs(x) + np.asarray(extent))
        )

    def stored(self, x: Any, dtype: str) -> Any:
        size = cast_error(np.asarray(x), self.precision, dtype)
        return x if size is None else self._disturbed(np.asarray(x), size)

    def _marked_roundoff(self) -> float:
        return 2 * self.precision.step / self.precision.error_limit

    def _disturbed(self, x: Array, size: Array) -> Array:
        moved = np.asarray(x + self._error(np.asarray(size, np.float64)))
        return follow_numpy(moved, self.take) if self.follows else moved

    def following_torch(self) -> AbstractContextManager[Any]:
        from .torch_steps import TorchSteps

        self.saw_torch = True
        return TorchSteps(self.take) if self.follows else super().following_torch()


class Recording(Run):
    """The undisturbed run, which keeps each step for the others to compare with."""

    def __init__(
        self, precision: Precision, exact: bool, follows: bool, dtype: str, picks: Sequence[Picks]
    ) -> None:
        super().__init__(precision, exact, follows)
        self.steps: list[Step] = []
        self.unknown: dict[str, None] = {}
        self.has_decisions = False
        self._dtype, self._picks, self._elements = dtype, picks, 0

    def take(self, call: Call) -> list[Array]:
        results = call.compute(call.operands)
        pick = find_pick(call, results, self._picks) if call.kind is Kind.PICK else None
        if pick:
            results = pick.results(call, results)
        operands = [x.copy("K") if is_real(x) else None for x in call.operands]
        self._elements += sum(x.size for x in (*operands, *results) if x is not None)
        if len(self.steps) > MOST_STEPS or self._elements > MOST_ELEMENTS:
            raise MemoryError("it has too many steps to keep")
        if call.kind is Kind.UNKNOWN:
            self.unknown[call.name] = None
        self.has_decisions |= any(_is_decided(call, result) for result in results)
        sizes = error_sizes(call, results, self.precision, self._dtype)
        overflows = [self._overflow(call, *pair) for pair in zip(results, sizes)]
        kept = [result.copy("K") for result in results]
        self.steps.append(Step(call.name, operands, kept, sizes, overflows, pick))
        return results

    def _overflow(self, call: Call, result: Array, size: Array | None) -> Array | None:
        limit = self.precision.overflow
        if size is not None and call.kind is Kind.UNKNOWN and not self.precision.coarse:
            # It may multiply any result by an operand, and pass that on to all others.
            factor = max(magnitude(x).max(initial=1) for x in filter(is_real, call.operands))
            if magnitude(result).max(initial=0) * factor > limit:
                return np.ones(result.shape, bool)
        if size is not None and (extremes := inner_extremes(call, result)):
            inner = precision_of("float32", self._dtype)  # As in a sum, whatever the steps have.
            is_lost = (extremes[0] < inner.underflow) & (np.abs(result) > inner.underflow)
            return np.asarray(is_lost | (extremes[1] > inner.overflow) | (np.abs(result) > limit))
        if size is None or size.max(initial=0) <= self.precision.roundoff * limit:
            return None
        return np.asarray(np.abs(result) > limit)


class _Rerun(Run):
    """A later run, whose steps are matched with the recorded ones by their order."""

    def __init__(self, recording: Recording, seed: int) -> None:
        super().__init__(recording.precision, recording.exact, recording.follows)
        self._steps, self._rng = iter(recording.steps), np.random.default_rng(seed)

    def _recorded(self, call: Call) -> Step | None:
        """None where this run has taken another way than the recorded one."""
        step = next(self._steps, None)
        if step is None or step.name != call.name:
            self._steps = iter(())
            return None
        shapes = [x.shape if is_real(x) else None for x in call.operands]
        return step if shapes == [x if x is None else x.shape for x in step.operands] else None

    def _with_error(self, result: Array, size: Array | None, overflow: Array | None) -> Array:
        if size is None or size.shape != result.shape:
            return result
        error = self._error(size) * (1 + 1j if result.dtype.kind == "c" else 1)
        moved = np.add(result, error, out=np.empty_like(result))
        return moved if overflow is None else np.where(overflow, moved * np.inf, moved)


class ErrorRun(_Rerun):
    """Adds an imagined rounding error to each step, and keeps every decision as it was.

    Each use of a value takes its errors with a fresh sign. A kernel recomputes and rearranges, so
    what cancels exactly in the reference does not cancel in it.
    """

    def __init__(self, recording: Recording, number: int, gain: float, flip_chance: float) -> None:
        """All errors are `gain` times their real size. With 0, only a changed input shows."""
        super().__init__(recording, number)
        self._gain = gain
        self._flip_chance = flip_chance

    def take(self, call: Call) -> list[Array]:
        if (step := self._recorded(call)) is None:
            return call.compute(call.operands)
        if step.pick:
            step.pick.note_errors(np.abs(call.operands[0] - step.operands[0]) / self._gain)
        operands = call.operands
        if call.kind not in (Kind.DECISION, Kind.PICK):
            operands = [self._used(call, *pair) for pair in zip(operands, step.operands)]
        results = [
            clean.copy("K") if _is_decided(call, clean) else self._with_error(result, *errors)
            for result, clean, *errors in zip(
                call.compute(operands), step.results, step.sizes, step.overflows
            )
        ]
        if call.kind is Kind.BOUNDED and not self._gain and step.operands[0] is not None:
            # Its slope is often computed from its result, as 1 - y * y, with terms of size 1.
            change = self._rng.choice((-1, 1)) * (operands[0] - step.operands[0])
            results[0] = np.asarray(results[0] + change)
        spoilt = self._ill_conditioned(call, step, operands, results)
        if spoilt is None or not spoilt.any():
            return results
        return [np.where(spoilt, np.nan, x) if is_real(x) else x for x in results]

    def _used(self, call: Call, operand: Any, clean: Array | None) -> Any:
        if clean is None:
            return operand
        if self._flip_chance:
            # A sign for each row keeps what the row's errors have in common.
            is_flipped = self._rng.random((*clean.shape[:-1], 1)[: clean.ndim]) < self._flip_chance
            flipped = clean + (clean - operand)
            operand = np.where(is_flipped & np.isfinite(flipped), flipped, operand)
        if call.kind is Kind.UNKNOWN:
            size = self._gain * self.precision.sum_roundoff * operand_size(call, clean)
            operand = np.asarray(operand + size * self._rng.standard_normal(clean.shape))
        return operand

    def _error(self, size: Array) -> Array:
        return shared_errors(self._rng, self.precision, size, self._gain)

    def _ill_conditioned(
        self, call: Call, step: Step, operands: Sequence[Any], results: Sequence[Array]
    ) -> Array | None:
        """Where the imagined errors are no longer small, so that a kernel may give anything."""
        if call.kind is Kind.POLE and (clean := step.operands[denominator(call)]) is not None:
            error = np.abs(operands[denominator(call)] - clean)
            small = 4 / self.precision.error_limit * max(self._gain, 1)
            return np.asarray(error > small * np.abs(clean))
        if call.kind is Kind.UNKNOWN:
            pairs = [pair for pair in zip(results, step.results) if is_real(pair[0])]
            return np.asarray(
                any((magnitude(x - y) > magnitude(y).max(initial=0) / 2).any() for x, y in pairs)
            )
        return None


class SideRun(_Rerun):
    """Moves each value as far as a right kernel might, to see which decisions then go otherwise.

    Its twin has the same errors but keeps the decisions, so the two differ only by the jumps.
    """

    def __init__(
        self, recording: Recording, number: int, moves_zeros: bool, is_twin: bool = False
    ) -> None:
        super().__init__(recording, 0)
        self._pair, self._moves_zeros = number // 2, moves_zeros
        self._signs = np.random.default_rng(1 + self._pair)
        self.step, self.has_jumped = self.precision.step, False
        self._is_twin = is_twin
        # Either slope is right at a kink, so a gradient is held to no tie.
        self._holds_ties = self.precision.holds_ties and not moves_zeros
        self._reach = (-1) ** number * self.precision.step / self.precision.roundoff

    def input(self, x: Array) -> Array:
        if self._holds_ties:
            return self._disturbed(x, np.zeros(x.shape))
        return super().input(self._off_zero(x) if self._moves_zeros else x)

    def take(self, call: Call) -> list[Array]:
        step, operands = self._recorded(call), list(call.operands)
        if call.kind is Kind.PICK:
            operands[0] = self._off_zero(operands[0])
            if self._holds_ties:  # No order of equal elements is specified.
                operands[0] = np.asarray(
                    operands[0] + self._error(self.precision.roundoff * magnitude(operands[0]))
                )
        results = call.compute(operands)
        if step is None:
            return results
        for position, (result, clean) in enumerate(zip(results, step.results)):
            size = step.sizes[position]
            if not _is_decided(call, result):
                results[position] = self._moved(call, result, size, step.places[position])
            elif self._is_twin or (step.pick and not self.has_jumped):
                results[position] = clean.copy("K")
            elif step.pick:  # It keeps the kernel's picks, except where an earlier jump reaches it.
                moved = ~np.isclose(operands[0], np.asarray(step.operands[0]), rtol=16 * self.step)
                lines = moved.any(call.axis, keepdims=result.ndim == moved.ndim)
                results[position] = np.where(lines, result, clean)
            else:
                self.has_jumped |= not np.array_equal(result, clean, equal_nan=True)
        return results

    def _moved(self, call: Call, result: Array, size: Array | None, places: Any) -> Array:
        if size is None or size.shape != result.shape:
            return result
        moved, values = result.copy("K"), result[places]
        error = self._error(np.asarray(size[places])) * (1 + 1j if result.dtype.kind == "c" else 1)
        # What float32 holds exactly, such as a position in halves, is not rounded.
        is_rounded = values.real.astype(np.float32) != values
        if self._holds_ties:
            digits = np.frexp(values.real)[0] / self.precision.roundoff
            is_rounded = (digits % 1 != 0) | (not _can_be_exact(call))
        moved[places] = values + error * is_rounded
        return moved

    def _off_zero(self, x: Array) -> Array:
        """Relative errors leave zeros as they are, and tied."""
        return np.asarray(x + self._error(np.asarray(self.precision.underflow * (x == 0))))

    def _marked_roundoff(self) -> float:
        return self.precision.roundoff

    def _error(self, size: Array) -> Array:
        """Runs come in mirrored pairs, in which each element visits all distances in turn."""
        stride, start = np.divmod(len(STRIDES) * self._rng.random(size.shape), 1)
        distances = (start + self._pair * STRIDES[stride.astype(int)]) % 1
        signs = self._signs.random(size.shape) - 0.5
        return np.asarray(np.copysign(distances, signs) * self._reach * size)


def shared_errors(
    rng: np.random.Generator, precision: Precision, size: Array, gain: float
) -> Array:
    """Close values round alike, so each error is a random function of its size's digits."""
    # Those of a float64's fraction that the arithmetic holds, and two more.
    kept = np.uint64(2**52 - max(1, int(2**50 * precision.roundoff)))
    factor, shift = rng.bit_generator.random_raw(2)
    digits = (size.view(np.uint64) & kept) * (factor | np.uint64(1)) + shift
    return np.asarray(digits.view(np.int64) * (gain * UNIT) * size)


def _can_be_exact(call: Call) -> bool:
    """In any order that a kernel may choose, which may be to multiply by a reciprocal."""
    if call.name in ("mul", "multiply", "div", "divide", "reciprocal"):
        factors = [x for x in call.operands if isinstance(x, int | float)]
        factors += [call.operands[denominator(call)]] * (call.kind is Kind.POLE)
        return all(
            np.isin(np.frexp(np.abs(np.asarray(x, float)))[0], (0, 0.5)).all() for x in factors
        )
    return call.name in EXACT_STEPS or call.kind is Kind.CAST_BACK


def _is_decided(call: Call, result: Array) -> bool:
    return call.kind is Kind.DECISION or not is_real(result)
