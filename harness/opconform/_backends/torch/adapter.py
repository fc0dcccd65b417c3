"""Eager PyTorch. A `call` is a NativeLibrary, or a function of tensors and attributes."""

import contextlib
import importlib.util
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opconform._backends.native import NativeLibrary
from opconform._backends.saved import SavedFailure, Standalone
from opconform._backends.triton.watch import Watch
from opconform._spec import DTYPES, Array, Case, Export, Opcheck, Operator
from opconform._spec.backend import Adapter, Backend, NotRun, Runner
from opconform._spec.backward import Backward
from opconform._spec.errors import Violation
from opconform._spec.guesses import KernelCost
from opconform._spec.requests import Refilled

from .placement import Placement
from .script import torch_script


class TorchAdapter(Adapter):
    """Runs a function of torch tensors, or a native kernel, in PyTorch or through its export."""

    # A backward pass imports the second, which would cost each new worker a second.
    requires = ("torch", "torch.fx.experimental.symbolic_shapes")
    dtypes = DTYPES

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.placement, self._arithmetic = Placement(device), "float32"
        self._interprets, self._last_watch = False, Watch(0)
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

            return exported.prepare(call, op, case, request)
        if isinstance(call, NativeLibrary):
            call = library.native_function(op, call)
        if isinstance(op, Backward):
            call = op.of_kernel(call)
        if Opcheck.of(case):
            from .opcheck import check_registration

            if not_run := check_registration(lambda: eager.Call(call, op, case, self.placement)):
                return not_run

        def read(started: eager.Call, watch: Watch) -> Iterator[Array]:
            with self._set_up(watch):  # The backward pass runs only now.
                arrays = list(started.results())
            yield from arrays

        kept: eager.Kept = {}

        def run(case: Case) -> Iterable[Array]:
            is_refilled = Refilled.of(case)
            self._last_watch = watch = Watch(case.seed)
            with self._set_up(watch):
                started = eager.Call(call, op, case, self.placement, kept if is_refilled else {})
            # The next call overwrites what a backward pass needs, and any output that is an input.
            return (
                [x if x is None else x.copy() for x in read(started, watch)]
                if is_refilled
                else read(started, watch)
            )

        return run

    def cost(self, run: Callable[[], object]) -> KernelCost:
        """Counts what one call of the kernel compiles, tunes and interprets."""
        from opconform._torch_private import compiled_graphs

        had_triton, graphs = "triton" in sys.modules, compiled_graphs()
        # A faulty kernel is as slow as a right one, up to its fault.
        with _sessions_seen() as sessions, contextlib.suppress(Violation):
            run()
        if "triton" in sys.modules and not had_triton:  # The kernel itself has imported it.
            run()
        cost, is_compiled = self._last_watch.cost, compiled_graphs() > graphs
        compilations = max(cost.compilations, is_compiled)
        return cost._replace(
            compilations=compilations,
            compiles_for_layouts=is_compiled,
            runs_a_session=bool(sessions),
        )

    def _standalone(self, saved: SavedFailure) -> Standalone | None:
        script, path = torch_script(saved, self.placement), saved.path.with_suffix(".py")
        line = f"script: {saved.prefix}python {shlex.quote(str(path))}"
        return Standalone({path.name: script.encode()}, line) if script else None

    @contextlib.contextmanager
    def _set_up(self, watch: Watch) -> Iterator[None]:
        from .settings import always_compiled, declared_arithmetic

        exact = (
            contextlib.nullcontext()
            if self.device == "cpu"
            else declared_arithmetic(self._arithmetic)
        )
        with exact, always_compiled(), self._inside_triton(watch):
            yield

    def _inside_triton(self, watch: Watch) -> contextlib.AbstractContextManager[None]:
        """A kernel may import Triton only when it is called, and then needs its interpreter."""
        is_wanted = self._interprets or os.environ.get("TRITON_INTERPRET") == "1"
        if "triton" not in sys.modules and not (is_wanted and importlib.util.find_spec("triton")):
            return contextlib.nullcontext()
        from opconform._backends.triton.private import watched

        return watched(watch, self._interprets)


@contextlib.contextmanager
def _sessions_seen() -> Iterator[list[object]]:
    """The ONNX Runtime sessions that run meanwhile."""
    from unittest import mock

    seen: list[object] = []

    def noting(method: Any) -> Any:
        def run(session: object, *args: Any, **kwargs: Any) -> Any:
            seen.append(session)
            return method(session, *args, **kwargs)

        return run

    with contextlib.ExitStack() as stack:
        if kind := getattr(sys.modules.get("onnxruntime"), "InferenceSession", None):
            for name in ("run", "run_with_iobinding", "run_with_ort_values"):
                stack.enter_context(mock.patch.object(kind, name, noting(getattr(kind, name))))
        yield seen


BACKENDS = [
    Backend("torch", TorchAdapter(), ["torch", "native"], own_code=True),
    Backend("torch_builtin", TorchAdapter(), ["torch_builtin"]),
    Backend("torch_cuda", TorchAdapter("cuda"), ["torch_cuda", "native"], own_code=True),
]
