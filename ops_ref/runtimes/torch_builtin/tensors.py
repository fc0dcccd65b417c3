from typing import Any

import numpy as np

from opconform import Case, KnownFailure, Unsupported, implements, register

from .._versions import TORCH
from . import BACKEND, sums_in_16_bits


@implements("torch_builtin", "cummax")
def cummax(input: Any, *, dim: int) -> Any:
    return input.cummax(dim)


@implements("torch_builtin", "cummin")
def cummin(input: Any, *, dim: int) -> Any:
    return input.cummin(dim)


@implements("torch_builtin", "corner_pool")
def corner_pool(input: Any, *, mode: str) -> Any:
    """torch has no operator of this name: it is cummax, from either end."""
    dim = 2 if mode in ("top", "bottom") else 3
    if mode in ("top", "left"):
        return input.flip(dim).cummax(dim).values.flip(dim)
    return input.cummax(dim).values


@implements("torch_builtin", "roll")
def roll(input: Any, *, shifts: list[int], dims: list[int] | None) -> Any:
    import torch

    return torch.roll(input, shifts, dims)  # type: ignore[arg-type]


@implements("torch_builtin", "topk")
def topk(input: Any, *, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    return input.topk(k, dim, largest, sorted)


@implements("torch_builtin", "gather")
def gather(input: Any, indices: Any, *, axis: int) -> Any:
    """By subscript, since torch.gather is another operator."""
    return input[(*[slice(None)] * range(input.ndim)[axis], indices)]


@implements("torch_builtin", "expand")
def expand(input: Any, shape: Any) -> Any:
    """Tensor.expand alone broadcasts one way only."""
    import torch

    return input.expand(torch.broadcast_shapes(input.shape, shape.tolist()))


@implements("torch_builtin", "tensor_slice")
def tensor_slice(
    input: Any,
    *,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None,
    steps: list[int] | None,
) -> Any:
    subscript = [slice(None)] * input.ndim
    for i, axis in enumerate(axes or range(len(starts))):
        subscript[axis] = slice(starts[i], ends[i], steps[i] if steps else 1)
    return input[tuple(subscript)]


@implements("torch_builtin", "constant_of_shape")
def constant_of_shape(shape: Any, *, value: int | float, dtype: str) -> Any:
    import torch

    return torch.full(shape.tolist(), value, dtype=getattr(torch, dtype))


@implements("torch_builtin", "shape")
def shape(input: Any) -> Any:
    import torch

    return torch.tensor(input.shape, dtype=torch.int64)


def _a_tie_decides(case: Case) -> bool:
    input, k, dim = case["input"], case["k"], case["dim"]
    if "invalid" in case.options or not k:
        return False
    lines = np.sort(np.moveaxis(input.astype(int if "int" in case.dtype else float), dim, -1))
    lines = lines[..., ::-1] if case["largest"] else lines
    contested = lines[..., 0 if case["sorted"] else k - 1 : k + 1]
    return bool((contested[..., 1:] == contested[..., :-1]).any())


register(
    *map(sums_in_16_bits, ("cummax", "cummin", "corner_pool", "gather")),
    Unsupported(BACKEND, "topk", "torch promises no order among equals", when=_a_tie_decides),
    Unsupported(
        BACKEND,
        "tensor_slice",
        "torch takes no negative step",
        when=lambda case: any(step < 0 for step in case["steps"] or ()),
    ),
    *(
        KnownFailure(
            BACKEND,
            "tensor_slice",
            f"a step near 2^63 overflows {what}",
            when=lambda case: any(step >= 2**62 for step in case["steps"] or ()),
            pinned={"input": input, "starts": [0], "ends": [4], "steps": [2**63 - 1]},
            versions=TORCH,
        )
        for what, input in (
            ("the length, so the slice is empty", [1, 2, 3, 4]),
            ("the stride, and raises", [[1, 2]]),
        )
    ),
)
