"""Eager PyTorch. A `call` is a NativeLibrary, or a function of tensors and attributes."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opconform._backends.native import NativeLibrary
from opconform._backends.saved import SavedFailure, Standalone
from opconform._spec import DTYPES, Array, Case, Export, Opcheck, Operator
from opconform._spec.backend import Adapter, Backend, NotRun, Runner
from opconform._spec.backward import Backward

from .placement import Placement
from .script import torch_script


class TorchAdapter(Adapter):
    """Runs a function of torch tensors, or a native kernel, in PyTorch or through its export."""

    # A backward pass imports the second, which would cost each new worker a second.
    requires = ("torch", "torch.fx.experimental.symbolic_shapes")
    dtypes = DTYPES

    def __init__(self, device: str = "cpu", libraries: Sequence[Path | str] = ()) -> None:
        """`libraries` hold ONNX Runtime's kernels for the custom nodes of an exported model."""
        self.device, self.libraries = device, libraries
        self.placement, self._arithmetic = Placement(device), "float32"
        by_device = {"cpu": ["export"], "cuda": ["stream"]}.get(device.partition(":")[0], [])
        self.checks = (
            "gradients",
            "double_backward",
            "layouts",
            "memory",
            "registration",
            *by_device,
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

            if not_run := check_registration(lambda: eager.Call(call, op, case, self.placement)):
                return not_run

        def read(started: eager.Call) -> Iterator[Array]:
            with self._set_up():  # The backward pass runs only now.
                arrays = list(started.results())
            yield from arrays

        def run(case: Case) -> Iterator[Array]:
            with self._set_up():
                return read(eager.Call(call, op, case, self.placement))

        return run

    def _standalone(self, saved: SavedFailure) -> Standalone | None:
        script, path = torch_script(saved, self.placement), saved.path.with_suffix(".py")
        line = f"script: {saved.prefix}python {shlex.quote(str(path))}"
        return Standalone({path.name: script.encode()}, line) if script else None

    @contextlib.contextmanager
    def _set_up(self) -> Iterator[None]:
        from .settings import always_compiled, declared_arithmetic

        exact = (
            contextlib.nullcontext()
            if self.device == "cpu"
            else declared_arithmetic(self._arithmetic)
        )
        with exact, always_compiled():
            yield


BACKENDS = [
    Backend("torch", TorchAdapter(), ["torch", "native"], own_code=True),
    Backend("torch_builtin", TorchAdapter(), ["torch_builtin"]),
    Backend("torch_cuda", TorchAdapter("cuda"), ["torch_cuda", "native"], own_code=True),
]
