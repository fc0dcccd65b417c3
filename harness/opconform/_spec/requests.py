"""What a check asks of an adapter, beyond running a case.

A request travels in `Case.options`, one key for each field, which is also how files store it and
how users' predicates read it. The harness reads and writes those keys only through these types.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from .case import Case

LAYOUTS = ("transposed", "channels_last", "sliced", "padded", "offset", "broadcast")
GUARDS = ("nan", "high", "low")


@dataclass(frozen=True)
class Request:
    """The base of all requests. A case has one if its first field is set in the options."""

    @classmethod
    def of(cls, case: Case) -> Self | None:
        """The case's request of this type, if it has one."""
        names = cls.__dataclass_fields__
        if not case.options.get(next(iter(names))):
            return None
        return cls(**{name: case.options[name] for name in names if name in case.options})

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def on(self, case: Case) -> Case:
        """A copy of the case that has this request, and no other."""
        return replace(case, options=self.options)


@dataclass(frozen=True)
class Guarded(Request):
    """Surround each buffer with poison of one of the GUARDS, and fill the outputs with it."""

    guard: str


@dataclass(frozen=True)
class Refilled(Request):
    """Give the kernel the tensor objects of the call before, with this call's contents."""

    refilled: bool = True


@dataclass(frozen=True)
class FarRows(Request):
    """Lay out the rows of this input so that the offsets of the last two pass 2^31 elements."""

    far_rows: str


@dataclass(frozen=True)
class Invalid(Request):
    """The input has no right result. "forbidden" must be rejected; "wild" must crash nothing."""

    invalid: Literal["forbidden", "wild"]


@dataclass(frozen=True)
class Opcheck(Request):
    """Run torch.library.opcheck on each custom operator that the kernel calls."""

    opcheck: bool = True


@dataclass(frozen=True)
class DoubleBackward(Request):
    """Judge the gradients of the kernel's backward pass, in place of the kernel's own."""

    double_backward: bool = True


@dataclass(frozen=True)
class SideStream(Request):
    """Run the kernel on a CUDA stream of its own, behind a slow producer of its inputs."""

    stream: bool = True


@dataclass(frozen=True)
class Deployed(Request):
    """Make the ONNX model with "static" or "dynamic" shapes, and with these inputs stored in it."""

    shapes: Literal["static", "dynamic"]
    stored: Sequence[str] = ()


@dataclass(frozen=True)
class Rows(Request):
    """It has these rows of the last case of its history, which each output has on its axis."""

    rows: Sequence[int]
    axes: Mapping[str, int]


@dataclass(frozen=True)
class Export(Request):
    """Export the kernel to ONNX, and run the model in its place."""

    exporter: str
    opset: int | None = None
    constant_folding: bool = True
    keep_initializers_as_inputs: bool = False
    initializers: Sequence[str] = ()  # The inputs to store in the model.
    dynamic_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    runtime_fault: str | None = None  # Why ONNX Runtime's own node cannot be trusted here.


def asks_only_for(case: Case, *kinds: type[Request]) -> bool:
    return set(case.options) <= {name for kind in kinds for name in kind.__dataclass_fields__}
