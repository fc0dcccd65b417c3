"""How much of torch still works in a fork of the caller."""

import contextlib
import functools
import importlib
import sys
import threading
from typing import Any

from opconform._process import (
    Died,
    InProcess,
    Raised,
    SpawnedWorker,
    Worker,
    WorkerType,
    cuda_is_started,
)

from .adapter import TorchAdapter


class ForwardOnlyWorker(Worker):
    """Runs a case that asks for gradients in the caller, and all others in the child."""

    warning = "gradients were computed in this process, unprotected"

    def call(self, *request: Any, patience: float = 1) -> Any:
        if getattr(request[-1], "cotangent", None) is not None:
            return InProcess(self._handler).call(*request)
        return super().call(*request, patience=patience)


def safest_worker(device: str) -> WorkerType:
    """A fork where that will work, since it is quick and needs no pickling.

    autograd refuses to run in a fork once it has started its device threads. A backward pass starts
    them where there is a GPU or fake tensors have been used, and torch does not tell.
    """
    # Imported here, each later check inherits them.
    torch, *_ = map(importlib.import_module, TorchAdapter.requires)

    def probe(backward: bool) -> None:
        one = torch.ones((), device=device, requires_grad=True)
        if backward:
            one.backward()

    def works(backward: bool) -> bool:
        with contextlib.closing(Worker(probe)) as worker, contextlib.suppress(Died, Raised):
            worker.call(backward, patience=10)
            return True
        return False

    if torch.cuda.is_initialized() or _has_thread_pool():
        return SpawnedWorker
    if device != "cpu" and cuda_is_started():
        return SpawnedWorker
    if works(backward=True):
        return Worker
    fallback = ForwardOnlyWorker if works(backward=False) else InProcess
    return functools.partial(SpawnedWorker, fallback=fallback)


def _has_thread_pool() -> bool:
    """A fork has none of its threads, and waits for them for ever."""
    return "jax" in sys.modules or any(
        thread.name.startswith("ThreadPoolExecutor") or type(thread).__name__ == "DummyProcess"
        for thread in threading.enumerate()
    )
