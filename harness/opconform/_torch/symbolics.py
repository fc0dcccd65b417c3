"""Teaching both of torch's ONNX exporters the node of a native kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxscript
import torch
from onnx.defs import OpSchema
from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

from .._dtypes import ONNX_CODES
from .._native import NativeLibrary, node_type
from .._operator import Operator
from .library import NAMESPACE, flatten, native_operator, traced_shapes
from .tensors import torch_dtype_name

OLDEST_OPSET = 9


@functools.cache
def register_node(op: Operator, library: NativeLibrary) -> None:
    operator = native_operator(op, library)

    def legacy(graph: Any, *arguments: Any) -> Any:
        return _legacy_node(op, library, graph, arguments)

    def dynamo(*arguments: Any) -> Any:
        return _dynamo_node(op, arguments)

    torch.onnx.register_custom_op_symbolic(  # type: ignore[attr-defined]
        operator.name(), legacy, OLDEST_OPSET
    )
    # This is the table that every export reads; custom_translation_table serves only one call.
    onnx_impl(operator, no_compile=True)(dynamo)


def _present(inputs: Sequence[Any], absent: Any) -> list[Any]:
    """ONNX Runtime takes no gap among a custom node's inputs, so `absent()` fills it."""
    last = max(position for position, value in enumerate(inputs) if value is not None)
    return [absent() if value is None else value for value in inputs[: last + 1]]


def _dynamo_node(op: Operator, arguments: Sequence[Any]) -> Any:
    empty = onnx.numpy_helper.from_array(np.zeros(0, bool))
    inputs = _present(flatten(arguments[:-1]), lambda: onnxscript.opset18.Constant(value=empty))
    names = [f"value_{i}" for i in range(len(inputs) + len(op.outputs))]
    parameters = [OpSchema.FormalParameter(name, name) for name in names]
    types = [f"tensor({onnx.TensorProto.DataType.Name(c).lower()})" for c in ONNX_CODES.values()]
    schema = OpSchema(
        node_type(op.name),
        NAMESPACE,
        1,
        inputs=parameters[: len(inputs)],
        outputs=parameters[len(inputs) :],
        type_constraints=[(name, [*types, "tensor(bool)"], "") for name in names],
        attributes=[OpSchema.Attribute("attributes", OpSchema.AttrType.STRING)],
    )
    node = onnxscript.values.Op(onnxscript.values.Opset(NAMESPACE, 1), schema.name, schema)
    return node(*inputs, attributes=arguments[-1])


def _legacy_node(op: Operator, library: NativeLibrary, graph: Any, arguments: Sequence[Any]) -> Any:
    attributes = arguments[-1].node().s("value")
    inputs = _legacy_tensors(op, arguments)
    outputs = graph.op(
        f"{NAMESPACE}::{node_type(op.name)}",
        *_present(inputs, lambda: graph.op("Constant", value_t=torch.zeros(0, dtype=torch.bool))),
        attributes_s=attributes,
        outputs=len(op.outputs),
    )
    # Left alone, the exporter would take the example's output shapes for fixed ones.
    traced = _legacy_tensors(op, list(graph.original_node.inputs()))
    examples = [x and (torch_dtype_name(x.type().dtype()), x.type().sizes()) for x in traced]
    known = [
        x and (x.type().varyingSizes() or [None] * x_traced.type().dim())
        for x, x_traced in zip(inputs, traced)
    ]
    shapes = traced_shapes(library, op.name, examples, known, attributes, lambda key: None)
    for output, original, (_, shape) in zip(
        outputs if len(op.outputs) > 1 else [outputs], graph.original_node.outputs(), shapes
    ):
        output.setType(original.type().with_sizes(shape))
    return outputs


def _legacy_tensors(op: Operator, arguments: Sequence[Any]) -> list[Any]:
    groups = [list(x.node().inputs()) if s.variadic else x for s, x in zip(op.inputs, arguments)]
    values: list[Any] = flatten(groups)
    return [None if x.node().mustBeNone() else x for x in values]
