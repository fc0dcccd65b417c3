"""How a reference tells the verdict where a correct kernel may round.

The verdict reruns the reference with its values disturbed a little. Outside such a run, and in
exact cases, `rounded` changes nothing and `slack` is zero.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform._spec import FLOATS, Array, cast


class Disturbance:
    """What is done to the values in one run of a reference. This base class does nothing."""

    step = 0.0  # The most that `rounded` moves a value, relative to its size.

    def input(self, x: Array) -> Array:
        """Returns what the reference gets in place of an input or a cotangent."""
        return x

    def rounded(self, x: Any, extent: Any) -> Any:
        return x

    def stored(self, x: Any, dtype: str) -> Any:
        return x

    def following_torch(self) -> AbstractContextManager[Any]:
        """The context in which a torch reference is called."""
        return nullcontext()


@dataclass(frozen=True)
class Move:
    """One small random change to a reference's inputs. The seed gives each element's direction."""

    seed: int
    step: float


class _Moving(Disturbance):
    def __init__(self, move: Move) -> None:
        self.step, self._directions = move.step, np.random.default_rng(move.seed)

    def input(self, x: Array) -> Array:
        return np.asarray(self.rounded(x, 0.0))

    def rounded(self, x: Any, extent: Any) -> Any:
        x = np.asarray(x)
        shift = self._directions.uniform(-1, 1, x.shape) * self.step * (np.abs(x) + extent)
        moved = np.where(np.isfinite(x), x + shift, x)
        return moved.astype(np.float32) if x.dtype == np.float32 else moved


class MarksMoved(_Moving):
    """Moves only the values that a reference marks with `rounded`."""

    def input(self, x: Array) -> Array:
        return x


_UNDISTURBED = ("float64", Disturbance())
_run = ContextVar("run", default=_UNDISTURBED)


@contextmanager
def reference_run(dtype: str, change: Move | Disturbance | None = None) -> Iterator[Disturbance]:
    """The context of one call of a reference, for a case of this dtype."""
    disturbance = _Moving(change) if isinstance(change, Move) else change or Disturbance()
    token = _run.set((dtype, disturbance))
    try:
        with np.errstate(all="ignore"):
            yield disturbance
    finally:
        _run.reset(token)


def slack(x: Array | float, extent: Array | float = 0.0) -> Array:
    """Returns how far `rounded(x, extent)` may move x in this run of the reference."""
    return abs(_run.get()[1].step) * (np.abs(x) + extent)


def rounded(x: Array | float, extent: Array | float = 0.0, *, to_dtype: bool = False) -> Any:
    """Marks, inside a reference, a value that a right kernel may compute slightly differently.

    Returns x, moved by a few roundings while the error bound is measured. Use it on a value that is
    then floored or compared. `extent` is the size of any larger terms that x comes from.
    With `to_dtype`, a kernel may also store x in the dtype under test before it goes on.
    """
    dtype, run = _run.get()
    x = run.rounded(x, extent)
    return run.stored(x, dtype) if to_dtype else x


def as_stored(value: float) -> float:
    """The value rounded to the dtype under test, as for a threshold compared with an input."""
    dtype = _run.get()[0]
    return float(cast(value, dtype)) if dtype in FLOATS else value
