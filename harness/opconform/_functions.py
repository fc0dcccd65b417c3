"""The kernels under test as ordinary torch functions."""

from collections.abc import Callable
from typing import Any

from ._errors import UsageError
from ._native import NativeLibrary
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
