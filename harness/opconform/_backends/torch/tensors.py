"""A buffer that was laid out in numpy, as torch tensors on a device."""

import torch

from opconform._backends.buffers import Placed
from opconform._spec.torch_arrays import to_torch


def view_on(placed: Placed, device: torch.device | str) -> tuple[torch.Tensor, torch.Tensor]:
    """The buffer on a device, and the tensor in it, which autograd does not know for a view."""
    buffer = to_torch(placed.buffer).to(device, copy=True)
    tensor = torch.tensor([], dtype=buffer.dtype, device=device)
    return buffer, tensor.set_(
        buffer.untyped_storage(), placed.offset, placed.shape, placed.strides
    )
