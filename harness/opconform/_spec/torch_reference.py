"""opconform.torch_reference: a torch function as a reference, with its gradient from autograd."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .case import as_list
from .dtypes import Array


class TorchReference:
    """A function of torch tensors, wrapped to take and give numpy arrays as any reference does."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *inputs: Array | None, **attrs: Any) -> list[Any]:
        import torch

        # The tensors share the arrays' memory, so an update in place shows in the arrays.
        with torch.no_grad():
            returned = self.function(
                *(x if x is None else torch.from_numpy(x) for x in inputs), **attrs
            )
        return [x.numpy(force=True) if torch.is_tensor(x) else x for x in as_list(returned)]

    def gradient(self, op: Any, cotangent: Array, /, *inputs: Any, **attrs: Any) -> list[Array]:
        """The gradient function of the Operator `op`, whose reference this is."""
        import torch

        if op.judge:
            del attrs["outputs"]
        variadic_count = len(inputs) - len(op.inputs) + 1
        specs = [s for s in op.inputs for _ in range(variadic_count if s.variadic else 1)]
        leaves, arguments = [], []
        with torch.enable_grad():
            for spec, array in zip(specs, inputs):
                tensor = None if array is None else torch.from_numpy(array)
                if tensor is not None and spec.grad and tensor.is_floating_point():
                    leaves.append(tensor.requires_grad_())
                    tensor = tensor.clone()  # Autograd forbids updating a leaf.
                arguments.append(tensor)
            returned = as_list(self.function(*arguments, **attrs))
            output = op.with_updated(returned, {s.name: x for s, x in zip(specs, arguments)})[0]
            if not output.requires_grad:
                return [np.zeros(leaf.shape) for leaf in leaves]
            # Of a scalar, since passing a cotangent makes torch import sympy.
            total = (output * torch.from_numpy(cotangent)).sum()
        return [x.numpy() for x in torch.autograd.grad(total, leaves, materialize_grads=True)]


def torch_reference(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a reference of a function of float64 torch tensors. Autograd gives its gradient."""
    return TorchReference(function)
