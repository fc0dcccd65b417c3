"""One input to an operator, and how it is to be run."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .dtypes import Array, as_bytes, cast, dtype_name, widen

LATER_COTANGENT = "cotangent."


@dataclass(frozen=True, eq=False)
class Stored:
    """The results that a file holds for a case, who computed them, and any tolerance that it
    states.

    A gradient is named grad_INPUT.
    """

    results: Mapping[str, Array]
    source: str
    atol: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One call of an operator: its input tensors and attributes, and how the call is to be made.

    `case[name]` gives an input or an attribute. `dtype` is the dtype under test, which every input
    and output has unless the operator fixes another.
    """

    op: str
    dtype: str
    inputs: Mapping[str, Array]  # In the operator's order, less absent optional ones.
    attrs: Mapping[str, Any]  # Every attribute, defaults included.
    name: str = "case"
    exact: bool = False  # Nothing rounds, so decisions are judged with no slack.
    cotangent: Array | None = None  # Asks for gradients too.
    layouts: Mapping[str, str] = field(default_factory=dict)  # By the names in `tensors`.
    options: Mapping[str, Any] = field(default_factory=dict)  # See requests.py.
    history: tuple[Case, ...] = ()  # Run first, on the same module, session or engine.
    stored: Stored | None = None
    corners: tuple[str, ...] = ()
    seed: int = 0
    choices: tuple[Any, ...] = ()  # What Hypothesis drew, to shrink from.
    # `cotangent` is the first output's. These are later outputs', by name. All zeros is none.
    later_cotangents: Mapping[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name] if name in self.attrs else self.inputs[name]

    def with_values(self, /, **values: Any) -> Case:
        """Returns a copy with some inputs or attributes replaced. It need not be valid."""
        inputs, attrs = dict(self.inputs), dict(self.attrs)
        for name, value in values.items():
            if name in attrs:
                attrs[name] = value
            else:
                inputs[name] = cast(
                    value, dtype_name(inputs[name]) if name in inputs else self.dtype
                )
        return replace(self, inputs=inputs, attrs=attrs)

    @property
    def tensors(self) -> dict[str, Array]:
        """The inputs, then any cotangents."""
        return {**self.inputs, **self.cotangent_tensors}

    @property
    def cotangent_tensors(self) -> dict[str, Array]:
        """The first output's as "cotangent", and then those of others as "cotangent.OUTPUT"."""
        if self.cotangent is None:
            return {}
        later = {LATER_COTANGENT + name: x for name, x in self.later_cotangents.items()}
        return {"cotangent": self.cotangent, **later}

    @property
    def size(self) -> int:
        """The number of elements in all of its tensors."""
        return sum(tensor.size for tensor in self.tensors.values())

    @cached_property
    def fingerprint(self) -> str:
        """Equal for cases with equal inputs and attributes."""
        digest = hashlib.sha256(repr((self.op, self.dtype, self.attrs, self.exact)).encode())
        for name, tensor in self.inputs.items():
            digest.update(repr((name, dtype_name(tensor), tensor.shape)).encode())
            digest.update(as_bytes(tensor))
        return digest.hexdigest()[:16]

    @property
    def identity(self) -> str:
        """Equal for cases that make the same calls in the same way."""
        earlier = [step.fingerprint for step in self.history]
        digest = hashlib.sha256(repr((self.fingerprint, earlier, self.layouts)).encode())
        digest.update(repr(self.options).encode())
        for tensor in self.cotangent_tensors.values():
            digest.update(as_bytes(tensor))
        return digest.hexdigest()[:12]

    def __repr__(self) -> str:
        return f"<{self.op} case {self.name}, {self.dtype}>"

    def __str__(self) -> str:
        attrs = ", ".join(f"{name}={value!r}" for name, value in self.attrs.items())
        lines = [f"{self.op}({attrs})"]
        for name, tensor in self.tensors.items():
            layout = f" {self.layouts[name]}" if name in self.layouts else ""
            head = f"  {name}: {dtype_name(tensor)}{list(tensor.shape)}{layout} = "
            shown = tensor if dtype_name(tensor) == "float32" else widen(tensor)
            values = np.array2string(
                shown.ravel(), 100, threshold=24, edgeitems=4, separator=", ", prefix=head,
                formatter={"all": str},
            )  # fmt: skip
            lines.append(head + values)
        if self.options:
            lines.append(f"  run with {dict(self.options)}")
        for earlier in self.history:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in earlier.inputs.values())
            lines.append(f"  after a call on {shapes}")
        return "\n".join(lines)


def as_list(values: Any) -> list[Any]:
    """Returns `values` as a list. None gives an empty one, and a lone tensor or name one item."""
    if isinstance(values, tuple | list):
        return list(values)
    return [] if values is None else [values]
