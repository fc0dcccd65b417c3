"""Whether torch still works in a fork of the caller."""

import importlib
import sys
import threading

from opconform._process import Raised, Start, WorkerCrash, cuda_is_started, in_a_worker

from .adapter import TorchAdapter


def safest_start(device: str | None = None, gradients: bool = True) -> Start:
    """A fork where that will work, since it is quick and needs no pickling.

    `device` is the one that the kernel needs, or None for any. autograd refuses to run in a fork
    once it has started its device threads. A backward pass starts them where there is a GPU or fake
    tensors have been used, and torch does not tell.
    """
    if _has_thread_pool() or (device != "cpu" and cuda_is_started()):
        return Start.NEW_INTERPRETER
    if device is None and "torch" not in sys.modules:
        return Start.FORK
    # Imported here, each later check inherits them.
    torch, *_ = map(importlib.import_module, TorchAdapter.requires[: 1 + bool(device)])
    if torch.cuda.is_initialized():
        return Start.NEW_INTERPRETER

    def probe() -> None:
        other = device or torch.accelerator.current_accelerator() or "cpu"
        if torch.device(other).type != "cuda":  # That takes seconds, and was asked above.
            torch.ones((), device=other)
        if gradients:
            torch.ones((), device="cpu", requires_grad=True).backward()

    try:
        in_a_worker(probe, Start.FORK, patience=10)
    except (Raised, WorkerCrash):
        return Start.NEW_INTERPRETER
    return Start.FORK


def _has_thread_pool() -> bool:
    """A fork has none of its threads, and waits for them for ever."""
    return "jax" in sys.modules or any(
        thread.name.startswith("ThreadPoolExecutor") or type(thread).__name__ == "DummyProcess"
        for thread in threading.enumerate()
    )
