"""An operator's reference, and the judging against it, in a worker."""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from opconform._process import Start, Worker, WorkerCrash
from opconform._spec import Case, InvalidInput, Operator, Registry, UsageError
from opconform._spec.errors import ReferenceCrash
from opconform._spec.limits import memory_for
from opconform._verdict import DiskCache, Judge, Oracle, Outline, outlines_of

T = TypeVar("T")

PATIENCE = 30  # One verdict may run the reference a thousand times.
ELEMENTS_PER_PATIENCE = 2**16


def oracle_worker(registry: Registry, start: Start) -> Worker:
    return Worker(_Oracles(registry), start)


class _Oracles:
    """The worker's handler. It keeps bounds only for the latest operator and dtype."""

    def __init__(self, registry: Registry) -> None:
        self._operators = registry.operators
        self._latest: dict[tuple[str, str], Oracle] = {}

    def __call__(self, name: str, function: Callable[..., Any], case: Case, *rest: Any) -> Any:
        if (key := (name, case.dtype)) not in self._latest:
            self._latest = dict(list(self._latest.items())[-1:])  # Hints try a second dtype.
            self._latest[key] = Oracle(self._operators[name], DiskCache())
        try:
            return function(self._latest[key], case, *rest)
        except (InvalidInput, UsageError) as error:
            return error
        except Exception:
            return RuntimeError(f"judging failed in its worker:\n{traceback.format_exc()}")


class RemoteOracle(Judge):
    """An Oracle in a worker.

    Raises ReferenceCrash for a case on which the reference crashes or goes over a limit.
    """

    def __init__(self, op: Operator, worker: Worker) -> None:
        self.op, self._worker = op, worker
        self._outlines: dict[str, list[Outline]] = {}

    def ask(self, function: Callable[..., T], case: Case, *rest: Any) -> T:
        size = case.size + sum(x.size for x in self._outlines.get(case.fingerprint, ()))
        patience = (PATIENCE if rest else 1) + size / ELEMENTS_PER_PATIENCE
        try:
            answer = self._worker.call(
                self.op.name, function, case, *rest, patience=patience, memory=memory_for(size)
            )
        except WorkerCrash as error:
            raise ReferenceCrash(f"the reference {error}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def expect(self, case: Case) -> None:
        if case.fingerprint not in self._outlines:
            self._worker.send_ahead(self.op.name, outlines_of, case)

    def outlines(self, case: Case) -> list[Outline]:
        if case.fingerprint not in self._outlines:
            self._outlines[case.fingerprint] = super().outlines(case)
        return self._outlines[case.fingerprint]
