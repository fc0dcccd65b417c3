"""opconform.torch_reference: a torch function as a reference, with its gradient from autograd."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .case import as_list
from .dtypes import Array


class TorchReference:
    """A function of torch tensors, wrapped to take and give numpy arrays as any reference does."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.upcasts = False  # Whether a call has asked for float32.

    def __call__(self, *inputs: Array | None, **attrs: Any) -> list[Any]:
        import torch

        from .torch_arrays import to_numpy, to_torch

        # The tensors share the arrays' memory, so an update in place shows in the arrays.
        with torch.no_grad():
            returned = self.on_tensors(*(x if x is None else to_torch(x) for x in inputs), **attrs)
        return [to_numpy(x) if torch.is_tensor(x) else x for x in returned]

    def on_tensors(self, *inputs: Any, **attrs: Any) -> list[Any]:
        """Calls the function, and keeps it in float64."""
        from torch.nn.attention import SDPBackend, sdpa_kernel

        from .wide_torch import StayWide

        # The verdict can follow the steps of this form of attention.
        with sdpa_kernel(SDPBackend.MATH), StayWide() as mode:
            returned = as_list(self.function(*inputs, **attrs))
        self.upcasts |= mode.has_upcast
        return list(map(mode.unmarked, returned))

    def gradient(
        self, op: Any, cotangent: Array | Mapping[str, Array], /, *inputs: Any, **attrs: Any
    ) -> list[Array]:
        """The gradient function of the Operator `op`, whose reference this is.

        It takes the cotangent of the first output, or several by the names of their outputs.
        """
        import torch

        from .torch_arrays import to_torch

        if op.judge:
            del attrs["outputs"]
        by_name = cotangent if isinstance(cotangent, Mapping) else {op.outputs[0].name: cotangent}
        specs = op.input_specs(len(inputs))
        leaves, arguments = [], []
        with torch.inference_mode(False), torch.enable_grad():
            for spec, array in zip(specs, inputs):
                tensor = None if array is None else to_torch(array)
                if (
                    tensor is not None
                    and spec.grad
                    and tensor.is_floating_point()
                    and tensor.itemsize > 1
                ):
                    leaves.append(tensor.requires_grad_())
                    tensor = tensor.clone()  # Autograd forbids updating a leaf.
                arguments.append(tensor)
            returned = self.on_tensors(*arguments, **attrs)
            outputs = op.with_updated(returned, {s.name: x for s, x in zip(specs, arguments)})
            pairs = [
                (output, to_torch(by_name[spec.name]))
                for spec, output in zip(op.outputs, outputs)
                if spec.name in by_name and output.requires_grad and output.itemsize > 1
            ]
            if not pairs:
                return [np.zeros(leaf.shape) for leaf in leaves]
            outputs, cotangents = zip(*pairs)
            gradients = torch.autograd.grad(outputs, leaves, cotangents, materialize_grads=True)
        return [x.numpy(force=True) for x in gradients]


def torch_reference(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a reference of a function of float64 torch tensors. Autograd gives its gradient."""
    return TorchReference(function)
