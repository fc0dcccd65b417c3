"""The kernels under test as ordinary torch functions."""

from collections.abc import Callable
from typing import Any

from opconform._backends.native import NativeLibrary
from opconform._run.registry import load_registry
from opconform._spec import UsageError


def torch_function(name: str) -> Callable[..., Any]:
    """Returns a registered native kernel as a torch function, `f(*tensors, **attrs)`, with
    autograd.
    """
    from opconform._backends.torch.library import native_function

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
    from opconform._backends.torch.symbolics import register_nodes

    register_nodes()
