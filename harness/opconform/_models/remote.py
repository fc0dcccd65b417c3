"""Calling the methods of an object in a worker."""

import functools
from typing import Any

from opconform._process import Start, Worker
from opconform._spec.limits import memory_for

from .check import PATIENCE


class Remote:
    """A proxy for an object that lives in a worker.

    Each call runs on a copy of the object in a worker, and may raise Raised or WorkerCrash.
    """

    def __init__(self, served: object, start: Start, weight_bytes: int = 0) -> None:
        self._memory = memory_for(0, weight_bytes)
        self.worker = Worker(lambda method, *rest: getattr(served, method)(*rest), start)

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self.worker.call, method, patience=PATIENCE, memory=self._memory)

    def close(self) -> None:
        self.worker.close()
