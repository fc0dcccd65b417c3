"""Kernels that are wrong on purpose, to measure what the harness catches.

A fault is removed only when it is shown to be equivalent to the right kernel. When one slips
through, mend the generator or the verdict for its whole kind.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import opconform

KINDS = (
    "conventions",
    "borders",
    "height and width",
    "layout",
    "empty and size-1",
    "indexing",
    "32-bit overflow",
    "low precision",
    "initial value",
    "non-finite",
    "ties",
    "export",
    "state",
    "unwritten output",
    "out of bounds",
    "backward",
    "degenerate geometry",
    "negative indices",
    "crash or hang",
)


@dataclass(frozen=True)
class Fault:
    name: str
    op: str
    kind: str
    check: str  # The one that should catch it.
    dtype: str
    kernel: Callable  # Takes our right kernel, then the operator's own arguments.

    def run(self, seed=0, shrink=False):
        """With default settings, unless it needs a check that is not a default one."""
        kernel = functools.partial(self.kernel, opconform.torch_function(self.op))
        if self.check == "export":
            importlib.import_module(
                "opconform._backends.torch.exported"
            )  # Once, not in each worker.
        checks = [self.check] if self.check in ("invalid", "export") else None
        return opconform.check(
            self.op, kernel, dtypes=[self.dtype], seed=seed, checks=checks, shrink=shrink
        )


_faults = []


def fault(op, kind, check="values", dtype="float32"):
    assert kind in KINDS

    def add(kernel):
        _faults.append(Fault(f"{op}.{kernel.__name__}", op, kind, check, dtype, kernel))
        return kernel

    return add


def all_faults():
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(found.name)
    return sorted(_faults, key=lambda fault: (fault.op, fault.dtype, fault.name))


def with_gradient_of(value, other):
    """The values of one tensor, with the backward pass of another."""
    import torch

    class Swap(torch.autograd.Function):
        @staticmethod
        def forward(ctx, other, value):
            return value.clone()

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent, None

    return Swap.apply(other, value.detach())
