"""The registration check: torch.library.opcheck on the custom operators that a kernel calls."""

from collections.abc import Callable
from typing import Any

import torch

from opconform._spec import NotRun
from opconform._spec.errors import past_refusing
from opconform._torch_private import TorchDispatchMode, import_compiler, tree_leaves

import_compiler()  # Slow, so before any worker is forked.

REORDERING_ROUNDINGS = 256


def check_registration(forward: Callable[[], object]) -> NotRun | None:
    """Raises as opcheck does, for each custom operator that `forward` calls."""
    with _CustomCalls() as recorded:
        forward()
    for operator, args, kwargs in recorded.calls:
        with past_refusing():
            torch.library.opcheck(operator, args, kwargs, **_tolerances(operator, args, kwargs))
    reason = "it calls no operator registered with torch.library"
    return None if recorded.calls else NotRun("unsupported", reason)


def _tolerances(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """opcheck compares two runs. On a GPU their atomic sums differ, by the size of their terms."""
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    if not any(not x.is_cpu for x in tensors):
        return {}
    with torch.enable_grad():
        results = [x for x in tree_leaves(operator(*args, **kwargs)) if torch.is_tensor(x)]
        if sums := [x.sum() for x in results if x.requires_grad]:
            leaves = [x for x in tensors if x.requires_grad]
            results += torch.autograd.grad(sums, leaves, materialize_grads=True)
    floats = [
        x.detach().nan_to_num(0, 0, 0) for x in results if x.is_floating_point() and x.numel()
    ]
    if not floats:
        return {}
    rtol = REORDERING_ROUNDINGS * max(torch.finfo(x.dtype).eps for x in floats)
    return {"rtol": rtol, "atol": rtol * max(float(x.abs().max()) for x in floats)}


class _CustomCalls(TorchDispatchMode):
    """Records the first call of each operator that is not torch's own."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in ("aten", "prims") and all(func != c[0] for c in self.calls):
            self.calls.append((func, args, kwargs))
        return func(*args, **(kwargs or {}))
