"""Quantised nodes, spelled out as DequantizeLinear, a node of floats and QuantizeLinear."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from opconform._backends.onnx.schemas import attributes_of
from opconform._spec import Array

from .graph import ModelGraph, Values, reads

ONE = "opconform/one"
UNPACK = "UnpackBits"  # No node of ONNX's. It has the attributes of a MatMulNBits.


class Layout(NamedTuple):
    """Where a node has its inputs. A value is followed by its scale and its zero point."""

    op_type: str
    values: Sequence[int]
    output_scale: int
    bias: int | None = None


UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
LAYOUTS = {
    "QLinearConv": Layout("Conv", (0, 3), 6, bias=8),
    "QGemm": Layout("Gemm", (0, 3), 7, bias=6),
    **{f"QLinear{x}": Layout(x, (0, 3), 6) for x in ("Add", "MatMul", "Mul")},
    **{f"QLinear{x}": Layout(x, (0,), 3) for x in UNARY},
}
CONSTANTS = {ONE: numpy_helper.from_array(np.ones((), np.float32), ONE)}


def spelled_out(graph: ModelGraph, weights: Values) -> Iterator[list[NodeProto]]:
    """The nodes that stand for each of a graph's. One of another kind stands for itself."""
    products = (x for x in graph.nodes if _cast_of_the_sums(x, graph) is not None)
    roundings = {index for node in products for index in _roundings_of_the_bias(node, graph)}
    for index, node in enumerate(graph.nodes):
        if index in roundings:
            yield [helper.make_node("Identity", node.input, node.output, node.name)]
        else:
            yield _spelled_out(node, graph, weights)


def _spelled_out(node: NodeProto, graph: ModelGraph, weights: Values) -> list[NodeProto]:
    new, inputs = _Nodes(node), [*node.input, *[""] * 9]
    # Not decoded, since a plugin's may be binary.
    attrs = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    kind = node.op_type
    if kind in LAYOUTS and not attrs.pop("channels_last", 0):
        scale, zero = inputs[LAYOUTS[kind].output_scale :][:2]
        if zero or not scale:  # Otherwise the result's dtype is not told.
            real = _of_floats(new, LAYOUTS[kind], inputs, attrs)
            if scale:
                new.add("QuantizeLinear", real, scale, zero)
    elif (cast := _cast_of_the_sums(node, graph)) is not None:
        axes = (-2, -1) if kind == "MatMulInteger" else (1, 0)
        scales = ONE, _scale_of_the_weight(node, cast, graph, weights) or ONE
        operands = [new.real((inputs[i], scales[i], inputs[i + 2]), axes[i]) for i in (0, 1)]
        new.add("Div", new.add(kind.removesuffix("Integer"), *operands, **attrs), scales[1])
    elif kind == "MatMulIntegerToFloat":
        a, b = (new.real(inputs[i : i + 6 : 2]) for i in (0, 1))
        new.product(a, b, inputs[6])
    elif kind == "DynamicQuantizeMatMul":
        quantised = new.add_several("DynamicQuantizeLinear", 3, inputs[0])
        new.product(new.real(quantised), new.real(inputs[1:4]), inputs[4])
    elif kind == "MatMulNBits" and not inputs[4] and attrs.get("bits", 4) in (2, 4, 8):
        parts = new.add_several(UNPACK, 3, *inputs[1:4], **attrs)
        weight = new.add("DequantizeLinear", *parts, axis=0, block_size=attrs["block_size"])
        new.product(inputs[0], weight, inputs[5])
    elif kind == "DequantizeLinear" and (rows := _rows_of_a_table(node, graph)):
        table = new.real((rows.input[0], *inputs[1:3]))
        new.add("Gather", table, rows.input[1], **attributes_of(rows))
    if not new.nodes:
        return [node]
    new.nodes[-1].output[0] = node.output[0]
    return new.nodes


def _of_floats(new: "_Nodes", layout: Layout, inputs: Sequence[str], attrs: dict[str, Any]) -> str:
    axis = 0 if layout.op_type == "Conv" or attrs.get("transB") else -1
    operands = [new.real(inputs[i : i + 3], axis) for i in layout.values]
    if layout.bias and inputs[layout.bias]:
        scale = new.add("Mul", inputs[1], inputs[4])
        operands.append(new.real((inputs[layout.bias], scale)))
    if layout.op_type == "Gemm":
        attrs["beta"] = attrs.get("alpha", 1.0)
    return new.add(layout.op_type, *operands, **attrs)


def _cast_of_the_sums(node: NodeProto, graph: ModelGraph) -> int | None:
    """Of a product of integers, if nothing before that Cast needs them to be whole."""
    zeros = (graph.stored.get(name, TensorProto()) for name in node.input[2:])
    if node.op_type not in ("MatMulInteger", "ConvInteger") or any(x.dims[1:] for x in zeros):
        return None
    index = graph.only_reader(node.output[0])
    if index is not None and _roundings_of_the_bias(node, graph):
        index = graph.only_reader(graph.nodes[index].output[0])
    return index if index is not None and graph.nodes[index].op_type == "Cast" else None


def _roundings_of_the_bias(node: NodeProto, graph: ModelGraph) -> list[int]:
    """The Cast and the Floor that put a bias into the steps of a product's sums, if it has any."""
    if (index := graph.only_reader(node.output[0])) is None or graph.nodes[index].op_type != "Add":
        return []
    name, found = graph.nodes[index].input[1], []
    while name in graph.makers and graph.only_reader(name) is not None:
        maker = graph.nodes[graph.makers[name]]
        found += [graph.makers[name]] * (maker.op_type != "Reshape")
        if maker.op_type not in ("Reshape", "Cast"):
            break
        name = maker.input[0]
    return found if [graph.nodes[i].op_type for i in found] == ["Cast", "Floor"] else []


def _scale_of_the_weight(
    node: NodeProto, cast: int, graph: ModelGraph, weights: Values
) -> str | None:
    """A stored factor that its sums get later. With it, the weight has the reference's size."""
    index = graph.only_reader(graph.nodes[cast].output[0])
    if index is None or graph.nodes[index].op_type != "Mul":
        return None
    factors = list(graph.nodes[index].input)
    makers = (graph.nodes[graph.makers[x]] for x in factors if x in graph.makers)
    factors += [x for maker in makers if maker.op_type == "Mul" for x in maker.input]
    is_matrix = node.op_type == "MatMulInteger" and node.input[1] in weights
    shapes = [(), (1,), *([weights[node.input[1]].shape[-1:]] if is_matrix else [])]
    fitting = (x for x in factors if x in weights and weights[x].shape in shapes)
    return next((x for x in fitting if weights[x].dtype == np.float32 and weights[x].all()), None)


def _rows_of_a_table(node: NodeProto, graph: ModelGraph) -> NodeProto | None:
    """The Gather whose rows it dequantises, if the whole table has one scale."""
    maker, scale = graph.makers.get(node.input[0]), graph.stored.get(node.input[1])
    rows = None if maker is None else graph.nodes[maker]
    is_table = rows and rows.op_type == "Gather" and rows.input[0] in graph.stored
    is_fixed = scale and set(scale.dims) <= {1} and graph.data.isdisjoint(reads(node)[1:])
    return rows if is_table and is_fixed else None


def unpacked(node: NodeProto, inputs: Values) -> tuple[Array, ...]:
    """MatMulNBits' weight, scales and zero points, as DequantizeLinear takes them."""
    attrs = attributes_of(node)
    bits, columns, rows = attrs.get("bits", 4), attrs["N"], attrs["K"]
    dtype = {2: ml_dtypes.uint2, 4: ml_dtypes.uint4, 8: np.uint8}[bits]

    def fields_of(x: Array) -> Array:
        fields = x.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray(fields.reshape(columns, -1) & np.uint8(2**bits - 1))

    packed, scales, zeros = inputs[node.input[0]], inputs[node.input[1]], inputs.get(node.input[2])
    scales = scales.reshape(columns, -1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = fields_of(zeros)[:, : scales.shape[1]]
    return fields_of(packed)[:, :rows].T.view(dtype), scales.T, zeros.reshape(scales.shape).T


class _Nodes:
    """Those that stand for one node. They have its name, and their tensors are named after its."""

    def __init__(self, node: NodeProto) -> None:
        self._node = node
        self.nodes: list[NodeProto] = []

    def add_several(self, op_type: str, outputs: int, *inputs: str, **attrs: Any) -> list[str]:
        names = [f"{self._node.output[0]}/{op_type} {len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, self._node.name, **attrs))
        return names

    def add(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        return self.add_several(op_type, 1, *inputs, **attrs)[0]

    def real(self, quantised: Sequence[str], axis: int = -1) -> str:
        """From the values, their scale, and their zero point if they have one."""
        return self.add("DequantizeLinear", *filter(None, quantised), axis=axis)

    def product(self, a: str, b: str, bias: str) -> None:
        product = self.add("MatMul", a, b)
        if bias:
            self.add("Add", product, bias)
