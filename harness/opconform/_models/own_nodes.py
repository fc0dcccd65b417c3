"""Evaluating a node of a model by the catalogue's reference, or by one of our forms."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, defs, helper, version_converter

from opconform._backends.onnx.forms import FORMS, first_answer
from opconform._backends.onnx.fused_norms import FUSED_NORMS
from opconform._backends.onnx.schemas import (
    attributes_of,
    constant_inputs,
    defaults,
    latest,
    means_the_latest,
)
from opconform._backends.onnx.standard_node import STANDARD_DOMAINS, alone
from opconform._spec.registry import STANDARD_PREFIX, installed_registry

from .graph import Values


def own_references(op_type: str) -> list[Callable[..., Any]]:
    """In the order to try them."""
    entry = installed_registry().implementations.get(("reference", STANDARD_PREFIX + op_type))
    return list(filter(None, (entry.call if entry else None, FORMS.get(op_type))))


def has_own_form(node: NodeProto) -> bool:
    if node.op_type in FUSED_NORMS:
        return node.domain in (*STANDARD_DOMAINS, "com.microsoft")
    return node.domain in STANDARD_DOMAINS and bool(own_references(node.op_type))


def own_node(node: NodeProto, opset: int) -> Callable[[Values], list[Any]]:
    """Gives a function from the node's inputs, by name, to the outputs that it has names for."""
    if node.op_type in FUSED_NORMS:
        return functools.partial(_fused_norm, node)
    schema = latest(node.op_type)
    if not means_the_latest(defs.get_schema(node.op_type, opset)):
        inputs = {name: np.zeros(0, np.float32) for name in node.input if name}
        model, opset = alone(node, [helper.make_opsetid("", opset)], inputs), schema.since_version
        (node,) = version_converter.convert_version(model, opset).graph.node
    attrs = dict.fromkeys(schema.attributes) | defaults(schema)
    attrs |= attributes_of(node)
    attrs |= {"opset": opset} | ({"outputs": len(node.output)} if schema.outputs[1:] else {})
    return functools.partial(_evaluate, node, attrs)


def _fused_norm(node: NodeProto, feeds: Values) -> list[Any]:
    attrs = attributes_of(node)
    results = FUSED_NORMS[node.op_type](attrs, *map(feeds.get, node.input))
    named = [results[position] for position, name in enumerate(node.output) if name]
    if any(x is None for x in named):
        raise NotImplementedError("our form has no saved statistics")
    return list(map(np.asarray, named))


def _evaluate(node: NodeProto, attrs: Values, feeds: Values) -> list[Any]:
    schema = latest(node.op_type)
    given = dict.fromkeys(x.name for x in schema.inputs)
    given |= {formal: feeds.get(name) for formal, name in zip(given, node.input)}
    constants = {name: given.pop(name) for name in constant_inputs(schema)}
    attrs = {**attrs, **{name: x if x is None else x.tolist() for name, x in constants.items()}}
    results = first_answer(own_references(node.op_type), list(given.values()), attrs)
    return [x for x, name in zip(results, node.output) if name]
