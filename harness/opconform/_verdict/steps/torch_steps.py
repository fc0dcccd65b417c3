"""Seeing the steps of a torch reference, backward pass included, through a dispatch mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opconform._spec import Array, as_list
from opconform._torch_private import PlainDispatchMode, decomposition

from .kinds import CLAMPS, KINDS, Call, Kind, is_negative_power, is_rounded_constant

WIDE = (torch.float64, torch.complex128)
CASTS = ("_to_copy", "convert_element_type")


def _variance(x: torch.Tensor, dims: list[int], correction: float | None = 1, **_: Any) -> Any:
    squares = (x - x.mean(dims, keepdim=True)).abs().square().sum(dims)
    count = x.numel() / max(squares.numel(), 1)
    return squares / max(count - (1 if correction is None else correction), 0)


def _softmax(x: torch.Tensor, dim: int, *_: Any) -> torch.Tensor:
    terms = (x - x.amax(dim, keepdim=True)).exp() if x.numel() else x
    return terms / terms.sum(dim, keepdim=True)


# Formulas where torch has none, or one that hides a jump or a cancellation.
TEXTBOOK: dict[str, Callable[..., Any]] = {
    "prims::var": _variance,
    "aten::_softmax": _softmax,
    "aten::remainder": lambda x, y: x - (x // y) * y,
    "aten::fmod": lambda x, y: x - (x / y).trunc() * y,
}


class _Description(NamedTuple):
    name: str
    kind: Kind
    in_place: bool
    formula: Callable[..., Any] | None  # In simpler steps. It may give NotImplemented.


@functools.cache
def _describe(op: Any) -> _Description:
    spelt = op.overloadpacket.__name__
    name = spelt.removesuffix("_")
    kind = KINDS.get(name) if op.namespace in ("aten", "prims") else None
    if kind is None and (op.is_view or torch.Tag.inplace_view in op.tags):
        kind = Kind.COPY
    textbook = TEXTBOOK.get(f"{op.namespace}::{spelt}")
    formula = None if kind else textbook or decomposition(op) or op.decompose
    kind = kind or (Kind.POINTWISE if torch.Tag.pointwise in op.tags else Kind.UNKNOWN)
    return _Description(name, kind, name != spelt, formula)


class TorchSteps(PlainDispatchMode):
    """Shows `take` each step on floats, and goes on with the results that it gives."""

    def __init__(self, take: Callable[[Call], list[Array]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._take = take

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kind, in_place, formula = _describe(op)
        kwargs = kwargs or {}
        if kind is Kind.COPY or name in ("div", "pow"):
            kind = _kind_of_call(name, kind, args, kwargs)
        is_constant = name == "scalar_tensor" and kwargs.get("dtype") is torch.float64
        if is_constant and is_rounded_constant(args[0]):  # As `where` makes of a number.
            kind, formula = Kind.POINTWISE, None
        elif kind is Kind.COPY or not _is_wide(args, kwargs):
            return op(*args, **kwargs)
        if formula:
            with self:
                if (opened := formula(*args, **kwargs)) is not NotImplemented:
                    return opened
        operands = [x.numpy(force=True) if _is_real(x) else x for x in args]
        returned: Any = None

        def compute(values: Sequence[Any]) -> list[Array]:
            nonlocal returned
            tensors = [
                old if new is seen else torch.from_numpy(new)
                for old, seen, new in zip(args, operands, values)
            ]
            if in_place:
                tensors[0] = tensors[0].clone()
            returned = op(*tensors, **kwargs)
            return [
                _as_array(x) if torch.is_tensor(x) else np.asarray(x)
                for x in as_list(returned)
                if x is not None
            ]

        axis = _picked_axis(name, args, kwargs) if kind is Kind.PICK else None
        is_sorted = name != "topk" or len(args) < 5 or bool(args[4])
        results = iter(self._take(Call(name, kind, operands, compute, axis, is_sorted)))
        rebuilt = [x if x is None else _like(x, next(results)) for x in as_list(returned)]
        if in_place:
            return args[0].copy_(rebuilt[0])
        return type(returned)(rebuilt) if isinstance(returned, tuple | list) else rebuilt[0]


def _as_array(tensor: torch.Tensor) -> Array:
    """float8 as its bits, which like any integers are decided and not rounded."""
    is_float8 = tensor.is_floating_point() and tensor.itemsize == 1
    return (tensor.view(torch.uint8) if is_float8 else tensor).numpy(force=True)


def _like(original: Any, result: Array) -> Any:
    """With the strides that torch chose, on which a later view may rely."""
    if not torch.is_tensor(original):
        return result.item()
    tensor = torch.from_numpy(result)
    tensor = tensor.view(original.dtype) if original.itemsize == 1 else tensor
    is_alike = tensor.shape != original.shape or tensor.stride() == original.stride()
    return tensor if is_alike else torch.empty_like(original).copy_(tensor)


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in WIDE


def _is_wide(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it is a step on float64. One in 16 bits rounds for real, and is left to do so."""
    dtypes = [getattr(x, "dtype", x) for x in (*args, *kwargs.values())]
    floats = [
        x for x in dtypes if isinstance(x, torch.dtype) and (x.is_floating_point or x.is_complex)
    ]
    is_wide = all(x in WIDE or x.itemsize == 1 for x in floats)
    return any(map(_is_real, args)) and is_wide and "out" not in kwargs


def _kind_of_call(name: str, kind: Kind, args: Sequence[Any], kwargs: dict[str, Any]) -> Kind:
    """For the operators whose kind depends on an argument."""
    if name in CASTS:
        target = kwargs.get("dtype") or (args[1] if args[1:] else args[0].dtype)
        is_real = (target.is_floating_point and target.itemsize > 1) or target.is_complex
        return kind if is_real else Kind.DECISION
    if name in CLAMPS and any(map(is_rounded_constant, (*args, *kwargs.values()))):
        return Kind.POINTWISE
    if kwargs.get("rounding_mode"):
        return Kind.DECISION
    if kwargs.get("reduce") or (name == "index_put" and any(args[3:])):
        return Kind.SUM
    return Kind.POLE if is_negative_power(name, args) else kind


def _picked_axis(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> int | None:
    position = 2 if name in ("topk", "kthvalue") else 1
    default = -1 if name in ("topk", "kthvalue", "sort") else None
    axis = args[position] if len(args) > position else kwargs.get("dim", default)
    return axis if isinstance(axis, int) else None


class RandomDraws(PlainDispatchMode):
    """Lists the steps that advance a random generator."""

    def __init__(self, found: list[object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._found = found

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs or {})
        generator = (kwargs or {}).get("generator") or torch.default_generator
        before, results = generator.get_state(), op(*args, **kwargs or {})
        self._found += [op] * (not torch.equal(before, generator.get_state()))
        return results
