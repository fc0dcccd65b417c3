"""Which elements of its inputs a torch reference never reads, in one call.

Each element gets its own number in the low bits of its float64, which float32 data leaves free. A
step that only moves data keeps them, so any other step shows which elements it has been given.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opconform._spec import Array
from opconform._torch_private import PlainDispatchMode, tree_leaves

NUMBER = 2**28 - 1
MOVES = frozenset(
    """_unsafe_view alias_copy cat clone constant_pad_nd copy embedding empty_like fill flip
    full_like gather index index_copy index_put index_select masked_select new_empty new_full
    new_ones new_zeros ones_like repeat roll scatter select_scatter slice_scatter stack take
    unsafe_split zero zeros_like""".split()  # noqa: SIM905
)


def unread_elements(
    run: Callable[[Mapping[str, Array]], Sequence[Array] | None], inputs: Mapping[str, Array]
) -> dict[str, Array]:
    """A mask for each input. `run` gives the results with these inputs, or None."""
    flat = np.concatenate([x.ravel() for x in inputs.values()], dtype=np.float64)
    is_finite = np.isfinite(flat)
    numbered = flat.view(np.int64) & ~NUMBER | np.arange(1, len(flat) + 1)
    watch = _Reads(np.where(is_finite, numbered, flat.view(np.int64)))

    def split(values: Array) -> dict[str, Array]:
        parts = np.split(values, np.cumsum([x.size for x in inputs.values()])[:-1])
        return {name: part.reshape(x.shape) for (name, x), part in zip(inputs.items(), parts)}

    with watch:
        results = run(split(watch.bits.view(np.float64)))
    for result in results or ():
        watch.mark(result)
    return split(~watch.is_read & is_finite & (results is not None))


class _Reads(PlainDispatchMode):
    def __init__(self, bits: Array) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.bits, self.is_read = bits, np.zeros(len(bits), bool)

    def mark(self, values: Array) -> None:
        if values.dtype == np.float64:
            bits = values.ravel().view(np.int64)
            at = ((bits & NUMBER) - 1).clip(0, len(self.bits) - 1)
            self.is_read[at[self.bits[at] == bits]] = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        # The reference stays in float64 past a cast to float32.
        is_cast = name == "_to_copy" and kwargs.get("dtype") in (None, torch.float32, torch.float64)
        is_sum = kwargs.get("reduce") or (name == "index_put" and any(args[3:]))
        if is_sum or not (op.is_view or name in MOVES or is_cast):
            for operand in tree_leaves((args, kwargs)):
                if isinstance(operand, torch.Tensor) and operand.dtype == torch.float64:
                    self.mark(operand.detach().to_dense().numpy())
        return op(*args, **kwargs)
