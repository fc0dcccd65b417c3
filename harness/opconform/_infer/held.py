"""The tensors that a function or a module holds, and putting others in their place for a call."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from opconform._process.own_modules import is_installed, is_library

DEEPEST = 6
LONGEST_CONTAINER = 256


class Held(NamedTuple):
    """A tensor and its place: in a dict, a list, a module or a closure's cell, or else None."""

    tensor: torch.Tensor
    holder: Any
    key: Any
    is_state: bool = False  # A buffer that a module saves, as it does running statistics.

    @property
    def is_parameter(self) -> bool:
        tensor = self.tensor
        return isinstance(tensor, nn.Parameter) or (tensor.is_leaf and tensor.requires_grad)


def held_tensors(function: Any) -> dict[str, Held]:
    """By dotted names, which for a module are those of its state dict before torch.compile."""
    found, seen = dict[str, Held](), set[int]()

    def visit(value: Any, path: tuple[str, ...], depth: int) -> None:
        if id(value) in seen or depth > DEEPEST:
            return
        seen.add(id(value))
        for name, item, holder, key in _contents(value):
            longer = (*path, name) if name and name != "_orig_mod" else path
            if torch.is_tensor(item):
                found.setdefault(".".join(longer), Held(item, holder, key, _is_state(value, name)))
            else:
                visit(item, longer, depth + (not isinstance(item, nn.Module)))

    visit(function, (), 0)
    return found


def _is_state(owner: Any, name: str) -> bool:
    """A mask is none, since a kernel may as well compute it."""
    own = vars(owner) if isinstance(owner, nn.Module) else {}
    x = own.get("_buffers", {}).get(name)
    if x is None or name in own["_non_persistent_buffers_set"] or not x.is_floating_point():
        return False
    return (
        not re.search("mask|causal|freq|cos|sin|^pe$|^pos", name) and x.itemsize > 1 and x.ndim < 3
    )


def code_of(function: Any) -> tuple[list[CodeType], list[int]]:
    """The Python code that it is made of, and the whole numbers that this code refers to."""
    codes, numbers, seen = list[CodeType](), list[int](), dict[int, Any]()

    def visit(value: Any, depth: int) -> None:
        if type(value) is int:
            numbers.append(value)
        if id(value) in seen or depth > DEEPEST or torch.is_tensor(value):
            return
        seen[id(value)] = value
        if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__")):
            codes.extend(_with_inner(value.__code__))
        for item in [*(x for _, x, *_ in _contents(value)), *_functions_in(value)]:
            visit(item, depth + 1)

    visit(function, 0)
    return codes, numbers


def _functions_in(value: Any) -> list[Any]:
    """The passes of a module or an autograd function, and the source of a Triton kernel."""
    owner = getattr(value, "__self__", None) if isinstance(value, BuiltinMethodType) else value
    kind = owner if isinstance(owner, type) else type(owner)
    if issubclass(kind, nn.Module | torch.autograd.Function):
        return [inspect.getattr_static(kind, name, None) for name in ("forward", "backward")]
    is_wrapper = isinstance(value, staticmethod) or kind.__module__.startswith("triton.runtime")
    return [getattr(value, x, None) for x in ("fn", "__func__")] * is_wrapper


def _contents(value: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each item's name, the item, and where it can be set."""
    if isinstance(value, torch.jit.ScriptModule | ModuleType | type):
        return
    if isinstance(value, nn.Module):
        own = vars(value)
        for table in (own["_parameters"], own["_buffers"], own["_modules"]):
            yield from ((name, x, table, name) for name, x in table.items())
        yield from ((name, x, own, name) for name, x in own.items() if torch.is_tensor(x))
    elif isinstance(value, MethodType):
        yield from (("", x, None, None) for x in (value.__self__, value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("", x, None, None) for x in (value.func, value.keywords))
        yield "argument", value.args, None, None
    elif isinstance(value, dict | list | tuple):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        holder = None if isinstance(value, tuple) else value
        yield from ((str(key), value[key], holder, key) for key in keys[:LONGEST_CONTAINER])
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif not is_installed(type(value).__module__):
        yield "", getattr(value, "__dict__", None), None, None


def _variables(function: FunctionType) -> Iterator[tuple[str, Any, Any, Any]]:
    yield "", getattr(function, "__wrapped__", None), None, None
    if is_installed(function.__globals__.get("__name__")):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It is empty.
            yield name, cell.cell_contents, cell, None
    scope = function.__globals__
    names = (name for code in _with_inner(function.__code__) for name in code.co_names)
    yield from ((x, scope[x], scope, x) for x in names if x in scope)
    yield "default", function.__defaults__, None, None
    yield "", function.__kwdefaults__, None, None


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _with_inner(inner) if isinstance(inner, CodeType) else ()


@contextlib.contextmanager
def swapped(held: Mapping[str, Held], values: Mapping[str, torch.Tensor]) -> Iterator[None]:
    def put(place: Held, tensor: torch.Tensor) -> None:
        if isinstance(place.holder, CellType):
            place.holder.cell_contents = tensor
        else:
            place.holder[place.key] = tensor

    with contextlib.ExitStack() as stack:
        for name, tensor in values.items():
            put(held[name], tensor)
            stack.callback(put, held[name], held[name].tensor)
        yield
