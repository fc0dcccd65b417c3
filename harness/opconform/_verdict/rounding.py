"""How a reference tells the verdict where a correct kernel may round.

The verdict reruns the reference with its values moved a little. Outside such a run, and in exact
cases, `rounded` changes nothing and `slack` is zero.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform._spec import FLOATS, Array, cast


@dataclass(frozen=True)
class Move:
    """One small random change to a reference's inputs. The seed gives each element's direction."""

    seed: int
    step: float


@dataclass(frozen=True)
class _Run:
    dtype: str = "float64"
    step: float = 0.0
    directions: np.random.Generator | None = None


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def reference_run(dtype: str, move: Move | None = None) -> Iterator[None]:
    run = _Run(dtype, move.step, np.random.default_rng(move.seed)) if move else _Run(dtype)
    token = _run.set(run)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _run.reset(token)


def slack(x: Array | float, extent: Array | float = 0.0) -> Array:
    """Returns how far `rounded(x, extent)` may move x in this run of the reference."""
    return abs((_run.get() or _Run()).step) * (np.abs(x) + extent)


def rounded(x: Array | float, extent: Array | float = 0.0) -> Any:
    """Marks, inside a reference, a value that a right kernel may compute slightly differently.

    Returns x, moved by a few roundings while the error bound is measured. Use it on a value that is
    then floored or compared. `extent` is the size of any larger terms that x comes from.
    """
    run = _run.get()
    if run is None or run.directions is None:
        return x
    x = np.asarray(x)
    shift = run.directions.uniform(-1, 1, x.shape) * run.step * (np.abs(x) + extent)
    moved = np.where(np.isfinite(x), x + shift, x)
    return moved.astype(np.float32) if x.dtype == np.float32 else moved


def as_stored(value: float) -> float:
    """The value rounded to the dtype under test, as for a threshold compared with an input."""
    dtype = (_run.get() or _Run()).dtype
    return float(cast(value, dtype)) if dtype in FLOATS else value
