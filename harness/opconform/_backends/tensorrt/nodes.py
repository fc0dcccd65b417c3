"""Prepares a model's nodes of the domain "opconform" to be parsed as plugins.

TensorRT asks a plugin for its outputs' number and types before it shows any shape, and the C ABI
plans from shapes. So each node is planned here, on real inputs, and carries the answer.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from opconform._backends.native import COUNTED, Buffer, KernelCall, Planned, host_inputs, node_type
from opconform._spec.dtypes import ONNX_CODES, ONNX_DTYPES, Array

from .one_byte import carry_as_int8
from .profile import Feeds

DOMAIN = "opconform"
# Stands in for an extent that depends on the data. Most kernels accept it on any axis.
UNKNOWN_EXTENT = 2


class Kernel(NamedTuple):
    """The native kernel that one node of a model stands for."""

    library: Path
    name: str


class Signature(NamedTuple):
    """What a plugin knows beforehand. It is equal for all inputs that one engine can take."""

    present: list[int]  # The kernel's inputs that the node has.
    dtypes: list[str]  # Theirs.
    host_values: list[list[int] | None]  # For each of them, if it sizes an output.
    outputs: list[Planned]  # An extent that copies an input's is 0.

    @property
    def is_counted(self) -> bool:
        return any(COUNTED in output.origins for output in self.outputs)

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> "Signature":
        present, dtypes, host_values, outputs = json.loads(text)
        return cls(
            present, dtypes, host_values, [Planned(t, tuple(s), tuple(o)) for t, s, o in outputs]
        )


def kernels_of(libraries: Sequence[Path]) -> dict[str, Kernel]:
    """By node type."""
    return {node_type(n): Kernel(library, n) for library in libraries for n in host_inputs(library)}


def as_plugins(model: ModelProto, feeds: Feeds, kernels: Mapping[str, Kernel]) -> ModelProto:
    model = copy.deepcopy(model)
    own = [node for node in model.graph.node if node.domain == DOMAIN]
    if not own:
        return model
    traced, values = _with_shapes_of(model, feeds), _constants(model) | dict(feeds)
    dtypes: dict[str, str] = {}
    for node in own:
        if node.op_type not in kernels:
            raise ValueError(f"no kernel library has the node {DOMAIN}::{node.op_type}")
        kernel = kernels[node.op_type]
        signature = _plan(node, kernel, _tensor_types(traced), values)
        traced.graph.value_info.extend(
            helper.make_tensor_value_info(name, ONNX_CODES[output.dtype], output.shape)
            for name, output in zip(node.output, signature.outputs)
        )
        _rewrite(node, kernel, signature._replace(outputs=list(map(_general, signature.outputs))))
        dtypes.update(zip(node.input, signature.dtypes))
        dtypes.update(zip(node.output, (output.dtype for output in signature.outputs)))
    carry_as_int8(model, DOMAIN, dtypes)
    return model


def _with_shapes_of(model: ModelProto, feeds: Feeds) -> ModelProto:
    traced = copy.deepcopy(model)
    del traced.graph.output[:], traced.graph.value_info[:]
    for value in traced.graph.input:
        if value.name in feeds:
            code, shape = value.type.tensor_type.elem_type, feeds[value.name].shape
            value.CopyFrom(helper.make_tensor_value_info(value.name, code, shape))
    return traced


def _constants(model: ModelProto) -> dict[str, Array]:
    """Only those that can size an output."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in model.graph.node
        if node.op_type == "Constant"
    }
    integers = {name: t for name, t in tensors.items() if t.data_type == TensorProto.INT64}
    return {name: numpy_helper.to_array(tensor) for name, tensor in integers.items()}


def _tensor_types(model: ModelProto) -> dict[str, tuple[int, list[int]]]:
    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    types = {tensor.name: (tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info):
        if (kind := value.type.tensor_type).HasField("shape"):
            axes = kind.shape.dim
            shape = [a.dim_value if a.HasField("dim_value") else UNKNOWN_EXTENT for a in axes]
            types[value.name] = kind.elem_type, shape
    return types


def _plan(
    node: NodeProto, kernel: Kernel, types: Mapping[str, tuple[int, list[int]]], values: Feeds
) -> Signature:
    on_host = host_inputs(kernel.library)[kernel.name]
    buffers: dict[int, Buffer] = {}
    host: dict[int, Array] = {}
    absent = _absent_inputs(node, types)
    for index, name in enumerate(node.input):
        if name and name not in types:
            raise ValueError(f"{node.op_type}: ONNX cannot infer the rank of its input {name}")
        if not name or index in absent:
            continue
        if index in on_host:
            if name not in values:
                raise ValueError(f"{node.op_type}: {name} must be a constant or a model's input")
            host[index] = np.ascontiguousarray(values[name])
        code, shape = types[name]
        dtype = ONNX_DTYPES.get(code, TensorProto.DataType.Name(code))
        buffers[index] = Buffer(dtype, shape, host[index].ctypes.data if index in host else 0)
    inputs = [buffers.get(index) for index in range(len(node.input))]
    attributes = helper.get_node_attr_value(node, "attributes").decode()
    return Signature(
        list(buffers),
        [buffer.dtype for buffer in buffers.values()],
        [host[index].tolist() if index in host else None for index in buffers],
        KernelCall(kernel.library, kernel.name, inputs, attributes).outputs,
    )


def _absent_inputs(node: NodeProto, types: Mapping[str, tuple[int, list[int]]]) -> list[int]:
    """A node that does not list them marks each with the filler."""
    if any(attribute.name == "absent" for attribute in node.attribute):
        return json.loads(helper.get_node_attr_value(node, "absent"))
    return [i for i, name in enumerate(node.input) if types.get(name) == (TensorProto.BOOL, [0])]


def _general(output: Planned) -> Planned:
    """Less what need not tie an engine to these shapes. An upper bound becomes a power of two."""
    shape = tuple(
        0 if origin >= 0 else 1 << extent.bit_length() if origin == COUNTED else extent
        for extent, origin in zip(output.shape, output.origins)
    )
    return output._replace(shape=shape)


def _rewrite(node: NodeProto, kernel: Kernel, signature: Signature) -> None:
    node.input[:] = [node.input[index] for index in signature.present]
    if signature.is_counted:
        node.output.append(f"{node.output[0]}/count")
    fields: dict[str, Any] = {
        "signature": signature.encode(),
        "plugin_namespace": str(kernel.library),
    }
    node.attribute.extend(helper.make_attribute(*field) for field in fields.items())
