"""The kernels under test as ordinary torch functions."""

from collections.abc import Callable
from typing import Any

from ._errors import UsageError
from ._native import NativeLibrary, node_type
from ._operator import Operator
from ._registry import load_registry


def torch_function(name: str) -> Callable[..., Any]:
    """An operator's native kernel as `function(*tensors, **attrs)`, with autograd."""
    from ._torch.library import native_function

    registry = load_registry()
    op = registry.operator(name)
    implementation = registry.implementations.get(("native", name))
    if implementation is None or not isinstance(implementation.call, NativeLibrary):
        raise UsageError(f"{name} has no native kernel")
    return native_function(op, implementation.call)


def register_export() -> None:
    """Lets torch.onnx.export, dynamo or legacy, write each native kernel as its own node.

    It covers the kernels registered so far, and may be called again.
    """
    from ._torch.symbolics import register_node

    for op, library in _native_kernels():
        register_node(op, library)


def native_libraries(model: bytes) -> list[NativeLibrary]:
    """Those whose nodes a serialised ONNX model names."""
    used = (library for op, library in _native_kernels() if node_type(op.name).encode() in model)
    return list(dict.fromkeys(used))


def _native_kernels() -> list[tuple[Operator, NativeLibrary]]:
    registry = load_registry()
    return [
        (registry.operators[entry.op], entry.call)
        for entry in registry.implementations.values()
        if entry.dialect == "native" and entry.op in registry.operators
    ]
