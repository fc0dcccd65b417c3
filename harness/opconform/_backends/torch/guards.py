"""Poison and guard bands for the tensors that a kernel allocates."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from opconform._backends.buffers import overrun, poisoned
from opconform._spec import DTYPES
from opconform._spec.errors import Violation
from opconform._spec.torch_arrays import to_numpy, torch_dtype_name
from opconform._torch_private import filling_empty_tensors

from .tensors import view_on

# A dispatch mode would miss these inside a custom operator, so they are patched.
ALLOCATORS = {
    torch: ("empty", "empty_like", "zeros", "zeros_like"),
    torch.Tensor: ("new_empty", "new_zeros"),
}
LARGEST_GUARDED = 2**22


@contextmanager
def guarded_allocations(guard: str) -> Iterator[None]:
    """Raises Violation at the end if a guard band was written to."""
    allocated: list[tuple[torch.Tensor, torch.Tensor, torch.Size]] = []

    def guarding(allocate: Callable[..., torch.Tensor], zeroed: bool) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> torch.Tensor:
            plain = allocate(*args, **kwargs)
            if torch.compiler.is_compiling() or "out" in kwargs or not _can_guard(plain):
                return plain
            placed = poisoned(tuple(plain.shape), torch_dtype_name(plain.dtype), guard)
            buffer, tensor = view_on(placed, plain.device)
            allocated.append((buffer, tensor, tensor.shape))
            return tensor.zero_() if zeroed else tensor

        return guarded

    with ExitStack() as stack:
        stack.enter_context(filling_empty_tensors())
        for owner, names in ALLOCATORS.items():
            for name in names:
                replacement = guarding(getattr(owner, name), "zeros" in name)
                stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
    for buffer, tensor, shape in allocated:
        # A tensor that was resized owns more than it did.
        if tensor.shape == shape and (where := overrun(to_numpy(buffer), guard)):
            raise Violation(f"wrote {where} of a {list(shape)} tensor that it allocated")


def _can_guard(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.requires_grad or tensor.is_pinned())
        and torch_dtype_name(tensor.dtype) in DTYPES
        and 0 < tensor.numel() <= LARGEST_GUARDED
        and tensor.is_contiguous()
    )
