"""One type of standard node: its arguments as an operator has them, its model and its results."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference

from opconform._backends.onnx.forms import FORMS, first_answer
from opconform._backends.onnx.graph import Graph
from opconform._backends.onnx.schemas import attributes_of, defaults, latest, schemas
from opconform._backends.onnx.standard_node import StandardNode
from opconform._models.node_kinds import BOUNDED, GATED
from opconform._spec import (
    Array,
    InvalidInput,
    describe_error,
    dtype_name,
    is_float,
    require,
)
from opconform._spec.dtypes import ONNX_CODES, ONNX_DTYPES
from opconform._verdict.rounding import rounded

from .corrections import NEEDED_OPSETS

Attrs = Mapping[str, Any]
Types = Mapping[str, tuple[str, Sequence[int] | None]]  # The dtype and shape of each tensor.
HAVE_TERMS_OF_ONE = {*BOUNDED, *GATED, "LogSoftmax", "LSTM", "GRU", "RNN"}
HAVE_TERMS_OF_ONE |= {"BlackmanWindow", "HammingWindow", "HannWindow"}


def dtypes_of(formal: Any) -> list[str]:
    """Those of ours that an input of a schema may have."""
    names = {
        f"tensor({helper.tensor_dtype_to_string(code).rpartition('.')[2].lower()})": name
        for name, code in ONNX_CODES.items()
    }
    return [name for text, name in names.items() if text in formal.types]


@dataclass(frozen=True, eq=False)
class NodeKind:
    """A type of node, called with tensors and attributes. It is its own ONNX implementation.

    Inputs such as shapes and axes are attributes here, and constants in the model. Two more are
    `opset`, the oldest to use, and `outputs`, how many to ask for.
    """

    op_type: str
    tensors: Sequence[str]
    constants: Mapping[str, str]  # With their dtypes.
    outputs: int
    own_reference: Callable[..., Any] | None = None

    @property
    def is_variadic(self) -> bool:
        return bool(latest(self.op_type).max_input > len(latest(self.op_type).inputs))

    @property
    def takes_floats(self) -> bool:
        return any("tensor(float)" in x.types for x in latest(self.op_type).inputs)

    def __call__(self, graph: Graph, *inputs: str, **attrs: Any) -> Any:
        node = self._node(given := self.named(inputs), attrs)
        graph.opset = self.typed({name: (graph.dtypes[name], None) for name in given}, attrs)[0]
        constants = self._constants(attrs)
        names = given | {name: graph.constant(x, dtype_name(x)) for name, x in constants.items()}
        own = attributes_of(node)
        arguments = (names.get(name, "") for name in node.input)
        return graph.node(self.op_type, *arguments, outputs=len(node.output), **own)

    def reference(self, *inputs: Any, **attrs: Any) -> list[Array]:
        """Outputs that are not asked for are empty. ONNX's own inference decides what is valid."""
        opset, inferred = self.typed(_types(self.named(inputs)), attrs)
        results = self.evaluate(inputs, {**attrs, "opset": opset})
        for result, found in zip(results, inferred, strict=True):
            dims = found.tensor_type.shape.dim
            known = [
                x.dim_value if x.HasField("dim_value") else n for x, n in zip(dims, result.shape)
            ]
            is_alike = len(dims) == result.ndim and known == list(result.shape)
            require(
                is_alike or not found.tensor_type.HasField("shape"), "ONNX infers another shape"
            )
        if self.op_type in HAVE_TERMS_OF_ONE and is_float(results[0]):
            results[0] = rounded(results[0], np.abs(inputs[0]) if self.op_type in GATED else 1)
        return [*results, *[np.zeros(0)] * (self.outputs - len(results))]

    def evaluate(self, inputs: Sequence[Array | None], attrs: Attrs) -> list[Array]:
        given = self.named(inputs)
        try:
            with contextlib.suppress(NotImplementedError):
                own = self.own_reference, FORMS.get(self.op_type)
                return first_answer(own, inputs, attrs)[: attrs.get("outputs")]
            node = self._node(given, attrs).SerializeToString()
            evaluator = _evaluator(node, attrs["opset"], *(x.dtype for x in given.values()))
            return evaluator(given | self._constants(attrs))
        except Exception as error:
            raise InvalidInput(describe_error(error)) from error

    def opsets(self, inputs: Mapping[str, Array], attrs: Attrs) -> Iterator[int]:
        """Those that take a call."""
        for opset in schemas(self.op_type):
            with contextlib.suppress(InvalidInput):
                yield self.typed(_types(inputs), {**attrs, "opset": opset})[0]

    def output_dtype(self, position: int, dtypes: Mapping[str, str], attrs: Attrs) -> str | None:
        inferred = self.typed({name: (x, None) for name, x in dtypes.items()}, attrs)[1]
        found = inferred[position].tensor_type.elem_type if position < len(inferred) else 0
        return ONNX_DTYPES.get(found)

    def typed(self, types: Types, attrs: Attrs) -> tuple[int, list[TypeProto]]:
        """The oldest opset that takes the call, and the types of its outputs there."""
        node, constants = self._node(types, attrs), self._constants(attrs)
        types = {**types, **{name: (dtype_name(x), x.shape) for name, x in constants.items()}}
        protos = {n: helper.make_tensor_type_proto(ONNX_CODES[t], s) for n, (t, s) in types.items()}
        data = {name: numpy_helper.from_array(x, name) for name, x in constants.items()}
        needed = NEEDED_OPSETS.get(self.op_type, lambda *_: 0)(attrs, next(iter(types.values()))[0])
        problem = "no such opset"
        for opset, schema in schemas(self.op_type).items():
            if opset >= max(attrs["opset"], needed) and _has_words(schema, node):
                imports = [helper.make_opsetid("", opset)]
                try:
                    found = shape_inference.infer_node_outputs(
                        schema, node, protos, data, opset_imports=imports
                    )
                except Exception as error:
                    problem = describe_error(error)
                    continue
                outputs = [found.get(name, TypeProto()) for name in node.output]
                codes = {x.tensor_type.elem_type for x in outputs}
                require(codes <= {0, *ONNX_DTYPES}, "opconform lacks the dtype of an output")
                return opset, outputs
        raise InvalidInput(problem)

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        names = self.tensors
        if self.is_variadic:
            names = [f"{names[0]}_{i}" for i in range(len(inputs))]
        return {
            n: x for n, x in zip(names, inputs) if not (x is None or (isinstance(x, str) and not x))
        }

    def _constants(self, attrs: Attrs) -> dict[str, Array]:
        return {n: np.array(attrs[n], t) for n, t in self.constants.items() if attrs[n] is not None}

    def _node(self, tensors: Mapping[str, Any], attrs: Attrs) -> NodeProto:
        """An attribute at its default is left out, so that the runtime's default is tested."""
        schema = latest(self.op_type)
        present = [*tensors, *(name for name in self.constants if attrs[name] is not None)]
        names = [x.name if x.name in present else "" for x in schema.inputs]
        while names and not names[-1]:
            names.pop()
        usual = defaults(schema)
        own = {
            name: x
            for name, x in attrs.items()
            if name in schema.attributes and x is not None and x != usual.get(name)
        }
        outputs = [f"result_{i}" for i in range(attrs.get("outputs", 1))]
        return helper.make_node(self.op_type, names or present, outputs, **own)


def _types(inputs: Mapping[str, Array]) -> Types:
    """A reference gets float64, which a node need not take."""
    return {n: ("float32" if is_float(x) else dtype_name(x), x.shape) for n, x in inputs.items()}


def _has_words(schema: Any, node: NodeProto) -> bool:
    """An older version may lack one of an attribute's options, and then does not mention it."""
    return schema is latest(schema.name) or all(
        x.name == "equation"
        or re.search(rf"\b{x.s.decode()}\b", schema.doc + schema.attributes[x.name].description)
        for x in node.attribute
        if x.s and x.name in schema.attributes
    )


@functools.lru_cache(64)
def _evaluator(node: bytes, opset: int, *dtypes: object) -> StandardNode:
    """A node that is a function of others is expanded for its dtypes."""
    return StandardNode(NodeProto.FromString(node), [helper.make_opsetid("", opset)])
