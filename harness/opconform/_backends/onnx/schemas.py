"""What ONNX's schemas say of a standard type of node, in the terms of an operator."""

import functools
import re
from typing import Any

from onnx import AttributeProto, NodeProto, defs, helper

OLDEST_OPSET = 13
PLAIN = [getattr(AttributeProto, x) for x in ("INT", "FLOAT", "STRING", "INTS", "FLOATS")]
# Inputs of these names say how a node is to treat its data.
CONSTANT = re.compile(
    r"(\w+_)?(shape|length)|ax[ei]s|starts|ends|steps|pads|repeats|split|sizes?|scales|roi|depth|"
    r"count|frame_step|\w+_threshold|max_output_\w+|k"
)
# Before these, a node with the same attributes meant something else.
FIRST_OPSETS = {"RoiAlign": 16, "GridSample": 20, "HammingWindow": 29}


def value_of(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {x.name: value_of(x) for x in node.attribute}


def constant_inputs(schema: Any) -> list[str]:
    """Those that an operator has as attributes, such as shapes and axes."""
    names = (x.name for x in schema.inputs[1:])
    return [x for x in names if CONSTANT.fullmatch(x) or (schema.name, x) == ("TopK", "K")]


@functools.cache
def _history() -> list[Any]:
    return [x for x in defs.get_all_schemas_with_history() if not x.domain]


@functools.cache
def _versions(op_type: str) -> list[Any]:
    return sorted((x for x in _history() if x.name == op_type), key=lambda x: x.since_version)


def latest(op_type: str) -> Any:
    return _versions(op_type)[-1]


def means_the_latest(old: Any) -> bool:
    """Whether a version means the same as the latest, where it applies."""
    new = latest(old.name)
    shared = defaults(old).keys() & defaults(new).keys()
    return old.since_version == new.since_version or (
        not old.deprecated
        and old.attributes.keys() <= new.attributes.keys()
        and all(x.name == y.name for x, y in zip(old.inputs, new.inputs))
        and all(defaults(old)[name] == defaults(new)[name] for name in shared)
        and old.since_version >= FIRST_OPSETS.get(old.name, 0)
    )


@functools.cache
def schemas(op_type: str) -> dict[int, Any]:
    """By opset, oldest first, the versions that mean the latest."""
    by_opset = {max(x.since_version, OLDEST_OPSET): x for x in _versions(op_type)}
    return {opset: x for opset, x in by_opset.items() if means_the_latest(x)}


def defaults(schema: Any) -> dict[str, Any]:
    found = {name: x.default_value for name, x in schema.attributes.items()}
    return {name: value_of(x) for name, x in found.items() if x.type in PLAIN}
