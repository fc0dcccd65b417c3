"""opconform.capture: the real calls of a function, an operator or a module, as examples."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from opconform._spec import UsageError
from opconform._torch_private import PlainDispatchMode, operator_of, tree_leaves, tree_map_only

from .saved_calls import save_calls

MOST_BYTES = 2**28


class Captured(list[tuple[Any, ...]]):
    """Calls in the form of `examples`. `left_out` counts the kinds that had no room."""

    def __init__(self, limit: int) -> None:
        self._room, self._kinds, self.left_out = limit, set[str](), 0

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Adds a case file for each call, which `opconform.load_calls` reads."""
        save_calls(self, Path(folder))

    def _record(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        call = (*args, dict(keywords))
        if (
            kind := repr(list(map(_kind, tree_leaves(call)))) + repr(list(keywords))
        ) in self._kinds:
            return
        self._kinds.add(kind)
        tensors = {id(x): x for x in tree_leaves(call) if torch.is_tensor(x)}
        if (size := sum(_span(x) * x.itemsize for x in tensors.values())) > self._room:
            self.left_out += 1
            return
        self._room -= size
        copies = {key: _copy(x) for key, x in tensors.items()}
        self.append(tree_map_only(torch.Tensor, lambda x: copies[id(x)], call))


def _kind(value: Any) -> object:
    if torch.is_tensor(value):
        return tuple(value.shape), value.stride(), value.dtype, value.device
    is_plain = isinstance(value, bool | int | float | str | torch.dtype | None)
    return value if is_plain else type(value)


def _span(x: torch.Tensor) -> int:
    return 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride())) if x.numel() else 0


def _copy(x: torch.Tensor) -> torch.Tensor:
    """With its strides, also where they are 0."""
    with torch.inference_mode(False):
        memory = x.detach().as_strided([_span(x)], [1]).clone()
        return memory.as_strided(x.shape, x.stride()).requires_grad_(x.requires_grad)


@contextlib.contextmanager
def capture(target: Any, limit: int = MOST_BYTES) -> Iterator[Captured]:
    """Records a call for each kind of shapes and attributes, in at most `limit` bytes.

    `target` is a function of torch, a registered operator, a module, or a module's class.
    """
    calls = Captured(limit)
    with _recording(target, calls):
        yield calls
    if calls.left_out:
        warnings.warn(f"{calls.left_out} kinds of call had no room: raise the limit", stacklevel=3)
    elif not calls:
        raise UsageError(
            f"no call of {target!r} was seen. It must be a function of torch itself, a registered "
            "operator, a module or its class, and must be called in this thread"
        )


def _recording(target: Any, calls: Captured) -> contextlib.AbstractContextManager[Any]:
    if isinstance(target, torch.nn.Module):
        return target.register_forward_pre_hook(
            lambda _, *call: calls._record(*call), with_kwargs=True
        )
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        forward = target.forward

        @functools.wraps(forward)
        def recorded(module: Any, *args: Any, **keywords: Any) -> Any:
            calls._record(args, keywords)
            return forward(module, *args, **keywords)

        return mock.patch.object(target, "forward", recorded)
    operator = operator_of(target)

    def see(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is target or (operator and operator_of(function) is operator):
            calls._record(args, kwargs or {})
        return function(*args, **kwargs or {})

    class Functions(TorchFunctionMode):
        def __torch_function__(self, *call: Any, **named: Any) -> Any:
            return see(*call, **named)

    class Operators(PlainDispatchMode):  # These are also seen inside torch's own functions.
        def __torch_dispatch__(self, *call: Any, **named: Any) -> Any:
            return see(*call, **named)

    stack = contextlib.ExitStack()
    for mode in [Functions] + [Operators] * bool(operator):
        stack.enter_context(mode())
    return stack
