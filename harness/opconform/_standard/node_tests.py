"""ONNX's own node tests, as calls by the names in each operator's schema."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto, defs, numpy_helper

from opconform._backends.onnx.schemas import PLAIN, attributes_of
from opconform._spec import DTYPES, Array


class NodeTest(NamedTuple):
    """One call. An output that it does not ask for is None."""

    name: str
    opset: int
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Any]
    outputs: list[Array | None]
    rtol: float
    atol: float


def node_tests() -> dict[str, list[NodeTest | str]]:
    """By type of node. A test that no case can hold is the reason for that."""
    from onnx.backend.test.case.node import collect_testcases

    state = np.random.get_state()  # noqa: NPY002
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    np.random.set_state(state)  # noqa: NPY002
    found = defaultdict(list)
    for test in tests:
        nodes: Any = test.model.graph.node if test.model else ()
        if len(nodes) == 1 and not (nodes[0].domain or re.search("_expanded", test.name)):
            found[nodes[0].op_type].append(_read(test))
    return found


def _read(test: Any) -> NodeTest | str:
    (node,), graph = test.model.graph.node, test.model.graph
    if any(x.type == AttributeProto.GRAPH for x in node.attribute):
        return "it is control flow"
    if not all(x.type.HasField("tensor_type") for x in (*graph.input, *graph.output)):
        return "it takes or gives sequences or optionals"
    given, expected = (
        [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]
        for values in test.data_sets[0]
    )
    if other := {x.dtype.name for x in (*given, *expected)} - set(DTYPES):
        return f"opconform has no dtype {min(other).replace('object', 'string')}"
    if not all(x.type in PLAIN for x in node.attribute):
        return "it has tensors or lists of strings as attributes"
    opset = next(x.version for x in test.model.opset_import if not x.domain)
    formal = defs.get_schema(node.op_type, opset).inputs
    names = [x.name for x in formal]
    if formal and formal[-1].option == defs.OpSchema.FormalParameterOption.Variadic:
        names[-1:] = [f"{names[-1]}_{i}" for i in range(len(node.input))]
    arrays = dict(zip((x.name for x in (*graph.input, *graph.output)), (*given, *expected)))
    return NodeTest(
        test.name,
        opset,
        {name: arrays[value] for name, value in zip(names, node.input) if value},
        attributes_of(node),
        [arrays.get(value) for value in node.output],
        test.rtol,
        test.atol,
    )
