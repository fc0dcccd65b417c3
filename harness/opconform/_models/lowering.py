"""Recognising that a model is in 16 bits or quantised, and what its quantisers clip."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import NodeProto, TensorProto, helper

from opconform._backends.onnx.fast_nodes import spread
from opconform._backends.onnx.schemas import attributes_of
from opconform._spec import Array, is_float
from opconform._spec.dtypes import FLOATS, ONNX_DTYPES

from .graph import ModelGraph, Values
from .node_kinds import CONVERTING, QUANTISED_INPUTS, has_weights
from .noise import MOST_QUANTISED, SIXTEEN_BITS

LEAST_USED = 1 / 8  # Of a quantiser's range. Data that reach so far account for its scale.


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


class Quantiser(NamedTuple):
    """The scale and zero point of a quantising or dequantising node, for each element."""

    scale: Array
    zero: Array
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, node: NodeProto, values: Values, x: Array) -> "Quantiser":
        """`x` has the shape of the node's data."""
        names = node.output if node.op_type == "DynamicQuantizeLinear" else [*node.input, ""]
        scale, zero = (values.get(name) for name in names[1:3])
        attrs = attributes_of(node)
        dtype = helper.tensor_dtype_to_np_dtype(attrs.get("output_dtype") or TensorProto.UINT8)
        stored = values.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        dtype = next((y.dtype for y in (stored, zero) if y is not None and not is_float(y)), dtype)
        return cls(np.asarray(spread(attrs, scale, x)), np.asarray(spread(attrs, zero, x)), dtype)

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest quantised value."""
        info = (ml_dtypes.finfo if "float" in self.dtype.name else ml_dtypes.iinfo)(self.dtype)
        return float(info.min), float(info.max)

    def is_relu(self, x: Array) -> Array:
        """Where it cuts more at 0 than rounding would. Converters drop a Relu before such a one."""
        is_cut = (self.zero == self.ends[0]) & (self.scale > 0) & (x < 0)
        steps = np.where(is_cut, x / np.where(is_cut, self.scale, 1), 0)
        return np.asarray(is_cut & (np.square(steps).sum() > steps.size / 4))

    def clipped(self, x: Array) -> Array:
        """To its calibrated range, but for what it cuts as a Relu."""
        low, high = np.sort([(end - self.zero) * self.scale for end in self.ends], axis=0)
        return np.where(self.is_relu(x), x, x.clip(low, high))

    def wipes(self, steps: Array, error: float) -> bool:
        """Whether its range is far wider than these data, and its errors leave little of them."""
        is_too_wide = np.abs(steps).max(initial=0) < LEAST_USED * np.ptp(self.ends)
        return bool(
            is_too_wide and error * steps.size**0.5 > MOST_QUANTISED * np.linalg.norm(steps)
        )

    def reach(self, stored: Array) -> Array:
        """How far a value may be from these that it was rounded to. An end takes a step more."""
        steps = stored.astype(np.float32)
        if "float" in self.dtype.name:
            info = ml_dtypes.finfo(self.dtype)
            powers = np.exp2(np.floor(np.log2(np.maximum(np.abs(steps), float(info.tiny)))))
            return np.asarray(powers * float(info.eps) / 2 * np.abs(self.scale))
        is_end = (steps == self.ends[0]) | (steps == self.ends[1])
        return np.asarray(
            (np.float32(0.5) + is_end * np.float32(0.5)) * np.abs(self.scale, dtype="f")
        )
