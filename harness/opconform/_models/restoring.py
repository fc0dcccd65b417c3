"""A 16-bit or quantised weight, put back to what it was before it was rounded."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from opconform._spec import Array
from opconform._spec.dtypes import dtype_name, finfo, unit_roundoff, widen

from .graph import ModelGraph, Values
from .lowering import Quantiser
from .node_kinds import CONVERTING, has_weights
from .noise import SIXTEEN_BITS
from .originals import Originals, Rounded

RESTORE = "Restore"  # No node of ONNX's. It stands between a 16-bit weight and its readers.


class Restored(NamedTuple):
    """A weight, and how far from the one that was rounded it may still be."""

    values: Array
    spread: Array = np.zeros(())  # As a share of each channel.
    errors: Array | None = None  # The root mean square of each element's own.

    def with_errors(self, rng: np.random.Generator) -> Array:
        def signed(sizes: Array) -> Array:
            return np.asarray(sizes * (2 * rng.integers(2, size=sizes.shape, dtype=np.int8) - 1))

        values = self.values * (1 + signed(self.spread)) if self.spread.any() else self.values
        return np.asarray(values if self.errors is None else values + signed(self.errors))


def as_rounded(node: NodeProto, inputs: Values, dtypes: Mapping[str, str]) -> Rounded:
    """The weight that a Restore or a DequantizeLinear gives."""
    name, stored = node.output[0], inputs[node.input[0]]
    if node.op_type == RESTORE:
        values, dtype = np.asarray(stored, np.float32), dtypes[node.input[0]]
        powers = (values.view(np.uint32) & np.uint32(0x7F800000)).view(np.float32)
        # Converters raise what is too small to a subnormal number or two.
        least = np.float32(2 * float(finfo(dtype).smallest_subnormal))
        if values.ndim > 1:  # Or they flush it.
            powers = np.where(values == 0, float(finfo(dtype).tiny) / unit_roundoff(dtype), powers)
        return Rounded(name, values, np.maximum(powers * np.float32(unit_roundoff(dtype)), least))
    quantiser = Quantiser.of(node, inputs, stored)
    steps = stored.astype(np.float64) - quantiser.zero
    values, reach = np.asarray(steps * quantiser.scale, np.float32), quantiser.reach(stored)
    if values.ndim > 1 and quantiser.wipes(steps, 12**-0.5):
        return Rounded(name, values, np.zeros(values.shape, np.float32))
    for kept in {0, values.ndim - 1} if values.ndim > 1 and quantiser.scale.ndim else ():
        # A channel of zeros may have any scale, which says nothing of what it was.
        is_dead = ~values.any(tuple({*range(values.ndim)} - {kept}), keepdims=True)
        reach = np.where(is_dead, 0, reach)
    if (dtype := dtypes.get(node.input[1], dtype_name(inputs[node.input[1]]))) in SIXTEEN_BITS:
        # The scale was rounded too, and the weight may have been before it was quantised.
        reach = reach + 2 * unit_roundoff(dtype) * (np.abs(values) + reach)
    is_end = (steps == steps.min(initial=0)) | (steps == steps.max(initial=0))
    return Rounded(name, values, np.asarray(reach, np.float32), is_end)


def restored(node: NodeProto, weight: Rounded, originals: Originals | None) -> Restored:
    """With no original, or with several, it stays as it is and keeps its rounding errors."""
    found = originals.find(weight) if originals else []
    if len(found) == 1:
        return Restored(*found[0])
    values = weight.values
    if node.op_type == RESTORE and not found and (values == np.rint(values)).all():
        return Restored(values)  # A mask or an exponent.
    return Restored(values, errors=np.nan_to_num(weight.reach, posinf=0) / np.float32(3**0.5))


def quantised_layers(graph: ModelGraph) -> Iterator[tuple[int, int | str]]:
    """The node that gives each quantised matrix with a bias, and that bias's node or name."""
    makers = graph.makers

    def source(name: str) -> int | str:
        while name in makers and (node := graph.nodes[makers[name]]).op_type in CONVERTING:
            if node.op_type == "DequantizeLinear":
                break
            name = node.input[0]
        return makers.get(name, name)

    for node in graph.nodes:
        added = node.input if node.op_type == "Add" else node.input[2:3]
        bias = next((x for x in added if x and x not in graph.data), None)
        if bias is None or node.op_type not in ("Add", "Conv", "Gemm"):
            continue
        layer: NodeProto | None = node
        while layer and (layer is node or layer.op_type in (*CONVERTING, "Div", "Mul")):
            if has_weights(layer.op_type):
                break
            first = next((x for x in layer.input if x in graph.data), "")
            layer = graph.nodes[makers[first]] if first in makers else None
        for name in layer.input[:2] if layer and has_weights(layer.op_type) else ():
            index = name if name in graph.data else source(name)
            if isinstance(index, int) and graph.nodes[index].op_type == "DequantizeLinear":
                yield index, source(bias)


def exactly(name: str, values: Array) -> Rounded:
    return Rounded(name, widen(values), np.zeros(()))
