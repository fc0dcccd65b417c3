"""Eager PyTorch. A `call` is a NativeLibrary, or a function of tensors and attributes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._backend import Adapter, Backend, NotRun, Runner
from .._case import Case
from .._native import NativeLibrary
from .._operator import Operator


class TorchAdapter(Adapter):
    # A backward pass imports the second, which would cost each new worker a second.
    requires = ("torch", "torch.fx.experimental.symbolic_shapes")

    def __init__(self, device: str = "cpu", libraries: Sequence[Path | str] = ()) -> None:
        """`libraries` hold ONNX Runtime's kernels for the custom nodes of an exported model."""
        self.device, self.libraries = device, libraries
        by_device = "stream" if device.startswith("cuda") else "export"
        self.checks = ("gradients", "layouts", "memory", "registration", by_device)

    def unavailable(self, call: Any) -> str | None:
        import torch

        kind = torch.device(self.device).type
        if kind == "cuda" and not torch.cuda.is_available():
            return "torch finds no CUDA GPU"
        return call.unavailable(kind) if isinstance(call, NativeLibrary) else None

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        from .._torch import eager, library

        if "exporter" in case.options:
            from .._torch import exported

            return exported.prepare(call, op, case, self.libraries)
        if isinstance(call, NativeLibrary):
            call = library.native_function(op, call)
        return eager.prepare(call, op, case, self.device)


BACKENDS = [
    Backend("torch", TorchAdapter(), ["torch", "native"], own_code=True),
    Backend("torch_builtin", TorchAdapter(), ["torch_builtin"]),
    Backend("torch_cuda", TorchAdapter("cuda"), ["torch_cuda", "native"], own_code=True),
]
