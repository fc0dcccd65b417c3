"""One-byte tensors on their way to and from our plugin.

A TensorRT plugin takes no bool or uint8, and TensorRT has no float8_e5m2 at all. So every one-byte
dtype travels as int8, and the plugin's signature says what it really is.
"""

from collections.abc import Mapping, Sequence

from onnx import ModelProto, TensorProto, helper, numpy_helper

from opconform._spec.dtypes import ONNX_DTYPES, Array, numpy_dtype

from .profile import Feeds


def carrier(dtype: str) -> str:
    return "int8" if numpy_dtype(dtype).itemsize == 1 else dtype


def carry_as_int8(model: ModelProto, domain: str, dtypes: Mapping[str, str]) -> None:
    """Changes the model in place. `dtypes` has each tensor that a node of the domain touches."""
    graph = model.graph
    others = {name for x in graph.node if x.domain != domain for name in (*x.input, *x.output)}
    planned = {name for node in graph.node if node.domain == domain for name in node.output}
    for name, dtype in dtypes.items():
        if carrier(dtype) == dtype:
            continue
        if name not in others:
            _retype(model, name)
        elif dtype == "bool" and name not in planned:
            _cast_for_readers(model, domain, name)
        else:
            raise ValueError(f"{name} is {dtype}, which a plugin cannot share with another node")


def _retype(model: ModelProto, name: str) -> None:
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        if value.name == name:
            value.type.tensor_type.elem_type = TensorProto.INT8
    for tensor in model.graph.initializer:
        if tensor.name == name:
            as_bytes = numpy_helper.to_array(tensor).view("int8")
            tensor.CopyFrom(numpy_helper.from_array(as_bytes, name))


def _cast_for_readers(model: ModelProto, domain: str, name: str) -> None:
    nodes, carried = model.graph.node, f"{name}/as_int8"
    readers = [i for i, node in enumerate(nodes) if node.domain == domain and name in node.input]
    for i in readers:
        nodes[i].input[:] = [carried if given == name else given for given in nodes[i].input]
    nodes.insert(readers[0], helper.make_node("Cast", [name], [carried], to=TensorProto.INT8))


def as_carried(model: ModelProto, feeds: Feeds) -> dict[str, Array]:
    """The feeds, for a model that `carry_as_int8` has changed."""
    carried = {
        v.name for v in model.graph.input if v.type.tensor_type.elem_type == TensorProto.INT8
    }
    return {n: x.view("int8") if n in carried and x.itemsize == 1 else x for n, x in feeds.items()}


def as_declared(original: ModelProto, outputs: Sequence[Array]) -> list[Array]:
    """The outputs, in the dtypes that they had before the model was changed."""
    declared = [ONNX_DTYPES.get(v.type.tensor_type.elem_type) for v in original.graph.output]
    return [
        x.view(numpy_dtype(dtype)) if dtype and x.dtype == carrier(dtype) else x
        for x, dtype in zip(outputs, declared)
    ]
