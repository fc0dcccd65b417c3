"""Calling the methods of an object in a worker."""

import functools
from typing import Any

from opconform._process import WorkerType
from opconform._run.checks.model import PATIENCE


class Remote:
    """Each call runs on a copy of the object in a child process, and may raise Died or Raised."""

    def __init__(self, served: object, worker_type: WorkerType) -> None:
        self.worker = worker_type(lambda method, *rest: getattr(served, method)(*rest))

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self.worker.call, method, patience=PATIENCE)

    def close(self) -> None:
        self.worker.close()
