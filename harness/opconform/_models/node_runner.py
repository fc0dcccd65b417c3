"""Running one ONNX node: apart from any runtime if that is possible, and in the widest floats."""

import copy
import functools
import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from opconform._backends.onnx.standard_node import (
    STANDARD_DOMAINS,
    StandardNode,
    alone,
    each_float,
    standard_opset,
)
from opconform._backends.onnxruntime.sessions import open_session
from opconform._spec.dtypes import FLOATS, ONNX_CODES, ONNX_DTYPES, Array, numpy_dtype

from .graph import Values, name_of
from .loops import is_misread_by_onnx
from .node_kinds import LOOPED, MOVING, RANDOM
from .own_nodes import has_own_form, own_node

AS_WRITTEN = None
JOINING = {"Concat", "SequenceConstruct", "SequenceInsert"}  # Their inputs must have one dtype.
LARGEST_LOOPED = 2**14  # The elements that onnx.reference gets where it takes them one by one.


class CannotEvaluate(Exception):
    """Neither onnx.reference nor ONNX Runtime can run a node on these inputs."""


class UnknownNode(CannotEvaluate):
    """It is of no type that either of them knows."""


class By(Enum):
    """Who evaluates a node."""

    OURS = auto()
    ONNX = auto()
    RUNTIME = auto()


class Way(NamedTuple):
    """Who evaluates a node, and in which floats."""

    by: By
    width: str | None


class NodeRunner:
    """Evaluates one node, and keeps to the first way that has worked."""

    def __init__(
        self, node: NodeProto, opsets: Any, libraries: Sequence[Path], as_written: bool
    ) -> None:
        """`as_written` is for a node whose floats must not be widened."""
        self._opsets, self._node = opsets, _seeded(node)
        is_standard = node.domain in STANDARD_DOMAINS
        has_graphs = any(x.HasField("g") for x in node.attribute)
        self._libraries = () if is_standard and not has_graphs else tuple(libraries)
        ways = [Way(By.OURS, "float64")] * has_own_form(node)
        # No number of digits is specified for a number that is written out.
        is_to_string = node.op_type == "Cast" and any(
            x.i == TensorProto.STRING for x in node.attribute
        )
        if is_standard and not (is_misread_by_onnx(node) or is_to_string):
            ways += [Way(By.ONNX, "float64"), Way(By.ONNX, AS_WRITTEN)]
        # A vendor's kernel may not check what it is given.
        ways += [Way(By.RUNTIME, "float32")] * (is_standard or node.domain == "com.microsoft")
        ways += [Way(By.RUNTIME, AS_WRITTEN)]
        self._ways = [x for x in ways if x.width is AS_WRITTEN or not as_written]
        self._open = functools.cache(self._opened)
        self.way: Way | None = None

    def __call__(
        self, inputs: Values, dtypes: dict[str, str], follow: Callable[[Array], Array] | None = None
    ) -> list[Any]:
        """`dtypes` has the declared one of each input. `follow` is for floats that numpy gets."""
        is_slow = (
            self._node.op_type in LOOPED and sum(map(np.size, inputs.values())) > LARGEST_LOOPED
        )
        ways = [x for x in self._ways if not (is_slow and x.by is By.ONNX)]
        # Ours may decline a call by its shapes.
        for way in [self.way] if self.way and self.way.by is not By.OURS else ways:
            try:
                feeds = self._feeds(inputs, dtypes, way)
                if follow and way.width == "float64":
                    feeds = {name: each_float(x, follow) for name, x in feeds.items()}
                results = self._open(way)(feeds)
            except Exception as error:
                last = error
            else:
                self.way = self.way if follow else way
                return results
        is_unknown = re.search("not a registered function/op|No Op registered", str(last))
        raise (UnknownNode if is_unknown else CannotEvaluate)(
            f"{self._node.op_type} node {name_of(self._node)}: {last}"
        ) from last

    def _feeds(self, inputs: Values, dtypes: dict[str, str], way: Way) -> Values:
        def stored(name: str) -> Any:
            return each_float(
                inputs[name], lambda x: np.asarray(x, numpy_dtype(way.width or dtypes[name]))
            )

        is_moved = way.by is By.ONNX and self._node.op_type in MOVING - JOINING
        if is_moved:
            return inputs
        feeds = {}
        if way == (By.ONNX, "float64") and self._node.op_type in ("Gemm", "MatMul"):
            first, weight = self._node.input[:2]
            # Our form of them widens a matrix itself.
            feeds = {weight: inputs[weight]} if first != weight and inputs[weight].ndim == 2 else {}
        return feeds | {name: stored(name) for name in inputs if name not in feeds}

    def _opened(self, way: Way) -> Callable[[Values], list[Any]]:
        node = _widened(self._node, way.width)
        if way.by is By.OURS:
            return own_node(node, standard_opset(self._opsets))
        if way.by is By.ONNX:
            return StandardNode(node, self._opsets)
        sessions: list[Any] = []

        def run(feeds: Values) -> list[Any]:
            if not sessions:
                model = alone(node, self._opsets, feeds).SerializeToString()
                sessions.append(open_session(model, self._libraries, optimise=False))
            return list(sessions[0].run(None, feeds))

        return run


def _seeded(node: NodeProto) -> NodeProto:
    """So that each run, and each graph, has the same random numbers."""
    if node.op_type not in RANDOM or any(x.name == "seed" for x in node.attribute):
        return node
    (node := copy.deepcopy(node)).attribute.append(helper.make_attribute("seed", 1.0))
    return node


def _widened(node: NodeProto, width: str | None) -> NodeProto:
    """A cast to floats gives the wide ones, and its rounding is imagined like any other."""
    if node.op_type != "Cast" or width is AS_WRITTEN:
        return node
    node = copy.deepcopy(node)
    for attribute in node.attribute:
        if attribute.name == "to" and ONNX_DTYPES.get(attribute.i) in FLOATS:
            attribute.i = ONNX_CODES[str(width)]
    return node
