"""An operator described by nothing but a reference and example calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opconform._backends.torch.tensors import to_numpy
from opconform._cases.near_examples import Example, NearExamples
from opconform._spec import Input, Operator, Output, as_list
from opconform._spec.dtypes import DTYPES, FLOATS, Array, dtype_name, is_float, widen
from opconform._spec.errors import DescriptionError, InvalidInput, UsageError, describe_error
from opconform._spec.torch_reference import TorchReference

from .calls import Function, is_tensor, read_calls


@dataclass(frozen=True)
class Described:
    op: Operator
    kernel: Function  # Called as the operator's implementations are.
    dtypes: list[str]  # Those of the examples.
    notes: list[str]
    device: str  # The one that the examples lie on.


def describe(reference: Function, kernel: Function, examples: Sequence[Any]) -> Described:
    name = getattr(reference, "__name__", "")
    name = name if name.isidentifier() else "reference"
    form = read_calls(reference, examples)
    calls, input_names, attrs, as_written = form.flat, form.inputs, form.attrs, form.as_written
    arrays = [{key: _array(key, call[key]) for key in input_names} for call in calls]
    dtypes = [_tested_dtype(inputs) for inputs in arrays]
    known = [
        Example(
            {key: None if x is None else widen(x) for key, x in inputs.items()},
            {attr.name: attr.coerce(call[attr.name]) for attr in attrs},
        )
        for inputs, call in zip(arrays, calls)
    ]
    kinds = (
        ["torch", "numpy"] if any(map(torch.is_tensor, calls[0].values())) else ["numpy", "torch"]
    )
    if isinstance(reference, TorchReference):
        reference, kinds = reference.function, ["torch"]
    kind, outputs, unreturned = _try_reference(name, as_written(reference), known, kinds)
    function = _rejecting(as_written(reference, unreturned))
    function = TorchReference(function) if kind == "torch" else function

    marked = {k for call in calls for k, x in call.items() if getattr(x, "requires_grad", False)}
    fixed = {
        key: _fixed_dtype(key, [inputs[key] for inputs in arrays], dtypes) for key in input_names
    }
    outputs = [replace(out, dtype=fixed.get(out.name, out.dtype)) for out in outputs]
    is_real = any((out.dtype or dtypes[0]) in FLOATS and out.grad is not False for out in outputs)
    generator = NearExamples(function, known)
    op = Operator(
        name,
        inputs=[
            Input(
                key,
                grad=is_real and key in (marked or input_names),
                dtype=fixed[key],
                optional=any(inputs[key] is None for inputs in arrays),
            )
            for key in input_names
        ],
        outputs=outputs,
        attrs=attrs,
        reference=function,
        generator=generator,
        dtypes=FLOATS if dtypes[0] in FLOATS else list(dict.fromkeys(dtypes)),
    )
    notes = [f"the reference was run with {kind}", *generator.notes()]
    if isinstance(kernel, torch.nn.Module) and any(x.requires_grad for x in kernel.parameters()):
        notes.append("the gradients of the kernel's parameters were not checked")
    devices = (str(x.device) for call in calls for x in call.values() if torch.is_tensor(x))
    device = next((name for name in devices if name != "cpu"), "cpu")
    return Described(op, as_written(kernel, unreturned), list(dict.fromkeys(dtypes)), notes, device)


def _array(name: str, value: Any) -> Array | None:
    if value is None:
        return None
    if not is_tensor(value) or str(value.dtype).removeprefix("torch.") not in DTYPES:
        found = getattr(value, "dtype", type(value).__name__)
        raise UsageError(f"{name} must be a tensor of {', '.join(DTYPES)}, not {found}")
    return np.array(to_numpy(value) if torch.is_tensor(value) else value)


def _tested_dtype(inputs: Mapping[str, Array | None]) -> str:
    present = [x for x in inputs.values() if x is not None]
    return dtype_name(next(filter(is_float, present), present[0]))


def _fixed_dtype(name: str, arrays: Sequence[Array | None], tested: Sequence[str]) -> str | None:
    """None for an input that follows the dtype under test."""
    pairs = [(dtype_name(x), dtype) for x, dtype in zip(arrays, tested) if x is not None]
    if all(own == dtype for own, dtype in pairs):
        return None
    if len({own for own, _ in pairs}) > 1:
        raise UsageError(f"{name} must have one dtype in all examples, or that of the first input")
    return pairs[0][0]


def _rejecting(reference: Function) -> Function:
    """Once it has taken the examples, whatever a reference raises on counts as forbidden."""

    def call(*inputs: Any, **attrs: Any) -> Any:
        try:
            return reference(*inputs, **attrs)
        except Exception as error:
            raise InvalidInput(describe_error(error)) from error

    return call


def _try_reference(
    name: str, reference: Function, examples: Sequence[Example], kinds: Sequence[str]
) -> tuple[str, list[Output], list[str]]:
    """The kind of tensor that it takes, its outputs, and the inputs that it updates unreturned."""
    errors = []
    for kind in kinds:
        try:
            found = [_outputs(reference, example, kind) for example in examples]
        except Exception as error:
            errors.append(f"with {kind}, {describe_error(error)}")
        else:
            return kind, *max(found, key=_richness)
    problem = f"its reference fails on an example in float64: {'; '.join(errors)}"
    raise DescriptionError(name, problem)


def _richness(found: tuple[list[Output], list[str]]) -> tuple[int, int]:
    return len(found[0]), sum(output.grad is None for output in found[0])


def _outputs(reference: Function, example: Example, kind: str) -> tuple[list[Output], list[str]]:
    def fresh(array: Array) -> Any:
        if kind == "numpy":
            return array.copy()
        # numpy's functions take a torch tensor too, but not one that needs a gradient.
        return torch.tensor(array, requires_grad=is_float(array)).clone()

    def plain(value: Any) -> Array:
        if torch.is_tensor(value) != (kind == "torch"):
            raise TypeError(f"it returned a {type(value).__name__}")
        return to_numpy(value) if kind == "torch" else np.asarray(value)

    inputs = {key: None if x is None else fresh(x) for key, x in example.inputs.items()}
    call = TorchReference(reference).on_tensors if kind == "torch" else reference
    with np.errstate(all="ignore"):
        returned = as_list(call(*inputs.values(), **example.attrs))
    updated = {
        id(inputs[key]): key
        for key, before in example.inputs.items()
        if before is not None and plain(inputs[key]).tobytes() != before.tobytes()
    }
    outputs = []
    for number, value in enumerate(returned):
        name = updated.pop(id(value), "result" if len(returned) == 1 else f"result_{number}")
        dtype = dtype_name(plain(value))
        if dtype not in DTYPES:
            raise TypeError(f"it returned {dtype} values")
        is_detached = number and kind == "torch" and not value.requires_grad
        grad = False if is_detached else None
        outputs.append(Output(name, dtype=None if dtype in FLOATS else dtype, grad=grad))
    if not (outputs or updated):
        raise TypeError("it returned nothing and updated no input")
    return outputs + [Output(key) for key in updated.values()], list(updated.values())
