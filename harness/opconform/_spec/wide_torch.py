"""Keeping a torch reference in float64 on the CPU, though it was written for other tensors."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
CASTS = ("to", "type", "type_as", "float", "half", "bfloat16")


class StayWide(TorchFunctionMode):
    """Makes float64 of whatever a function asks to have in float32, as with `.float()`.

    A cast back after that, as with `.to(x.dtype)`, changes no value. But it says that the kernel
    may round there to the dtype under test, so it leaves a mark for the verdict.
    """

    def __init__(self) -> None:
        super().__init__()
        self.has_upcast = False
        self._cast_back: list[tuple[torch.Tensor, torch.Tensor]] = []

    def unmarked(self, output: Any) -> Any:
        """The output before a last cast back. Every bound allows for that rounding already."""
        return next((before for after, before in self._cast_back if after is output), output)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return func(*args)
        if name == "view" and isinstance(args[-1], torch.dtype):
            is_single = args[0].dtype == torch.float64 and args[-1].itemsize == 4
            return _wide(func(args[0].float() if is_single else args[0], args[-1]))
        if name in CASTS:
            return self._cast(args[0], func(*args, **kwargs), [*args[1:], *kwargs.values()])
        if types or any(map(torch.is_tensor, args)):
            is_updated = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
            self.has_upcast |= kwargs.get("dtype") is torch.float32
            args = (*args[:is_updated], *map(_wide, args[is_updated:]))
            kwargs = {key: _wide(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        return _wide(result) if torch.is_tensor(result) else result

    def _cast(self, source: torch.Tensor, result: Any, targets: list[Any]) -> Any:
        if not torch.is_tensor(result):
            return result
        source, result = (x if x.is_cpu or x.is_meta else x.cpu() for x in (source, result))
        if result.dtype in WIDER:
            self.has_upcast = True
            return source.to(WIDER[result.dtype], copy=True)
        if source.dtype == torch.float64 and result.dtype in (torch.float16, torch.bfloat16):
            self._cast_back.append((result, source))
        to_double = any(getattr(x, "dtype", x) is torch.float64 for x in targets)
        if self.has_upcast and to_double and source.is_floating_point():
            self._cast_back.append((_CastBack.apply(result), result))
            return self._cast_back[-1][0]
        return result


class _CastBack(torch.autograd.Function):
    """The mark: a step called alias_copy, in the forward and in the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return torch.alias_copy(x)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        return torch.alias_copy(cotangents[0])


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value if value.is_cpu or value.is_meta else value.cpu()
        return value.to(WIDER[value.dtype]) if value.dtype in WIDER else value
    if type(value) in (list, tuple):
        return type(value)(map(_wide, value))
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value
