"""What is asked of an ONNX model, apart from its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from opconform._spec import Array

from .values import is_sequence, tensor_type

DynamicAxes = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class Interface:
    """The names, dynamic axes and opset that an ONNX model must have. None leaves a part open."""

    input_names: Sequence[str]
    output_names: Sequence[str]
    dynamic_axes: DynamicAxes = field(default_factory=dict)
    opset: int | None = None
    keep_initializers_as_inputs: bool | None = None


def numbered_axes(name: str, axes: Sequence[int]) -> dict[int, str]:
    return {axis: f"{name}_{axis}" for axis in axes}


def fed_values(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    initializers = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initializers]


def fed_inputs(model: onnx.ModelProto) -> list[str]:
    return [value.name for value in fed_values(model)]


def checker_problem(model: onnx.ModelProto) -> str | None:
    """For an export. Runtimes take files that it rejects, such as their optimised ones."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"onnx.checker rejects the model: {str(error).strip()}"
    return None


def interface_problem(model: onnx.ModelProto, wanted: Interface) -> str | None:
    opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), None)
    if None not in (opset, wanted.opset) and opset != wanted.opset:
        return f"the model has opset {opset}, not {wanted.opset}"
    if (names := fed_inputs(model)) != list(wanted.input_names):
        lost = " (unused, or frozen into a constant?)" * (len(names) < len(wanted.input_names))
        return f"the model's inputs are {names}, not {list(wanted.input_names)}{lost}"
    if (names := [value.name for value in model.graph.output]) != list(wanted.output_names):
        return f"the model's outputs are {names}, not {list(wanted.output_names)}"
    inputs = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if wanted.keep_initializers_as_inputs not in (None, tensor.name in inputs):
            kept = "is" if tensor.name in inputs else "is not"
            return f"the initializer {tensor.name} {kept} among the model's inputs"
    # Not initializers, among which an output stands once it is folded into a constant.
    for value in (value for value in model.graph.input if value.name in wanted.input_names):
        shape = declared_shape(value)
        for axis in wanted.dynamic_axes.get(value.name, ()):
            if shape and isinstance(shape[axis], int):
                return f"axis {axis} of {value.name} is frozen at {shape[axis]}"
    return None


def input_problem(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> str | None:
    """Why these values do not fit the inputs of their names."""
    for value in (value for value in model.graph.input if value.name in feeds):
        given, code = feeds[value.name], tensor_type(value).elem_type
        for fed in given if is_sequence(value) else [given]:
            if code and fed.dtype != (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)):
                wanted, had = ("strings" if x.kind == "O" else x for x in (dtype, fed.dtype))
                return f"the model takes {value.name} as {wanted}, and not as {had}"
            if not _fits(fed, shape := declared_shape(value)):
                return f"the model takes {value.name} as {shape}, and not as {list(fed.shape)}"
    return None


def shape_problem(model: onnx.ModelProto, outputs: Sequence[Any]) -> str | None:
    """ONNX Runtime only warns of an output that is not as declared. Other runtimes rely on it."""
    for value, output in zip(model.graph.output, outputs):
        if not (is_sequence(value) or _fits(output, shape := declared_shape(value))):
            return f"the model declares {value.name} as {shape}, but it is {list(output.shape)}"
    return None


def _fits(tensor: Array, shape: Sequence[int | str] | None) -> bool:
    return shape is None or (
        len(shape) == tensor.ndim
        and all(isinstance(a, str) or a == b for a, b in zip(shape, tensor.shape))
    )


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str] | None:
    """A dynamic axis has its label, which may be empty. Some tools write -1 for one."""
    tensor = tensor_type(value)
    if not tensor.HasField("shape"):
        return None
    axes = tensor.shape.dim
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param for x in axes
    ]
