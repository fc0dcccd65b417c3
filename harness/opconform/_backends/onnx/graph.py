"""An ONNX model for one case, built from a table's entry without an exporter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from opconform._backends.native import (
    FILLER,
    NativeLibrary,
    encode_attributes,
    node_inputs,
    node_type,
)
from opconform._spec import Array, Case, Operator, as_list
from opconform._spec.dtypes import ONNX_CODES, cast, dtype_name
from opconform._spec.errors import TableError, describe_error
from opconform._spec.requests import Deployed

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto


class Graph:
    """An ONNX graph that is being built, for an Implementation in the dialect "onnx" to add to.

    That function gets the graph and the names of its inputs, with "" for an absent one, and returns
    the names of its outputs. The graph must hold for all shapes of the same ranks.
    """

    def __init__(self, case: Case, outputs: int = 1) -> None:
        self.outputs = outputs  # How many the operator has.
        self.dtype = case.dtype
        self.ranks = {name: tensor.ndim for name, tensor in case.tensors.items()}
        self.dtypes = {name: dtype_name(tensor) for name, tensor in case.tensors.items()}
        # For a node that takes an extent as an attribute, and so holds for that extent alone.
        self.shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
        self.opset = 19
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(
        self, op_type: str, *inputs: str, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> Any:
        """Adds a node. Returns its output's name, or a list of names if there are several."""
        from onnx import helper, numpy_helper

        names = [f"{op_type}_{len(self._nodes)}_{i}" for i in range(outputs)]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        present = list(inputs)
        while present and not present[-1]:
            present.pop()
        self._nodes.append(helper.make_node(op_type, present, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, values: ArrayLike, dtype: str = "int64") -> str:
        """Adds a constant tensor, and returns its name."""
        from onnx import numpy_helper

        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(cast(values, dtype), name))
        return name

    def cast(self, value: str, dtype: str) -> str:
        """Adds a Cast of the named value, and returns its output's name."""
        return self.node("Cast", value, to=ONNX_CODES[dtype])


def feeds_of(case: Case) -> dict[str, Array]:
    """Its tensors, less those that are stored in its model."""
    stored = request.stored if (request := Deployed.of(case)) else ()
    return {name: x for name, x in case.tensors.items() if name not in stored}


def build_model(call: Any, op: Operator, case: Case, static: bool = False) -> ModelProto:
    """The inputs have the case's names, and the outputs the results'."""
    from onnx import helper, numpy_helper

    graph, feeds, request = Graph(case, len(op.outputs)), feeds_of(case), Deployed.of(case)
    static = static or bool(request and request.shapes == "static")
    if isinstance(call, NativeLibrary):
        values = _add_own_nodes(graph, op, case)
    else:
        arguments = [name or "" for name in op.arguments({name: name for name in case.inputs})]
        try:
            values = as_list(call(graph, *arguments, **case.attrs))
        except Exception as error:
            raise TableError(f"no model was made: {describe_error(error)}") from error
    # An output that is updated in place cannot keep its input's name.
    results = {
        f"{name}_updated" if name in case.inputs else name: dtype
        for name, dtype in op.result_dtypes(case).items()
    }
    if len(op._with_absent(values, len(op.gradient_dtypes(case)))) != len(results):
        raise ValueError(f"the table gave {len(values)} values for {', '.join(results)}")
    results = dict(list(results.items())[: len(values)])  # A table has no gradients.
    _name_outputs(graph, dict(zip(results, values)))
    inputs = [
        helper.make_tensor_value_info(
            name,
            ONNX_CODES[dtype_name(tensor)],
            tensor.shape if static else [f"{name}_{axis}" for axis in range(tensor.ndim)],
        )
        for name, tensor in feeds.items()
    ]
    stored = [numpy_helper.from_array(x, n) for n, x in case.inputs.items() if n not in feeds]
    outputs = [helper.make_tensor_value_info(n, ONNX_CODES[t], None) for n, t in results.items()]
    domains = sorted({node.domain for node in graph._nodes} - {""})
    opsets = [helper.make_opsetid("", graph.opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(
        helper.make_graph(graph._nodes, op.name, inputs, outputs, graph._constants + stored),
        opset_imports=opsets,
        ir_version=10,
    )


def _add_own_nodes(graph: Graph, op: Operator, case: Case) -> list[str]:
    inputs = op.arguments({name: name for name in case.inputs})
    inputs, absent = node_inputs(inputs, lambda: graph.node("Constant", value=FILLER))
    options: dict[str, Any] = {
        "domain": "opconform",
        "attributes": encode_attributes(case.attrs),
        "absent": absent,
    }
    values = as_list(graph.node(node_type(op.name), *inputs, outputs=len(op.outputs), **options))
    if count := len(op.gradient_dtypes(case)):
        grad_type = node_type(f"{op.name}_grad")
        values += as_list(
            graph.node(grad_type, *inputs, *case.cotangent_tensors, outputs=count, **options)
        )
    return values


def _name_outputs(graph: Graph, values: Mapping[str, str]) -> None:
    from onnx import helper

    produced = {value for node in graph._nodes for value in node.output}
    renamed = {value: name for name, value in values.items() if value in produced}
    for node in graph._nodes:
        node.input[:] = [renamed.get(value, value) for value in node.input]
        node.output[:] = [renamed.get(value, value) for value in node.output]
    for name, value in values.items():
        if renamed.get(value) != name:
            graph._nodes.append(helper.make_node("Identity", [renamed.get(value, value)], [name]))
