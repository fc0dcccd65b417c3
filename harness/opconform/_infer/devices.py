"""Where the tensors of the examples lie, which is where the kernel is to run."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opconform._backends.torch.placement import Placement
from opconform._torch_private import tree_leaves

from . import drawn


def device_of(examples: Any, kernel: Any) -> str:
    """The first that is not the CPU: of the examples, or without any, of a module's parameters."""
    if callable(examples):
        examples = drawn.samples("reference", examples, count=1)
    if examples is None and isinstance(kernel, torch.nn.Module):
        examples = list(kernel.parameters())
    devices = (x.device for x in tree_leaves(examples) if torch.is_tensor(x))
    return next((str(x) for x in devices if x.type not in ("cpu", "meta")), "cpu")


def placement_of(calls: Sequence[Mapping[str, Any]], parameters: Any, device: str) -> Placement:
    """Where an example mixes devices, the tensors that it has on the CPU stay there."""
    tensors = [(name, x) for call in calls for name, x in call.items() if torch.is_tensor(x)]
    is_mixed = any(not x.is_cpu for name, x in tensors if name not in parameters)
    return Placement(device, {name for name, x in tensors if x.is_cpu and is_mixed})
