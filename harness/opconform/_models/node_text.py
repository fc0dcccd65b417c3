"""Saying which node is meant, and where in the user's code it came from."""

import re

from onnx import AttributeProto, NodeProto, helper

from .graph import name_of

WRAPPED = "wrapped_model"  # The attribute under which a module is wrapped for its export.
FRAME = re.compile(r'File "(.+?)", line (\d+)')


def describe_node(node: NodeProto) -> str:
    attrs = ", ".join(f"{x.name}={_value(x)}" for x in node.attribute)
    origin = [f"in the module {module}"] if (module := _module(node)) else []
    origin += [f"at {line}"] if (line := _source_line(node)) else []
    return ", ".join([f"{name_of(node)}, a {node.op_type}({attrs})", *origin])


def _value(attribute: AttributeProto) -> str:
    if attribute.HasField("t") or attribute.HasField("g"):
        return "..."
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _recorded(node: NodeProto, key: str) -> str:
    return next((x.value for x in node.metadata_props if x.key == f"pkg.torch.onnx.{key}"), "")


def _module(node: NodeProto) -> str:
    """The dynamo exporter lists the modules around a node. The legacy one names it after them."""
    if scopes := _recorded(node, "name_scopes"):
        path = ["", "", *re.findall(r"'([^']*)'", scopes)][-2].split(".")
    else:
        path = []
        for scope in node.name.split("/")[1:-1] if node.name.startswith("/") else ():
            # A child of a Sequential repeats its parent: /layer1/layer1.0/conv1/Conv.
            parts = scope.split(".")
            shared = next((n for n in range(len(parts) - 1, 0, -1) if path[-n:] == parts[:n]), 0)
            path += parts[shared:]
    return ".".join(path[1:] if path[:1] == [WRAPPED] else path)


def _source_line(node: NodeProto) -> str:
    """The innermost that is not torch's own."""
    frames = FRAME.findall(_recorded(node, "stack_trace"))
    own = [(file, line) for file, line in frames if not re.search("/(torch|opconform)/", file)]
    return ":".join(own[-1]) if own else ""
