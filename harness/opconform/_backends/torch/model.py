"""A user's module or function, as check_model runs and exports it."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from opconform._backends.onnx.interface import Interface
from opconform._spec import Array
from opconform._spec.torch_arrays import to_numpy, to_torch
from opconform._torch_private import PlainDispatchMode, decomposition, tree_leaves
from opconform._verdict import Steps

from .settings import CallersSettings, declared_arithmetic

BATCH_NORMS = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d


class TorchModel:
    """A user's module or function, to be run and exported in a worker.

    Inputs go to the devices of the examples. A module runs in evaluation mode.

    They go by `names` if those are all the model's own parameters, and otherwise by position.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        examples: Sequence[Any],
        names: Sequence[str] = (),
        arithmetic: str = "float32",
    ) -> None:
        is_module = isinstance(model, torch.nn.Module)
        own = _parameters(model.forward if isinstance(model, torch.nn.Module) else model)
        by_name = set(names) <= set(own) and list(names) != own[: len(names)]
        self._module: Any = model if is_module and not by_name else _Call(model, names, by_name)
        self._devices = [x.device if isinstance(x, torch.Tensor) else "cpu" for x in examples]
        device = next((str(x) for x in self._devices if str(x) != "cpu"), "cpu")
        self._settings, self._arithmetic = CallersSettings.of_this_thread(device), arithmetic

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return _outputs(self._returned(inputs))

    def output_keys(self, inputs: Sequence[Array]) -> list[str]:
        """There are none unless it returns a dict."""
        returned = self._returned(inputs)
        items = returned.items() if isinstance(returned, Mapping) else ()
        return [key for key, value in items if value is not None]

    def steps(self, inputs: Sequence[Array], steps: Steps) -> tuple[Steps, list[Array]]:
        """Adds the inputs and each step's result that is no weight. Also gives the outputs."""
        weights = {x.untyped_storage().data_ptr() for x in self._module.parameters()}

        def see(key: str, x: torch.Tensor) -> None:
            if x.is_floating_point() and x.untyped_storage().data_ptr() not in weights:
                steps.add(key, to_numpy(x), str(x.dtype).removeprefix("torch."))

        outputs = _outputs(self._watch(inputs, see))
        for name, x in _weights(self._module) if steps.weights is not None else ():
            if x.is_floating_point() and x.layout == torch.strided:
                steps.add_weight(name, to_numpy(x))
        return steps, outputs

    def roundings(self, inputs: Sequence[Array]) -> set[str]:
        """The dtypes of the inputs and of every step, and "quantised" if a step quantises."""
        found: set[str] = set()

        def see(key: str, x: torch.Tensor) -> None:
            found.add(str(x.dtype).removeprefix("torch."))
            found.update(["quantised"] * ("quantize" in key or "round" in key))

        self._watch(inputs, see)
        return found

    def export(
        self,
        inputs: Sequence[Array],
        wanted: Interface,
        exporter: str,
        fold: bool,
        options: Mapping[str, Any],
    ) -> bytes:
        from .exporters import export

        with self._evaluating():
            model = export(self._module, self._tensors(inputs), wanted, exporter, fold, options)
        return model.SerializeToString()

    def _returned(self, inputs: Sequence[Array]) -> Any:
        with self._evaluating(), torch.no_grad():
            return self._settings.with_autocast(self._module)(*self._tensors(inputs))

    def _watch(self, inputs: Sequence[Array], see: Callable[[str, torch.Tensor], object]) -> Any:
        tensors, steps = self._tensors(inputs), _Steps(see)
        steps.show(tensors, "input")
        with self._evaluating(), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), steps:
            return self._settings.with_autocast(self._module)(*tensors)

    def _tensors(self, inputs: Sequence[Array]) -> tuple[torch.Tensor, ...]:
        return tuple(to_torch(x.copy()).to(device) for x, device in zip(inputs, self._devices))

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self._module.modules()}
        with contextlib.suppress(NotImplementedError):  # An exported program has only one mode.
            self._module.eval()
        try:
            with declared_arithmetic(self._arithmetic), self._settings.applied():
                yield
        finally:
            for module, training in modes.items():
                module.training = training


def _outputs(returned: Any) -> list[Array]:
    outputs = [leaf for leaf in tree_leaves(returned) if leaf is not None]
    if not outputs or not all(isinstance(x, torch.Tensor) for x in outputs):
        raise TypeError(f"it must return tensors, not {returned!r:.200}")
    return [to_numpy(output).copy() for output in outputs]


def _weights(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """With the bias that each batch norm becomes when it is folded into the layer before it."""
    yield from itertools.chain(module.named_parameters(), module.named_buffers())
    for name, norm in module.named_modules():
        if isinstance(norm, BATCH_NORMS) and norm.affine and norm.track_running_stats:
            assert norm.running_var is not None and norm.running_mean is not None
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            yield f"{name}.folded", norm.bias - gain * norm.running_mean


class _Steps(PlainDispatchMode):
    """Shows each tensor that a step gives, under a running number and the step's name."""

    def __init__(self, see: Callable[[str, torch.Tensor], object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._see, self._numbers = see, itertools.count()

    def show(self, results: Any, step: str) -> None:
        for x in tree_leaves(results):
            if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_complex():
                self._see(f"{next(self._numbers)} {step}", x)

    def __torch_dispatch__(self, step: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # An export may spell a norm out. Its tensors are then matched with these.
        if step.name().endswith("layer_norm") and (formula := decomposition(step)):
            with self:
                formula(*args, **kwargs or {})
        self.show(results := step(*args, **kwargs or {}), step.name())
        return results


class _Call(torch.nn.Module):
    """A function, a method or a module, as a module that takes its inputs by position."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str], by_name: bool) -> None:
        super().__init__()
        # As a submodule, the owner of a method has its parameters exported.
        owner = getattr(function, "__self__", function)
        self.wrapped_model = owner if isinstance(owner, torch.nn.Module) else None
        self._function, self._names = [function], list(names) if by_name else None

    def forward(self, *inputs: torch.Tensor) -> Any:
        (function,) = self._function
        return function(**dict(zip(self._names, inputs))) if self._names else function(*inputs)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Those that can be given by name."""
    with contextlib.suppress(ValueError):
        found = inspect.signature(function).parameters.values()
        return [x.name for x in found if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    return []
