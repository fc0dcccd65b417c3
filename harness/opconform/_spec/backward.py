"""An operator's backward pass as an operator itself, whose gradients are of second order."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .case import Case, as_list
from .dtypes import cast, dtype_name, is_float
from .errors import NoGradient, past_refusing
from .operator import Input, Operator, Output
from .requests import DoubleBackward
from .torch_reference import TorchReference


@dataclass(frozen=True)
class _Forward:
    """The operator, and how the arguments of its backward pass are laid out for one case."""

    op: Operator
    dtype: str
    inputs: Sequence[str]
    differentiated: Sequence[str]  # The outputs whose cotangents follow the inputs.
    leaves: Sequence[str]

    def split(self, tensors: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        cotangents = dict(zip(self.differentiated, tensors[len(self.inputs) :]))
        return dict(zip(self.inputs, tensors)), cotangents

    def by_gradient_function(self, /, *arrays: Any, **attrs: Any) -> list[Any]:
        assert self.op.gradient is not None
        inputs, cotangents = self.split(arrays)
        first = self.op.cotangent_argument(cotangents, self.dtype)
        gradients = self.op.gradient(first, *self.op.arguments(inputs), **attrs)
        return [x for x in as_list(gradients) if x is not None]

    def by_autograd(self, function: Callable[..., Any], /, *tensors: Any, **attrs: Any) -> Any:
        import torch

        inputs, cotangents = self.split(tensors)
        with torch.enable_grad():
            leaves = [inputs[name].requires_grad_() for name in self.leaves]
            inputs = {name: x.clone() for name, x in inputs.items()}  # It may update them.
            returned = as_list(function(*self.op.arguments(inputs), **attrs))
            given = self.op._with_absent(self.op.with_updated(returned, inputs))
            pairs = []
            for spec, output in zip(self.op.outputs, given):
                if spec.name in cotangents and output is None:
                    raise NoGradient(spec.name)
                if spec.name in cotangents and output.requires_grad:
                    pairs.append((output, cotangents[spec.name]))
            if not pairs:
                return list(map(torch.zeros_like, leaves))
            outputs, upstream = zip(*pairs)
            with past_refusing():
                return torch.autograd.grad(
                    outputs, leaves, upstream, create_graph=True, materialize_grads=True
                )


@dataclass(frozen=True, eq=False, kw_only=True)
class Backward(Operator):
    """Takes another operator's inputs and cotangents, and gives the gradients of its inputs."""

    forward: _Forward

    def of_kernel(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """The backward pass of a torch kernel of the other operator."""
        return functools.partial(self.forward.by_autograd, kernel)


def as_run(op: Operator, case: Case) -> tuple[Operator, Case]:
    """The operator and the case that are really run and judged: as given, or their Backward."""
    if not DoubleBackward.of(case):
        return op, case
    cotangents, leaves = op.cotangents(case), op.differentiable(case)
    forward = _Forward(op, case.dtype, list(case.inputs), list(cotangents), leaves)
    inputs = {**case.inputs, **{f"cotangent_of_{name}": x for name, x in cotangents.items()}}
    reference: Callable[..., Any] = forward.by_gradient_function
    if op.has_autograd and isinstance(op.reference, TorchReference):
        reference = TorchReference(functools.partial(forward.by_autograd, op.reference.function))
    outputs = {f"backward_{name}": case[name] for name in leaves}
    terms = op.accumulation(case) if op.accumulation else None
    backward = Backward(
        f"{op.name}_backward",
        inputs=[_input(op, case, name, x) for name, x in inputs.items()],
        outputs=[Output(name, dtype=dtype_name(x), grad=True) for name, x in outputs.items()],
        attrs=op.attrs,
        reference=reference,
        generator=op.generator,
        dtypes=op.dtypes,
        accumulation=(lambda _: terms) if terms else None,
        forward=forward,
    )
    first, *later = _directions(outputs, case.seed).items()
    changes = {"inputs": inputs, "cotangent": first[1], "later_cotangents": dict(later)}
    return backward, replace(case, op=backward.name, options={}, **changes)


def _input(op: Operator, case: Case, name: str, tensor: Any) -> Input:
    spec = op.input(name) if name in case.inputs else Input(name, grad=is_float(tensor))
    return Input(name, grad=spec.grad, dtype=dtype_name(tensor), moved=spec.moved)


def _directions(gradients: Mapping[str, Any], seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, 5])
    return {
        name: cast(rng.standard_normal(x.shape), dtype_name(x)) for name, x in gradients.items()
    }
