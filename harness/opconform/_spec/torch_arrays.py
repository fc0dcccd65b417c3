"""Between numpy arrays and torch tensors, bfloat16 and float8 included."""

import torch

from .dtypes import FOREIGN_TO_NUMPY, Array, dtype_name, numpy_dtype

_AS_BITS = {getattr(torch, name): row for name, row in FOREIGN_TO_NUMPY.items()}


def torch_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_torch(array: Array) -> torch.Tensor:
    """Shares the array's memory."""
    if row := FOREIGN_TO_NUMPY.get(dtype_name(array)):
        return torch.from_numpy(array.view(f"i{row.size}")).view(getattr(torch, row.name))
    return torch.from_numpy(array)


def to_numpy(tensor: torch.Tensor) -> Array:
    """Shares the memory of a tensor on the CPU."""
    if row := _AS_BITS.get(tensor.dtype):
        bits = tensor.detach().view(getattr(torch, f"int{8 * row.size}"))
        return bits.numpy(force=True).view(numpy_dtype(row.name))
    return tensor.numpy(force=True)
