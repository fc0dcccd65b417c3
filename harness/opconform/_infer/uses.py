"""What a torch reference does with its inputs, as the steps of one call show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from opconform._spec import Array, is_float
from opconform._torch_private import PlainDispatchMode, tree_leaves
from opconform._verdict.steps.kinds import KINDS, Kind

WRITES = ("scatter", "index_copy", "index_put", "put", "max_unpool2d", "max_unpool3d")
UNPACKING = ("__rshift__", "bitwise_right_shift", "bitwise_and", "__and__")
DIVIDING = ("remainder", "floor_divide")  # Which unpacks bytes, and splits wider indices.
NORMALISING = (
    "_softmax",
    "_safe_softmax",
    "_log_softmax",
    "logsumexp",
    "logcumsumexp",
    "logaddexp",
)
COMPARING = ("eq", "ne", "lt", "le", "gt", "ge")
ROUNDING = ("round", "floor", "ceil", "trunc", "sign", "bucketize", "searchsorted", "floor_divide")


@dataclass
class Uses:
    """Of a reference on one call. A numpy reference cannot be watched, and shows none."""

    writes_at_indices: bool = False  # So that a repeated index has no one right result.
    unpacked: set[str] = field(default_factory=set)  # These four name inputs.
    exponentiated: set[str] = field(default_factory=set)
    normalised: set[str] = field(default_factory=set)
    decided: set[str] = field(default_factory=set)  # What they lead to is rounded or compared.
    compared: set[int] = field(default_factory=set)  # The constants that integers are held against.
    normalises_nothing: bool = False  # It takes a softmax over an empty axis.


def watch_uses(run: Callable[[], object], inputs: Mapping[str, Array | None]) -> Uses:
    """`run` calls the reference on tensors that share the memory of these inputs."""
    with _Watch({n: x for n, x in inputs.items() if x is not None}) as watch:
        run()
    return watch.uses


class _Watch(PlainDispatchMode):
    def __init__(self, inputs: Mapping[str, Array]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses = Uses()
        # By address: the inputs that a tensor holds, at most moved, shifted and scaled.
        self._held = {x.ctypes.data: {name} for name, x in inputs.items()}
        # And all inputs of floats that it depends on.
        self._sources = {x.ctypes.data: {name} for name, x in inputs.items() if is_float(x)}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        name = name if name.endswith("__") else name.removesuffix("_")
        operands = list(filter(_is_dense, tree_leaves((args, kwargs))))
        results = op(*args, **kwargs)
        fresh = list(filter(_is_dense, tree_leaves(results)))
        held = _union(self._held, _passed_on(op, name, operands))
        sources = _union(self._sources, operands)
        if operands and fresh:
            self._note(name, args, kwargs, operands, fresh[0])
        for address in map(_address, fresh):
            is_new = address not in map(_address, operands)
            self._held[address] = held if is_new else held | self._held.get(address, set())
            self._sources[address] = sources
        return results

    def _note(self, name: str, args: Any, kwargs: Any, operands: Any, result: torch.Tensor) -> None:
        uses, first, held = self.uses, operands[0], _union(self._held, operands)
        if name in WRITES:
            is_sum = kwargs.get("reduce") or (name.endswith("put") and any(args[3:]))
            # One value, as for a one-hot mask, comes out the same in any order.
            is_one_value = isinstance(args[-1], int | float) and name == "scatter"
            uses.writes_at_indices |= not (is_sum or is_one_value)
        if not first.is_floating_point():
            if name in UNPACKING or (name in DIVIDING and first.itemsize == 1):
                uses.unpacked |= _union(self._held, [first])
            if name in COMPARING and held and type(args[1]) is int:
                # `x >= 0` and `x < 0` ask for a sentinel of -1.
                uses.compared.add(args[1] - (name in ("ge", "lt")))
            return
        if name in (*NORMALISING, "exp", "exp2"):
            uses.exponentiated |= held
        if name in NORMALISING:
            uses.normalised |= held
            uses.normalises_nothing |= not first.numel()
        is_narrowed = name == "_to_copy" and (
            result.itemsize == 1 or not result.is_floating_point()
        )
        is_finite_test = name in COMPARING and args[1:] and str(args[1]) in ("inf", "-inf")
        if (name in (*ROUNDING, *COMPARING) or is_narrowed) and not is_finite_test:
            uses.decided |= _union(self._sources, operands)


def _passed_on(op: Any, name: str, operands: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The operands whose elements the result still holds, with their sign."""
    if name in ("sub", "div") or (name == "mul" and len(operands) == 1):
        return operands[:1]
    if name == "mul":
        return operands if any(x.numel() == 1 for x in operands) else ()
    if name in ("index", "index_select", "gather", "embedding", "masked_fill"):
        return operands[:1]
    is_copy = op.is_view or (KINDS.get(name) is Kind.COPY and name not in ("neg", "abs"))
    return operands if is_copy or name in ("add", "cumsum") else ()


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _union(table: Mapping[int, set[str]], tensors: Sequence[torch.Tensor]) -> set[str]:
    return {name for tensor in tensors for name in table.get(_address(tensor), ())}
