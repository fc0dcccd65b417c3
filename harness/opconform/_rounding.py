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

from ._dtypes import FLOATS, Array, cast


@dataclass(frozen=True)
class Move:
    """Runs with one seed move in the same directions, each by its own signed relative step."""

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
    """How far `rounded` may move x."""
    return abs((_run.get() or _Run()).step) * (np.abs(x) + extent)


def rounded(x: Array | float, extent: Array | float = 0.0) -> Any:
    """x as a correct kernel might have computed it, from terms as large as extent."""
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
