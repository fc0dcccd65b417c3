"""What imagined rounding errors do to the results of one case."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from opconform._spec import Array, Case, DescriptionError, InvalidInput, Precision, describe_error
from opconform._spec.arithmetic import FLOAT32_ROUNDOFF

from ..neighbours import magnitude
from ..rounding import Disturbance, MarksMoved, Move
from .picks import Picks
from .runs import ErrorRun, Recording, SideRun
from .sizes import size_around

# Runs the reference under a disturbance, in a numpy float type.
Evaluate = Callable[[Disturbance | Move | None, type], list[Array]]

# float64's own errors would drown in those of the run, so larger ones are scaled down.
SMALLEST_ERROR = 2.0**-44
# Later runs have errors near the limit, to show what grows faster than they do.
FIRST_WIDE_RUN = 8
SMALLEST_JUMP = 2.0**-30  # Of the values around it. Less is float64's own rounding.
PICK_RUNS = 8
FLOAT32_RUNS = 5


class Trace:
    """A reference's steps on one case. They are recorded when a result first needs them."""

    def __init__(
        self,
        evaluate: Evaluate,
        case: Case,
        precision: Precision,
        picks: Sequence[Picks] = (),
        of_gradients: bool = False,
    ) -> None:
        """`picks` are the integer outputs, by which steps such as a top-k are to be led."""
        self._evaluate, self._case, self._precision, self._picks = evaluate, case, precision, picks
        self._of_gradients = of_gradients
        # A forward pass mostly stores a 16-bit value once, and so reuses its error as it is.
        self._flip_chance = 0.15 if precision.coarse and not of_gradients else 0.5
        self.notes: list[str] = []

    @property
    def results(self) -> list[Array]:
        """Of the undisturbed run."""
        return self._recorded[1]

    @property
    def unknown_steps(self) -> tuple[str, ...]:
        """Those that have no model of their errors."""
        recording = self._recorded[0]
        return tuple(recording.unknown) if recording.follows else ("the whole reference",)

    def errors(self, number: int) -> list[Array] | None:
        """One imagined error for each element. Infinity is any number, and NaN anything at all."""
        precision = self._precision
        gain = max(1.0, SMALLEST_ERROR / precision.roundoff)
        if number >= FIRST_WIDE_RUN:
            gain *= precision.step / precision.roundoff / 2
        # Some runs keep one sign throughout, with which an error piles up in a loop.
        flip_chance = 0.0 if number % 4 == 3 else self._flip_chance
        results = self._rerun(ErrorRun(self._recorded[0], number, gain, flip_chance))
        if results is None:
            return None
        errors = [_difference(x, clean) / gain for x, clean in zip(results, self.results)]
        # A kernel may rearrange a stable formula, but not so that an output is no longer finite.
        lost = np.inf if flip_chance and not self._of_gradients else np.nan
        errors = [np.where(np.isfinite(x), x, lost) for x in errors]
        if number < FIRST_WIDE_RUN or self._recorded[0].saw_torch:
            return errors
        return [x + np.copysign(noise, x) for x, noise in zip(errors, self._float32_noise)]

    def response(self, number: int, evaluate: Evaluate) -> list[Array] | None:
        """How the results change with other inputs, if no two ways through the formula cancel."""
        results = self._rerun(ErrorRun(self._recorded[0], number, 0.0, self._flip_chance), evaluate)
        return results and list(map(_difference, results, self.results))

    def sides(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        """The results with some close decisions taken the other way, or None if none was."""
        recording = self._recorded[0]
        if not (recording.follows or self._case.exact):
            return self._sides_of_marks(number, wanted)
        if self._case.exact or not recording.has_decisions:
            return None
        # Either slope is right at a kink, but a value at exactly 0 has only one side.
        moves_zeros = self._of_gradients
        results = self._rerun(run := SideRun(recording, number, moves_zeros))
        if results is None or not run.has_jumped:
            return None
        twins = self._rerun(SideRun(recording, number, moves_zeros, is_twin=True)) or self.results
        if self._precision.coarse:
            # A step this coarse can carry a weight from 0 to 1 with no decision, as a jump would.
            twins = [np.where(clean == 0, clean, x) for x, clean in zip(twins, self.results)]
        return list(map(_jumped, wanted, self.results, results, twins))

    def _sides_of_marks(self, number: int, wanted: Sequence[Array]) -> list[Array] | None:
        """Without the steps no decision is seen, but a reference marks what goes into one."""
        results = self._rerun(MarksMoved(Move(number, self._precision.step)))
        if results is None or not any(map(np.any, map(_difference, results, self.results))):
            return None
        return list(map(_jumped, wanted, self.results, results, self.results))

    def allowed_picks(self, got: Sequence[Array]) -> list[Picks]:
        """Replaces the reference's picks with the kernel's, wherever those are as good."""
        steps = [step.pick for step in self._recorded[0].steps if step.pick]
        for number in range(PICK_RUNS if steps else 0):
            self.errors(number)
        allowed = []
        for picks, theirs in zip(self._picks, got):
            step = next((step for step in steps if step.picks is picks), None)
            reach = self._precision.error_limit / 4
            allowed.append(Picks(picks.own, step.allowed(theirs, reach)) if step else picks)
        return allowed

    @cached_property
    def _recorded(self) -> tuple[Recording, list[Array]]:
        def record(follows: bool) -> tuple[Recording, list[Array]]:
            case = self._case
            recording = Recording(self._precision, case.exact, follows, case.dtype, self._picks)
            return recording, self._evaluate(recording, np.float64)

        try:
            recording, results = record(follows=True)
        except (DescriptionError, InvalidInput) as error:
            cause = describe_error(error.__cause__ or error).partition("\n")[0]
            self.notes.append(f"the bound could not follow the reference's steps ({cause})")
            return record(follows=False)
        self.notes += [f"the bound is only an estimate for {name}" for name in recording.unknown]
        return recording, results

    @cached_property
    def _float32_noise(self) -> list[Array]:
        """The reference's own error in float32, for steps that `np.asarray` has hidden.

        It is a median, since now and then float32 takes the other side of a jump.
        """
        samples = [[np.zeros(x.shape) for x in self.results]]
        for seed in range(FLOAT32_RUNS):
            move = Move(seed, 32 * FLOAT32_ROUNDOFF)
            single, double = (self._rerun(move, real=real) for real in (np.float32, np.float64))
            if single and double:
                samples.append([magnitude(_difference(*pair)) for pair in zip(single, double)])
        factor = self._precision.sum_roundoff / FLOAT32_ROUNDOFF
        return [factor * np.median(noises, axis=0) for noises in zip(*samples[len(samples) > 1 :])]

    def _rerun(
        self, change: Disturbance | Move, evaluate: Evaluate | None = None, real: type = np.float64
    ) -> list[Array] | None:
        """None where the change makes the case invalid, or gives a result another shape."""
        try:
            results = (evaluate or self._evaluate)(change, real)
        except (DescriptionError, InvalidInput):
            return None
        fits = all(x.shape == clean.shape for x, clean in zip(results, self.results))
        return results if fits else None


def _difference(result: Array, clean: Array) -> Array:
    return np.where(result == clean, 0.0, result * 1.0 - clean)


def _jumped(want: Array, clean: Array, result: Array, twin: Array) -> Array:
    if want.dtype.kind != "f":
        return np.where(result == twin, clean, result)
    # With its steps opened, the reference may fall on the other side of an exact tie.
    start = np.where(np.abs(clean - want) > SMALLEST_JUMP * size_around(want), clean, want)
    jump = _difference(result, twin)
    return np.where(np.isfinite(jump), start + jump, result)
