"""Between numpy arrays and torch tensors, bfloat16 included."""

import numpy as np
import torch

from .._buffers import Placed
from .._dtypes import Array, dtype_name, numpy_dtype


def torch_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_torch(array: Array) -> torch.Tensor:
    """Shares the array's memory."""
    if dtype_name(array) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: torch.Tensor) -> Array:
    """Shares the memory of a tensor on the CPU."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(numpy_dtype("bfloat16"))
    return tensor.numpy(force=True)


def view_on(placed: Placed, device: torch.device | str) -> tuple[torch.Tensor, torch.Tensor]:
    """The buffer on a device, and the tensor in it, which autograd does not know for a view."""
    buffer = to_torch(placed.buffer).to(device, copy=True)
    tensor = torch.tensor([], dtype=buffer.dtype, device=device)
    return buffer, tensor.set_(
        buffer.untyped_storage(), placed.offset, placed.shape, placed.strides
    )
