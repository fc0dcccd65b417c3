"""What a reference does on the examples: the tensors that it takes, gives, updates and ignores."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opconform._spec import Output, as_list
from opconform._spec.dtypes import DTYPES, FLOAT8, FLOATS, Array, cast, dtype_name, is_float, widen
from opconform._spec.errors import DescriptionError, describe_error, outside_frames
from opconform._spec.torch_arrays import to_numpy, to_torch, torch_dtype_name
from opconform._spec.torch_reference import TorchReference
from opconform._torch_private import was_updated

from .calls import Function, Unlike
from .example import Example
from .reference import Reference, same_results

NARROW = ("float16", "bfloat16", *FLOAT8)


@dataclass(frozen=True)
class Behaviour:
    """How a reference behaves. An output that follows the dtype under test has no `dtype`."""

    kind: str  # "torch" or "numpy".
    outputs: list[Output]
    updated: list[str]
    unreturned: list[str]  # Those of the updated inputs that it does not return.
    constants: list[str]  # The inputs in which it cannot be differentiated.
    upcasts: bool  # Whether it says that it computes in float32. A numpy reference counts so.


def try_reference(
    name: str, reference: Function, examples: Sequence[Example], kinds: Sequence[str]
) -> Behaviour:
    errors = []
    for kind in kinds:
        try:
            found = [_behaviour(reference, example, kind) for example in examples]
        except Exception as error:
            errors.append(f"with {kind}, {describe_error(error)}\n{outside_frames(error)}".rstrip())
            continue
        if len({tuple((x.name, x.dtype) for x in each.outputs) for each in found}) > 1:
            raise Unlike("the reference must give the same outputs in every call")
        richest = max(found, key=lambda each: sum(x.grad is None for x in each.outputs))
        return replace(richest, constants=[name for each in found for name in each.constants])
    problem = "its reference fails on an example in float64: " + "\n".join(errors)
    raise DescriptionError(name, problem)


def _behaviour(reference: Function, example: Example, kind: str) -> Behaviour:
    floats = [name for name, x in example.present.items() if is_float(x)]

    def takes_a_gradient(name: str) -> bool:
        with contextlib.suppress(RuntimeError):
            return bool(_run(reference, example, kind, [name]))
        return False

    try:
        return _run(reference, example, kind, floats)
    except RuntimeError as error:
        # numpy's functions take a torch tensor too, but not one that needs a gradient.
        if kind == "numpy" or "numpy()" in str(error):
            raise
    # Autograd refuses some inputs, such as a running mean, and all beside an `out=`.
    return _run(reference, example, kind, list(filter(takes_a_gradient, floats)))


def _run(reference: Function, example: Example, kind: str, leaves: Collection[str]) -> Behaviour:
    def fresh(name: str, array: Array) -> Any:
        array = widen(array) if is_float(array) else array.copy()
        if kind == "numpy":
            return array
        return to_torch(array).requires_grad_(name in leaves).clone()

    def plain(value: Any) -> Array:
        if torch.is_tensor(value) != (kind == "torch"):
            raise TypeError(f"it returned a {type(value).__name__}")
        return to_numpy(value) if kind == "torch" else np.asarray(value)

    def was_written(value: Any, before: Array) -> bool:
        """An output buffer may hold the right answer already."""
        return not np.array_equal(widen(plain(value)), widen(before), equal_nan=True) or (
            kind == "torch" and was_updated(value)
        )

    inputs: dict[str, Any] = {
        key: None if x is None else fresh(key, x) for key, x in example.inputs.items()
    }
    steps = {key: getattr(x, "grad_fn", None) for key, x in inputs.items()}
    wide = TorchReference(reference)
    call = wide.on_tensors if kind == "torch" else reference
    with np.errstate(all="ignore"):
        returned = as_list(call(*inputs.values(), **example.attrs))
    updated = [key for key, before in example.present.items() if was_written(inputs[key], before)]
    unreturned = {id(inputs[key]): key for key in updated}
    outputs = []
    for number, value in enumerate([*returned, *(inputs[key] for key in updated)]):
        if number >= len(returned) and id(value) not in unreturned:
            continue
        name = unreturned.pop(id(value), "result" if len(returned) == 1 else f"result_{number}")
        dtype = dtype_name(plain(value))
        if dtype not in DTYPES:
            raise TypeError(f"it returned {dtype} values")
        # An update under no_grad, as an optimiser's is, leaves the tensor's last step as it was.
        is_detached = kind == "torch" and (
            not value.requires_grad or value.grad_fn is steps.get(name)
        )
        outputs.append(
            Output(
                name, dtype=None if dtype in FLOATS else dtype, grad=False if is_detached else None
            )
        )
    if not outputs:
        raise TypeError("it returned nothing and updated no input")
    constants = [key for key in example.present if key not in leaves]
    names, upcasts = [x.name for x in outputs[len(returned) :]], wide.upcasts or kind == "numpy"
    return Behaviour(kind, outputs, updated, names, constants, upcasts)


def unread_inputs(
    reference: Reference, examples: Sequence[Example], updated: Collection[str]
) -> list[str]:
    """Workspaces, which it would take as None too, and outputs that it overwrites whole."""

    def is_unread(name: str, example: Example, usual: Sequence[Array] | None) -> bool:
        array = example.present[name]
        other = (
            np.full_like(array, np.nan) if is_float(array) else cast(array == 0, dtype_name(array))
        )
        trials = [other] if name in updated else [other, None]
        return bool(array.size and usual) and all(
            same_results(reference.results(example.with_inputs({name: x})), usual) for x in trials
        )

    usual = {example: reference.results(example) for example in examples}
    return [
        name
        for name in examples[0].inputs
        if (given := [x for x in examples if name in x.present])
        and all(is_unread(name, x, usual[x]) for x in given)
    ]


def with_natural_dtypes(
    outputs: Sequence[Output], reference: Function, calls: Sequence[Example], tested: str
) -> tuple[list[Output], dict[str, set[str]]]:
    """Fixes the dtype of an output that a torch reference casts, and lists those that may be wider.

    One is wider if the reference leaves it so, on the examples as given or in 16 bits. A later
    output may always be float32, as statistics are.
    """
    as_given = [_natural_dtypes(reference, x, outputs) for x in calls]
    in_16_bits = _natural_dtypes(reference, calls[0], outputs, tested) if tested in FLOATS else {}
    fixed, wider = [], {}
    for number, output in enumerate(outputs):
        if output.dtype is None and output.name not in calls[0].inputs:
            natural = {found[output.name] for found in as_given if found}
            inputs = {dtype_name(x) for call in calls for x in call.present.values()}
            casts = natural.intersection(NARROW) - (inputs if len(natural) > 1 else {tested})
            if casts and len(natural) > 1:
                raise Unlike(f"{output.name} must have one dtype in every call")
            if casts or tested not in FLOATS:
                output = replace(output, dtype=next(iter(casts or natural), "float32"))
            seen = {*natural, in_16_bits.get(output.name), number > 0 and "float32"}
            wider[output.name] = {"float32", "float64"}.intersection(seen) - {output.dtype}
        fixed.append(output)
    return fixed, {name: dtypes for name, dtypes in wider.items() if dtypes}


def _natural_dtypes(
    reference: Function, call: Example, outputs: Sequence[Output], narrowed: str | None = None
) -> dict[str, str]:
    """Empty if it runs only in float64. Inputs of the dtype `narrowed` become bfloat16."""

    def tensor(array: Array) -> torch.Tensor:
        copy = to_torch(array.copy())
        return copy.bfloat16() if dtype_name(array) == narrowed else copy

    with contextlib.suppress(Exception), torch.no_grad():
        inputs = (x if x is None else tensor(x) for x in call.inputs.values())
        returned = reference(*inputs, **call.attrs)
        return {spec.name: torch_dtype_name(x.dtype) for spec, x in zip(outputs, returned)}
    return {}
