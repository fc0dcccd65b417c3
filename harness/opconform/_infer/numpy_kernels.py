"""Kernels that take numpy arrays."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from opconform._process import Raised, Start, Worker, WorkerCrash
from opconform._run.patience import COMPILING
from opconform._spec import Array, is_float
from opconform._spec.torch_arrays import to_numpy, to_torch

from .calls import Function


def takes_only_numpy(
    kernel: Function, inputs: Mapping[str, Array | None], attrs: Mapping[str, Any], start: Start
) -> bool:
    """Found by calling it both ways, in a worker."""

    def gives_its_own_kind(kind: str) -> bool:
        arguments: list[Any] = [x if x is None else x.copy() for x in inputs.values()]
        if kind == "torch":  # numpy's functions take a tensor too, unless it needs a gradient.
            arguments = [
                x if x is None else to_torch(x).requires_grad_(is_float(x)).clone()
                for x in arguments
            ]
        return all(torch.is_tensor(x) == (kind == "torch") for x in kernel(*arguments, **attrs))

    with contextlib.closing(Worker(gives_its_own_kind, start)) as worker:

        def works(kind: str) -> bool:
            with contextlib.suppress(Raised, WorkerCrash):
                return bool(worker.call(kind, patience=COMPILING))
            return False

        return not works("torch") and works("numpy")


def on_tensors(kernel: Function) -> Function:
    """The arrays share the tensors' memory and strides."""

    def call(*inputs: Any, **attrs: Any) -> list[torch.Tensor]:
        returned = kernel(*(x if x is None else to_numpy(x) for x in inputs), **attrs)
        arrays = map(np.asarray, returned)
        return [to_torch(x if min(x.strides, default=0) >= 0 else x.copy()) for x in arrays]

    return call
