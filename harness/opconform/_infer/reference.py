"""Trying a reference, in a worker, on calls that the user never made."""

import math
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opconform._process import Start, Worker, WorkerCrash
from opconform._spec import Array, InvalidInput, is_float, widen
from opconform._spec.limits import BYTES_PER_ELEMENT, CASE_SECONDS, WORKER_BYTES
from opconform._spec.torch_reference import TorchReference
from opconform._torch_private import filling_empty_tensors
from opconform._verdict import Work, count_work

from .example import Example
from .unread import unread_elements
from .uses import Uses, watch_uses

T = TypeVar("T")
Function = Callable[..., Any]

FIRST_PATIENCE = 30  # The first call is on an example, and shows how slow the reference is.
SLOWER = 50  # A varied call may take so many times as long as that, besides the usual limit.
VARIED_BYTES = 2**30  # A call that needs more than this beyond its inputs is not worth a case.


class Sketch(NamedTuple):
    """A result without its data. `oddities` are the kinds of value that are no ordinary number."""

    shape: tuple[int, ...]
    oddities: frozenset[str]


class Reference:
    """A function that raises InvalidInput for what it does not take.

    A call on which it crashes, hangs or runs out of memory counts as not taken too.
    """

    def __init__(self, function: Function, start: Start) -> None:
        self._worker = Worker(lambda task, *rest: task(function, *rest), start)
        self.close = weakref.finalize(self, self._worker.close)
        self.is_torch = isinstance(function, TorchReference)
        self._first_seconds: float | None = None
        self._largest = 0

    def results(self, call: Example) -> list[Array] | None:
        return self._ask(results_of, call)

    def pure_results(self, call: Example, updated: Collection[str]) -> list[Array] | None:
        """None also if it changes any other input, or draws random numbers."""
        return self._ask(_pure_results, call, updated)

    def sketches(self, call: Example, largest: float = math.inf) -> list[Sketch] | None:
        return self._ask(_sketches, call, largest)

    def work(self, call: Example, gradients: bool) -> Work | None:
        return self._ask(_work, call, gradients)

    def uses(self, call: Example) -> Uses:
        found = self._ask(_uses, call) if self.is_torch else None
        return found or Uses(writes_at_indices=True)

    def with_unread_nan(self, call: Example, names: Collection[str]) -> Example | None:
        """With NaN wherever it does not read these inputs. None if it reads them whole."""
        return self._ask(_with_unread_nan, call, names) if self.is_torch else None

    def _ask(self, task: Callable[..., T], call: Example, *rest: Any) -> T | None:
        first, start = self._first_seconds, time.monotonic()
        patience = FIRST_PATIENCE if first is None else 1 + SLOWER * first / CASE_SECONDS.value
        self._largest = max(self._largest, sum(x.size for x in call.present.values()))
        allowed = WORKER_BYTES.value if first is None else min(WORKER_BYTES.value, VARIED_BYTES)
        memory = allowed + BYTES_PER_ELEMENT * self._largest
        try:
            return self._worker.call(task, call, *rest, patience=patience, memory=memory)
        except WorkerCrash:
            return None
        finally:
            self._first_seconds = time.monotonic() - start if first is None else first


def results_of(function: Function, call: Example) -> list[Array] | None:
    """Here and now, so only for a worker to call. None where it refuses the call."""
    return _run(function, call)[0]


def _copies(call: Example) -> dict[str, Array | None]:
    return {
        name: x if x is None else widen(x) if is_float(x) else x.copy()
        for name, x in call.inputs.items()
    }


def _run(
    function: Function, call: Example, inputs: dict[str, Array | None] | None = None
) -> tuple[list[Array] | None, dict[str, Array | None]]:
    """Also gives the inputs as it has left them."""
    inputs = inputs or _copies(call)
    try:
        with np.errstate(all="ignore"):
            returned = function(*inputs.values(), **call.attrs)
    except InvalidInput:
        return None, inputs
    return [widen(np.asarray(x)) for x in returned], inputs


def _pure_results(function: Function, call: Example, updated: Collection[str]) -> Any:
    with filling_empty_tensors():  # An unknown mode may leave the result unwritten.
        found, inputs = _run(function, call)
    kept = [name for name in call.present if name not in updated]
    is_kept = same_results([inputs[x] for x in kept], [call.present[x] for x in kept])  # type: ignore[misc]
    return found if is_kept and same_results(found, results_of(function, call)) else None


def _sketches(function: Function, call: Example, largest: float) -> list[Sketch] | None:
    results = results_of(function, call)
    return None if results is None else [Sketch(x.shape, _oddities(x, largest)) for x in results]


def _oddities(result: Array, largest: float) -> frozenset[str]:
    if not is_float(result) or (np.abs(result) < largest).all():
        return frozenset()
    finite = np.isfinite(result)
    too_large = ["too large"] if (np.abs(result[finite]) >= largest).any() else []
    return frozenset([*too_large, *map(str, np.unique(result[~finite]))])


def _work(function: Function, call: Example, gradients: bool) -> Work:
    inputs = [widen(x) if x is not None and is_float(x) else x for x in call.inputs.values()]
    with np.errstate(all="ignore"):
        return count_work(function, inputs, call.attrs, gradients)


def _uses(function: Function, call: Example) -> Uses:
    inputs = _copies(call)
    return watch_uses(lambda: _run(function, call, inputs), inputs)


def _with_unread_nan(function: Function, call: Example, names: Collection[str]) -> Example | None:
    floats = {name: widen(call.present[name]) for name in names}
    unread = unread_elements(lambda x: results_of(function, call.with_inputs(x)), floats)
    stale = {name: np.where(unread[name], np.nan, x) for name, x in floats.items()}
    changed = call.with_inputs(stale) if any(x.any() for x in unread.values()) else None
    is_same = changed and same_results(results_of(function, changed), results_of(function, call))
    return changed if is_same else None


def same_results(some: Sequence[Array] | None, others: Sequence[Array] | None) -> bool:
    """Two refusals are the same too."""
    if some is None or others is None:
        return some is others
    return len(some) == len(others) and all(
        np.array_equal(x, y, equal_nan=True) for x, y in zip(some, others)
    )
