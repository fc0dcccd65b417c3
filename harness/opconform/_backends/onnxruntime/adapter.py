"""ONNX Runtime on the CPU. A `call` is a NativeLibrary, or a function of a Graph."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opconform._backends.native import NativeLibrary, native_libraries
from opconform._backends.onnx.adapter import Session, TakesLibraries
from opconform._backends.onnx.graph import build_model, feeds_of
from opconform._backends.onnx.node import libraries_of
from opconform._spec import Backend, Case, Guarded, Operator, Runner
from opconform._spec.dtypes import DTYPES

from .provider import ProviderAdapter
from .sessions import KEPT_SESSIONS, open_session, run, run_guarded


class OnnxRuntimeAdapter(TakesLibraries):
    """Runs ONNX models in ONNX Runtime, on the CPU.

    Args:
        libraries: Custom-op libraries to load into each session.
        own_nodes: Also load the libraries of the registered native kernels that a model uses.
    """

    requires = ("onnxruntime", "onnx")
    dtypes = DTYPES

    def __init__(self, libraries: Sequence[Path | str] = (), *, own_nodes: bool = False) -> None:
        self.libraries = tuple(Path(path).absolute() for path in libraries)
        self._own_nodes = own_nodes
        self.checks = ("memory", "gradients") if own_nodes else ("memory",)

    def unavailable(self, call: Any) -> str | None:
        missing = [path for path in self._libraries(call) if not path.exists()]
        return f"the library {missing[0]} does not exist" if missing else None

    def load(self, model: bytes) -> Session:
        return functools.partial(run, open_session(model, libraries_for(self, model)))

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner:
        model = build_model(call, op, case).SerializeToString()
        only = op.name if isinstance(call, NativeLibrary) else ""
        session = _open_once(model, self._libraries(call), only)
        if guarded := Guarded.of(case):
            return lambda case: run_guarded(session, feeds_of(case), guarded.guard)
        return lambda case: run(session, feeds_of(case))

    def _libraries(self, call: Any) -> tuple[Path, ...]:
        own = (
            (call.file(),) if isinstance(call, NativeLibrary) else libraries_of(call, "onnxruntime")
        )
        return tuple(dict.fromkeys(self.libraries + own))


def libraries_for(adapter: OnnxRuntimeAdapter, model: bytes) -> tuple[Path, ...]:
    own = [library.file() for library in native_libraries(model)] if adapter._own_nodes else []
    return tuple(dict.fromkeys([*adapter.libraries, *own]))


_open_once = functools.lru_cache(KEPT_SESSIONS)(open_session)


BACKENDS = [
    Backend(
        "onnxruntime",
        OnnxRuntimeAdapter(own_nodes=True),
        ["native", "onnxruntime_node"],
        own_code=True,
    ),
    Backend("onnxruntime_builtin", OnnxRuntimeAdapter(), ["onnx"]),
    Backend(
        "onnxruntime_cuda", ProviderAdapter("CUDAExecutionProvider", {"use_tf32": "0"}), ["onnx"]
    ),
]
