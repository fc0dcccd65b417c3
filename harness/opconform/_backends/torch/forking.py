"""How much of torch still works in a fork of the caller."""

import contextlib
import importlib
from typing import Any

from opconform._process import Died, InProcess, Raised, Worker

from .adapter import TorchAdapter


class ForwardOnlyWorker(Worker):
    """Runs a case that asks for gradients in the caller, and all others in the child."""

    def call(self, *request: Any, patience: float = 1) -> Any:
        if getattr(request[-1], "cotangent", None) is not None:
            return InProcess(self._handler).call(*request)
        return super().call(*request, patience=patience)


def safest_worker(device: str) -> tuple[type[Worker], str | None]:
    """The kind of worker that will work, and a warning if it does not protect the caller.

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

    if not torch.cuda.is_initialized():
        if works(backward=True):
            return Worker, None
        if works(backward=False):
            reason = "autograd's threads were already running here"
            return (
                ForwardOnlyWorker,
                f"gradients were computed in this process, unprotected: {reason}",
            )
    return InProcess, "the kernel ran in this process, unprotected: CUDA does not survive a fork"
