"""ONNX Runtime on the CPU. A `call` is a NativeLibrary, or a function of a Graph."""

import ctypes
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opconform._backends.buffers import overrun, place, poisoned, require_untouched
from opconform._backends.native import NativeLibrary, native_libraries
from opconform._backends.onnx.adapter import OnnxAdapter, Session
from opconform._backends.onnx.graph import build_model
from opconform._spec import Array, Backend, Case, Guarded, Operator, Runner, dtype_name, numpy_dtype
from opconform._spec.dtypes import DTYPES, FOREIGN_TO_NUMPY, ONNX_CODES, ONNX_DTYPES
from opconform._spec.errors import Violation

# Its wheel reports usage unless told not to, and reads this on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


KEPT_SESSIONS = 256  # The checks of an operator run the same models.


class OnnxRuntimeAdapter(OnnxAdapter):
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
        own = [library.file() for library in native_libraries(model)] if self._own_nodes else []
        libraries = tuple(dict.fromkeys([*self.libraries, *own]))
        return functools.partial(_run, _open(model, libraries))

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner:
        model = build_model(call, op, case).SerializeToString()
        only = op.name if isinstance(call, NativeLibrary) else ""
        session = _open_once(model, self._libraries(call), only)
        if guarded := Guarded.of(case):
            return lambda case: _run_guarded(session, case.tensors, guarded.guard)
        return lambda case: _run(session, case.tensors)

    def _libraries(self, call: Any) -> tuple[Path, ...]:
        return self.libraries + ((call.file(),) if isinstance(call, NativeLibrary) else ())


@functools.cache
def _options(libraries: tuple[Path, ...], only: str) -> Any:
    """A session opens five times faster if our bridge offers it `only` one operator."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Each error is raised too.
    # The arena would hide a stray access from a sanitizer.
    options.enable_cpu_mem_arena = False
    if only:
        options.add_session_config_entry("opconform.operator", only)
        # No optimiser knows our nodes. The export check runs them with the default options.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for path in libraries:
        options.register_custom_ops_library(str(path))
    return options


def _open(model: bytes, libraries: tuple[Path, ...], only: str = "") -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(
        model, _options(libraries, only), providers=["CPUExecutionProvider"], enable_fallback=False
    )


_open_once = functools.lru_cache(KEPT_SESSIONS)(_open)


def _bind(bind: Any, name: str, tensor: Array) -> None:
    """By address, because numpy's bfloat16 is unknown to ONNX Runtime."""
    from onnx.helper import np_dtype_to_tensor_dtype

    code = ONNX_CODES.get(dtype_name(tensor)) or np_dtype_to_tensor_dtype(tensor.dtype)
    bind(name, "cpu", 0, code, tensor.shape, tensor.ctypes.data)


def _binding(session: Any, feeds: Mapping[str, Array]) -> Any:
    binding = session.io_binding()
    for name, tensor in feeds.items():
        _bind(binding.bind_input, name, tensor)
    return binding


def _run(session: Any, feeds: Mapping[str, Array]) -> list[Array]:
    feeds = {name: np.asarray(tensor, order="C") for name, tensor in feeds.items()}
    binding = _binding(session, feeds)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return [_to_numpy(value) for value in binding.get_outputs()]


def _to_numpy(value: Any) -> Array:
    if (dtype := ONNX_DTYPES.get(value.element_type(), "")) not in FOREIGN_TO_NUMPY:
        return value.numpy().copy()
    array = np.empty(value.shape(), numpy_dtype(dtype))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _run_guarded(session: Any, feeds: Mapping[str, Array], guard: str) -> list[Array]:
    """Runs once to learn the outputs' shapes, and again on buffers of our own."""
    outputs = {
        spec.name: poisoned(result.shape, dtype_name(result), guard)
        for spec, result in zip(session.get_outputs(), _run(session, feeds))
    }
    inputs = {name: place(tensor, None, guard) for name, tensor in feeds.items()}
    before = {name: placed.buffer.tobytes() for name, placed in inputs.items()}
    binding = _binding(session, {name: placed.view for name, placed in inputs.items()})
    for name, placed in outputs.items():
        _bind(binding.bind_output, name, placed.view)
    session.run_with_iobinding(binding)
    for name, placed in inputs.items():
        require_untouched(name, placed.buffer, before[name], guard)
    for name, placed in outputs.items():
        if where := overrun(placed.buffer, guard):
            raise Violation(f"wrote {where} of {name}")
    return [placed.view for placed in outputs.values()]


BACKENDS = [
    Backend("onnxruntime", OnnxRuntimeAdapter(own_nodes=True), ["native"], own_code=True),
    Backend("onnxruntime_builtin", OnnxRuntimeAdapter(), ["onnx"]),
]
