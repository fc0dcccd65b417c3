"""Kernels that take numpy arrays."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from opconform._backends.torch.forking import safest_worker
from opconform._process import Died, Raised
from opconform._spec import Array, is_float
from opconform._spec.torch_arrays import to_numpy, to_torch

from .calls import Function


def takes_only_numpy(
    kernel: Function, inputs: Mapping[str, Array | None], attrs: Mapping[str, Any]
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

    with contextlib.closing(safest_worker("cpu")(gives_its_own_kind)) as worker:

        def works(kind: str) -> bool:
            with contextlib.suppress(Died, Raised):
                return bool(worker.timed_call(kind, patience=1, compiles=kind))
            return False

        return not works("torch") and works("numpy")


def on_tensors(kernel: Function) -> Function:
    """The arrays share the tensors' memory and strides."""

    def call(*inputs: Any, **attrs: Any) -> list[torch.Tensor]:
        returned = kernel(*(x if x is None else to_numpy(x) for x in inputs), **attrs)
        arrays = map(np.asarray, returned)
        return [to_torch(x if min(x.strides, default=0) >= 0 else x.copy()) for x in arrays]

    return call
