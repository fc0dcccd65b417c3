"""Teaching both of torch's ONNX exporters the node of a native kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import onnx
import onnxscript
import torch
from onnx.defs import OpSchema

from opconform._backends.native import FILLER, NativeLibrary, native_kernels, node_inputs, node_type
from opconform._spec import Operator
from opconform._spec.dtypes import ONNX_DTYPES
from opconform._spec.torch_arrays import torch_dtype_name
from opconform._torch_private import register_translation

from .library import NAMESPACE, flatten, native_operator, traced_shapes

OLDEST_OPSET = 9


def register_nodes() -> None:
    """Registers the node of each native kernel that is known so far."""
    for op, library in native_kernels():
        register_node(op, library)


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
    register_translation(operator, dynamo)


def _dynamo_node(op: Operator, arguments: Sequence[Any]) -> Any:
    empty = onnx.numpy_helper.from_array(FILLER)
    filler = functools.partial(onnxscript.opset18.Constant, value=empty)
    inputs, absent = node_inputs(flatten(arguments[:-1]), filler)
    names = [f"value_{i}" for i in range(len(inputs) + len(op.outputs))]
    parameters = [OpSchema.FormalParameter(name, name) for name in names]
    codes = sorted({*ONNX_DTYPES, empty.data_type})
    types = [f"tensor({onnx.TensorProto.DataType.Name(code).lower()})" for code in codes]
    texts = {"attributes": arguments[-1], "absent": absent}
    schema = OpSchema(
        node_type(op.name),
        NAMESPACE,
        1,
        inputs=parameters[: len(inputs)],
        outputs=parameters[len(inputs) :],
        type_constraints=[(name, types, "") for name in names],
        attributes=[OpSchema.Attribute(name, OpSchema.AttrType.STRING) for name in texts],
    )
    node = onnxscript.values.Op(onnxscript.values.Opset(NAMESPACE, 1), schema.name, schema)
    return node(*inputs, **texts)


def _legacy_node(op: Operator, library: NativeLibrary, graph: Any, arguments: Sequence[Any]) -> Any:
    attributes = arguments[-1].node().s("value")
    inputs = _legacy_tensors(op, arguments)
    filled, absent = node_inputs(inputs, lambda: graph.op("Constant", value_t=torch.tensor(FILLER)))
    outputs = graph.op(
        f"{NAMESPACE}::{node_type(op.name)}",
        *filled,
        absent_s=absent,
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
