"""Makes the calls that TensorRT would make to our plugin, on host memory, with the CPU library.

The plugins, fields and descriptors are NVIDIA's classes. Only the builder of shape expressions is
ours, since TensorRT makes one only while it builds an engine with a plugin in it.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper

from opconform import Adapter
from opconform._backends.onnx import build_model
from opconform._backends.tensorrt.adapter import TensorRTAdapter
from opconform._backends.tensorrt.api import TYPE_NAMES, TYPES, trt
from opconform._backends.tensorrt.memory import Block
from opconform._backends.tensorrt.nodes import DOMAIN, as_plugins, kernels_of
from opconform._backends.tensorrt.one_byte import as_carried, as_declared
from opconform._backends.tensorrt.plugin import FIELDS, Creator
from opconform._spec import dtype_name, numpy_dtype


class SizeTensor(NamedTuple):
    output: int
    bound: int


class PlainExtents:
    def constant(self, value):
        return value

    def declare_size_tensor(self, output, optimum, bound):
        assert 0 < optimum <= bound
        return SizeTensor(output, bound)


def descriptor(dtype, shape):
    desc = trt.PluginTensorDesc()
    desc.type, desc.dims = dtype, trt.Dims(shape)
    return desc


def plugin_of(node, kernels):
    """As an engine gets it: made from the node, serialized, made again, and attached."""
    creator = Creator(kernels[node.op_type], "cpu")
    data = [np.frombuffer(helper.get_node_attr_value(node, n) + b"\0", np.uint8) for n in FIELDS]
    fields = [trt.PluginField(*field, trt.PluginFieldType.CHAR) for field in zip(FIELDS, data)]
    built = creator.create_plugin("", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    loaded = creator.create_plugin("", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
    return loaded.attach_to_context(None)


def enqueue(plugin, tensors):
    assert not {"bool", "uint8"} & set(map(dtype_name, tensors)), "no plugin takes these"
    input_types = [TYPES[dtype_name(tensor)] for tensor in tensors]
    types = plugin.get_output_data_types(input_types)
    shapes = plugin.extents([tensor.shape for tensor in tensors], PlainExtents())
    assert len(types) == len(shapes) == plugin.num_outputs
    dtypes = [numpy_dtype(TYPE_NAMES[kind]) for kind in types]

    def resolved(shape, of_size_tensor):
        return [of_size_tensor(e) if isinstance(e, SizeTensor) else e for e in shape]

    inputs = [Block.holding(tensor, "cpu") for tensor in tensors]
    outputs = [
        Block(math.prod(resolved(shape, lambda size: size.bound)) * dtype.itemsize, "cpu")
        for shape, dtype in zip(shapes, dtypes)
    ]
    plugin.enqueue(
        [descriptor(kind, tensor.shape) for kind, tensor in zip(input_types, tensors)],
        [descriptor(kind, resolved(shape, lambda size: -1)) for kind, shape in zip(types, shapes)],
        [block.address for block in inputs],
        [block.address for block in outputs],
        0,
        0,
    )

    def count(size):
        return int(outputs[size.output].read(shapes[size.output], dtypes[size.output]))

    return [block.read(resolved(s, count), t) for block, s, t in zip(outputs, shapes, dtypes)]


def run_model(model, feeds, library):
    kernels = kernels_of([library])
    prepared = as_plugins(model, feeds, kernels)
    values = as_carried(prepared, feeds)
    for node in prepared.graph.node:
        if node.domain == DOMAIN:
            results = enqueue(plugin_of(node, kernels), [values[name] for name in node.input])
            values |= dict(zip(node.output, results, strict=True))
    return as_declared(model, [values[output.name] for output in model.graph.output])


class PluginOnHost(Adapter):
    dtypes = TensorRTAdapter.dtypes
    checks = ("gradients",)

    def prepare(self, call, op, case):
        model = build_model(call, op, case)
        return lambda case: run_model(model, case.tensors, call.file())
