"""The registration check: torch.library.opcheck on the custom operators that a kernel calls."""

from collections.abc import Callable
from typing import Any

import torch

from opconform._spec import NotRun
from opconform._torch_private import TorchDispatchMode, import_compiler

import_compiler()  # Slow, so before any worker is forked.


def check_registration(forward: Callable[[], object]) -> NotRun | None:
    """Raises as opcheck does, for each custom operator that `forward` calls."""
    with _CustomCalls() as recorded:
        forward()
    for operator, args, kwargs in recorded.calls:
        torch.library.opcheck(operator, args, kwargs)
    reason = "it calls no operator registered with torch.library"
    return None if recorded.calls else NotRun("unsupported", reason)


class _CustomCalls(TorchDispatchMode):
    """Records the first call of each operator that is not torch's own."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in ("aten", "prims") and all(func != c[0] for c in self.calls):
            self.calls.append((func, args, kwargs))
        return func(*args, **(kwargs or {}))
