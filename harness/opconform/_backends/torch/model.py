"""A user's module or function, as check_model runs and exports it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from opconform._backends.onnx.interface import Interface
from opconform._spec import Array
from opconform._spec.torch_arrays import to_numpy, to_torch
from opconform._torch_private import tree_leaves
from opconform._verdict import Move, moved, reference_run


class TorchModel:
    """Inputs go to the devices of the examples. A module runs in evaluation mode."""

    def __init__(self, model: Callable[..., Any], examples: Sequence[Any]) -> None:
        self._module = model if isinstance(model, torch.nn.Module) else _Function(model)
        self._devices = [x.device if isinstance(x, torch.Tensor) else "cpu" for x in examples]

    def run(self, inputs: Sequence[Array], move: Move | None = None) -> list[Array]:
        with self._evaluating(), torch.no_grad(), reference_run("float64", move):
            if move is None:
                returned = self._module(*self._tensors(inputs))
            else:
                weights = {
                    name: to_torch(moved(to_numpy(weight))).to(weight.device)
                    for name, weight in self._module.named_parameters()
                }
                arguments = self._tensors(list(map(moved, inputs)))
                returned = torch.func.functional_call(self._module, weights, arguments)
        outputs = [leaf for leaf in tree_leaves(returned) if leaf is not None]
        if not outputs or not all(isinstance(x, torch.Tensor) for x in outputs):
            raise TypeError(f"it must return tensors, not {returned!r:.200}")
        return [to_numpy(output).copy() for output in outputs]

    def export(
        self, inputs: Sequence[Array], wanted: Interface, exporter: str, fold: bool
    ) -> bytes:
        from .exporters import export

        with self._evaluating():
            model = export(self._module, self._tensors(inputs), wanted, exporter, fold)
        return model.SerializeToString()

    def _tensors(self, inputs: Sequence[Array]) -> tuple[torch.Tensor, ...]:
        return tuple(to_torch(x.copy()).to(device) for x, device in zip(inputs, self._devices))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self._module.modules()}
        self._module.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)
