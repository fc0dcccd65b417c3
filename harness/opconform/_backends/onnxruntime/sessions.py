"""Opening an ONNX Runtime session, and running it on numpy arrays."""

import ctypes
import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from opconform._backends.buffers import overrun, place, poisoned, require_untouched
from opconform._spec import Array, dtype_name, numpy_dtype
from opconform._spec.dtypes import FOREIGN_TO_NUMPY, ONNX_CODES, ONNX_DTYPES
from opconform._spec.errors import Violation

# Its wheel reports usage unless told not to, and reads this on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

KEPT_SESSIONS = 256  # The checks of an operator run the same models.
MAY_OPTIMISE = ContextVar("may_optimise", default=True)


@contextmanager
def unoptimised() -> Iterator[None]:
    """For sessions that are opened meanwhile, also by a user's subclass of the adapter."""
    token = MAY_OPTIMISE.set(False)
    try:
        yield
    finally:
        MAY_OPTIMISE.reset(token)


@functools.cache
def find_cuda_libraries() -> None:
    """Without this, the CUDA provider misses those that pip has installed."""
    import onnxruntime

    onnxruntime.preload_dlls()


def quiet_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Each error is raised too.
    return with_external_data(options)


def with_external_data(options: Any) -> Any:
    """Without a folder, optimisers cannot read the weights of a model that is given as bytes."""
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", ".")
    return options


@functools.cache
def _options(libraries: tuple[Path, ...], only: str, optimise: bool) -> Any:
    """A session opens five times faster if our bridge offers it `only` one operator."""
    import onnxruntime

    options = quiet_options()
    # The arena would hide a stray access from a sanitizer.
    options.enable_cpu_mem_arena = False
    if only:
        options.add_session_config_entry("opconform.operator", only)
    # No optimiser knows our nodes. The export check runs them with the default options.
    if only or not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for path in libraries:
        options.register_custom_ops_library(str(path))
    return options


def open_session(
    model: bytes, libraries: tuple[Path, ...], only: str = "", optimise: bool = True
) -> Any:
    """On the CPU."""
    import onnxruntime

    options = _options(libraries, only, optimise and MAY_OPTIMISE.get())
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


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


def run(session: Any, feeds: Mapping[str, Array]) -> list[Array]:
    types = {x.type for x in (*session.get_inputs(), *session.get_outputs())}
    if any("string" in x or "seq(" in x for x in types):  # These cannot be bound by address.
        return list(session.run(None, feeds))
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


def run_guarded(session: Any, feeds: Mapping[str, Array], guard: str) -> list[Array]:
    """Runs once to learn the outputs' shapes, and again on buffers of our own."""
    outputs = {
        spec.name: poisoned(result.shape, dtype_name(result), guard)
        for spec, result in zip(session.get_outputs(), run(session, feeds))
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
