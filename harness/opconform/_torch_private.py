"""All that opconform takes from the private parts of torch and its ONNX exporter.

Each says why the public way does not serve. Its tests name the part that a new torch has changed.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves


class PlainDispatchMode(TorchDispatchMode):
    """A mode that is never used under torch.compile, and so need not import the compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def decomposition(operator: Any) -> Callable[..., Any] | None:
    """torch's own formula for a fused operator. The public table holds only those for export."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator)


def import_compiler() -> None:
    """Imports what the first opcheck would, so that each new worker need not."""
    import torch._dynamo
    import torch._inductor.pattern_matcher
    import torch.testing._internal.optests  # noqa: F401


def import_exporter() -> None:
    """Imports and parses what the first export would, so that each new worker need not."""
    import onnxscript.function_libs.torch_lib.ops  # noqa: F401
    import torch._dynamo
    import torch.onnx._internal.exporter._compat  # noqa: F401

    with translations_kept():
        pass


@contextmanager
def translations_kept() -> Iterator[None]:
    """Exports in here reuse onnxscript's list of functions, which is half of an export's time."""
    from onnxscript.function_libs.torch_lib.registration import default_registry
    from torch.onnx._internal._lazy_import import onnxscript_apis  # type: ignore[attr-defined]

    overloads = sum(len(entry.overloads) for _, entry in default_registry.items())
    listed = _listed(onnxscript_apis.get_torchlib_ops, overloads)
    with mock.patch.object(onnxscript_apis, "get_torchlib_ops", lambda: listed):
        yield


@functools.lru_cache(1)
def _listed(list_functions: Callable[[], Any], overloads: int) -> Any:
    """Listed anew only if the number of overloads has changed."""
    return list_functions()


def register_translation(operator: Any, translate: Callable[..., Any]) -> None:
    """Adds to the table that every dynamo export reads. The public one serves a single call."""
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    onnx_impl(operator, no_compile=True)(translate)


@contextmanager
def filling_empty_tensors() -> Iterator[None]:
    """In deterministic mode torch fills what C++ code allocates with NaN."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    # The public setter also imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


def keep_stream_busy(cycles: int) -> None:
    """Queues a delay on the current CUDA stream. torch has no public one."""
    torch.cuda._sleep(cycles)


def was_updated(tensor: torch.Tensor) -> bool:
    """Whether a fresh tensor was written to, even with the same values. No public way tells."""
    return bool(tensor._version)
