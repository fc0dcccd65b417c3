"""The result of one standard ONNX node, from no runtime: by our own forms, or by onnx.reference."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from opconform._spec import is_float

from .fast_nodes import FAST_NODES
from .values import described

STANDARD_DOMAINS = ("", "ai.onnx")


def standard_opset(opsets: Any) -> int:
    return int(next(x.version for x in opsets if x.domain in STANDARD_DOMAINS))


def each_float(value: Any, change: Any) -> Any:
    """Changes an array of floats, or each of them in a sequence."""
    if isinstance(value, list):
        return [each_float(item, change) for item in value]
    return change(value) if hasattr(value, "dtype") and is_float(value) else value


def alone(node: NodeProto, opsets: Any, feeds: Mapping[str, Any]) -> ModelProto:
    """A model of this node, for inputs of these dtypes and of any shapes."""
    inputs = [described(name, value, has_shape=False) for name, value in feeds.items()]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class StandardNode:
    """Called with a node's inputs by name, it gives its outputs, in the floats of those inputs."""

    def __init__(self, node: NodeProto, opsets: Any) -> None:
        self._node, self._opsets = node, opsets
        self._evaluator: Any = None
        self._fast = FAST_NODES.get(node.op_type) if not any(node.output[1:]) else None
        attrs = node.attribute if self._fast else ()
        self._attrs = {x.name: helper.get_attribute_value(x) for x in attrs}
        self._attrs["opset"] = standard_opset(opsets)

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        with contextlib.suppress(NotImplementedError):
            if self._fast:
                return [self._fast(self._attrs, *(feeds.get(name) for name in self._node.input))]
        if self._evaluator is None:
            from onnx.reference import ReferenceEvaluator

            self._evaluator = ReferenceEvaluator(alone(self._node, self._opsets, feeds))
        results = self._evaluator.run(None, feeds)
        return [x if isinstance(x, list) else np.asarray(x) for x in results]
