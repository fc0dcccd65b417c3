"""Whether a reference writes at indices, so that a repeated index has no one right result."""

from collections.abc import Callable
from typing import Any

from opconform._torch_private import PlainDispatchMode

WRITES = ("scatter", "index_copy", "index_put", "put", "max_unpool2d", "max_unpool3d")


def writes_at_indices(run: Callable[[], object]) -> bool:
    with _Watch() as watch:  # type: ignore[no-untyped-call]
        run()
    return watch.has_written


class _Watch(PlainDispatchMode):
    has_written = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__.removesuffix("_")
        if name in WRITES:
            is_sum = (kwargs or {}).get("reduce") or (name.endswith("put") and any(args[3:]))
            # One value, as for a one-hot mask, comes out the same in any order.
            is_one_value = isinstance(args[-1], int | float) and name == "scatter"
            self.has_written |= not (is_sum or is_one_value)
        return op(*args, **(kwargs or {}))
