"""Running one ONNX node, in the widest floats that there is a kernel for."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from opconform._backends.onnxruntime.sessions import open_session
from opconform._spec.dtypes import FLOATS, ONNX_CODES, ONNX_DTYPES, is_float

from .convolution import convolve
from .graph import ModelGraph, Values, name_of, writes

AS_WRITTEN = None


class CannotEvaluate(Exception):
    """ONNX Runtime cannot load or run a node."""


def each_float(value: Any, change: Any) -> Any:
    """Changes an array of floats, or each of them in a sequence."""
    if isinstance(value, list):
        return [each_float(item, change) for item in value]
    return change(value) if is_float(value) else value


class NodeRunner:
    """Evaluates one node in ONNX Runtime. It keeps one unoptimised ONNX Runtime session."""

    def __init__(self, graph: ModelGraph, index: int, libraries: Sequence[Path]) -> None:
        self._graph, self._node = graph, graph.nodes[index]
        is_standard = self._node.domain in ("", "ai.onnx")
        has_graphs = any(x.HasField("g") for x in self._node.attribute)
        self._libraries = () if is_standard and not has_graphs else tuple(libraries)
        self._is_convolution = is_standard and self._node.op_type == "Conv"
        # The first is the one in use. A vendor's kernel may not check what it is given.
        widens = is_standard and index not in graph.sizing
        self._widths = ["float64", "float32", AS_WRITTEN] if widens else [AS_WRITTEN]
        self._session: Any = None

    @property
    def is_in_float64(self) -> bool:
        return self._widths[0] == "float64"

    def __call__(self, inputs: Values, dtypes: dict[str, str]) -> list[Any]:
        """`dtypes` has the declared one of each input of floats."""
        while True:
            try:
                return self._run(inputs, dtypes, self._widths[0])
            except Exception as error:
                if self._session or len(self._widths) == 1:
                    problem = f"{self._node.op_type} node {name_of(self._node)}: {error}"
                    raise CannotEvaluate(problem) from error
                del self._widths[0]

    def _run(self, inputs: Values, dtypes: dict[str, str], width: str | None) -> list[Any]:
        feeds = {
            name: each_float(x, lambda x, name=name: np.asarray(x, width or dtypes[name]))
            for name, x in inputs.items()
        }
        if self._is_convolution and width == "float64":
            attrs = {x.name: helper.get_attribute_value(x) for x in self._node.attribute}
            return [convolve(attrs, *(feeds[name] for name in self._node.input if name))]
        session = self._session or self._open(feeds, width)
        outputs: list[Any] = session.run(None, feeds)
        self._session = session
        return outputs

    def _open(self, feeds: Values, width: str | None) -> Any:
        inputs = [_of_any_shape(name, value) for name, value in feeds.items()]
        outputs = [ValueInfoProto(name=name) for name in writes(self._node)]
        model = self._graph.with_nodes([_widened(self._node, width)], inputs, outputs)
        return open_session(model.SerializeToString(), self._libraries, optimise=False)


def _of_any_shape(name: str, value: Any) -> ValueInfoProto:
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


def _widened(node: NodeProto, width: str | None) -> NodeProto:
    """A cast to floats gives the wide ones, and its rounding is imagined like any other."""
    if node.op_type != "Cast" or width is AS_WRITTEN:
        return node
    node = copy.deepcopy(node)
    for attribute in node.attribute:
        if attribute.name == "to" and ONNX_DTYPES.get(attribute.i) in FLOATS:
            attribute.i = ONNX_CODES[str(width)]
    return node
