"""Eager PyTorch. A `call` is a NativeLibrary, or a function of tensors and attributes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opconform._backends.native import NativeLibrary
from opconform._spec import DTYPES, Case, Export, Opcheck, Operator
from opconform._spec.backend import Adapter, Backend, NotRun, Runner
from opconform._spec.backward import Backward


class TorchAdapter(Adapter):
    """Runs a function of torch tensors, or a native kernel, in PyTorch or through its export."""

    # A backward pass imports the second, which would cost each new worker a second.
    requires = ("torch", "torch.fx.experimental.symbolic_shapes")
    dtypes = DTYPES

    def __init__(self, device: str = "cpu", libraries: Sequence[Path | str] = ()) -> None:
        """`libraries` hold ONNX Runtime's kernels for the custom nodes of an exported model."""
        self.device, self.libraries = device, libraries
        by_device = "stream" if device.startswith("cuda") else "export"
        self.checks = (
            "gradients",
            "double_backward",
            "layouts",
            "memory",
            "registration",
            by_device,
        )

    def unavailable(self, call: Any) -> str | None:
        import torch

        kind = torch.device(self.device).type
        if kind == "cuda" and not torch.cuda.is_available():
            return "torch finds no CUDA GPU"
        return call.unavailable(kind) if isinstance(call, NativeLibrary) else None

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        from . import eager, library

        if request := Export.of(case):
            from . import exported

            return exported.prepare(call, op, case, request, self.libraries)
        if isinstance(call, NativeLibrary):
            call = library.native_function(op, call)
        if isinstance(op, Backward):
            call = op.of_kernel(call)
        if Opcheck.of(case):
            from .opcheck import check_registration

            if not_run := check_registration(lambda: eager.Call(call, op, case, self.device)):
                return not_run
        return lambda case: eager.Call(call, op, case, self.device).results()


BACKENDS = [
    Backend("torch", TorchAdapter(), ["torch", "native"], own_code=True),
    Backend("torch_builtin", TorchAdapter(), ["torch_builtin"]),
    Backend("torch_cuda", TorchAdapter("cuda"), ["torch_cuda", "native"], own_code=True),
]
