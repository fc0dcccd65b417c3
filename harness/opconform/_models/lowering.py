"""Recognising that a model is in 16 bits or quantised, and what its quantisers clip."""

import math
from collections import Counter
from collections.abc import Collection

import ml_dtypes
import numpy as np
from onnx import NodeProto, helper

from opconform._backends.onnx.fast_nodes import spread
from opconform._spec import Array, dtype_name
from opconform._spec.dtypes import FLOATS, ONNX_DTYPES

from .graph import ModelGraph, Values
from .node_kinds import CONVERTING, QUANTISED_INPUTS, has_weights
from .noise import SIXTEEN_BITS


def narrow_floats(graph: ModelGraph) -> set[str]:
    """The 16-bit dtypes that the whole model has: half of its weights, or of its main nodes."""
    nodes = [x for x in graph.nodes if x.output[0] in graph.data and x.op_type not in CONVERTING]
    nodes = [x for x in nodes if has_weights(x.op_type)] or nodes
    by_nodes, by_weights = (
        Counter(graph.dtypes.get(x.output[0]) for x in nodes),
        Counter[str | None](),
    )
    for weight in graph.stored.values():
        by_weights[ONNX_DTYPES.get(weight.data_type)] += math.prod(weight.dims)
    return {
        dtype
        for dtype in SIXTEEN_BITS
        for counts in (by_nodes, by_weights)
        if 0 < 2 * counts[dtype] >= sum(counts[x] for x in FLOATS)
    }


def stray_node(graph: ModelGraph, allowed: Collection[str]) -> tuple[NodeProto, str] | None:
    """The first that puts data into another 16-bit dtype, and that dtype."""
    made = ((x, graph.dtypes.get(y)) for x in graph.nodes for y in x.output if y in graph.data)
    return next(((x, dtype) for x, dtype in made if dtype in SIXTEEN_BITS - {*allowed}), None)


def is_quantised(graph: ModelGraph) -> bool:
    return any(node.op_type in QUANTISED_INPUTS for node in graph.nodes)


def calibrated_range(node: NodeProto, values: Values, x: Array) -> tuple[Array, Array]:
    """What a QuantizeLinear or DequantizeLinear can hold. An end at 0 is open: it is a Relu."""
    scale, zero = (values.get(name) for name in [*node.input, ""][1:3])
    dtype = np.dtype("uint8") if zero is None else zero.dtype
    ends = (ml_dtypes.finfo if "float" in dtype_name(np.empty(0, dtype)) else ml_dtypes.iinfo)(
        dtype
    )
    attrs = {y.name: helper.get_attribute_value(y) for y in node.attribute}
    scale, zero = spread(attrs, scale, x), spread(attrs, zero, x)
    low, high = (np.asarray((float(end) - zero) * scale) for end in (ends.min, ends.max))
    return np.where(low < 0, low, -np.inf), np.where(high > 0, high, np.inf)
