"""A conformance test harness for custom operators.

Names load on first use, because pytest imports this package in every project.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._adapters.onnx import Graph as Graph
    from ._adapters.onnx import OnnxAdapter as OnnxAdapter
    from ._adapters.onnxruntime import OnnxRuntimeAdapter as OnnxRuntimeAdapter
    from ._adapters.tensorrt import TensorRTAdapter as TensorRTAdapter
    from ._backend import Adapter as Adapter
    from ._backend import Arithmetic as Arithmetic
    from ._backend import Backend as Backend
    from ._backend import Implementation as Implementation
    from ._backend import KnownFailure as KnownFailure
    from ._backend import NotRun as NotRun
    from ._backend import Unsupported as Unsupported
    from ._case import Case as Case
    from ._check import check as check
    from ._draw import Draw as Draw
    from ._dtypes import Array as Array
    from ._errors import UsageError as UsageError
    from ._errors import require as require
    from ._functions import register_export as register_export
    from ._functions import torch_function as torch_function
    from ._model_check import check_model as check_model
    from ._native import NativeLibrary as NativeLibrary
    from ._operator import Attribute as Attribute
    from ._operator import Input as Input
    from ._operator import Operator as Operator
    from ._operator import Output as Output
    from ._registry import implements as implements
    from ._registry import register as register
    from ._rounding import as_stored as as_stored
    from ._rounding import rounded as rounded
    from ._rounding import slack as slack
    from ._signature import signature as signature
    from ._suite import suite as suite
    from ._torch_reference import torch_reference as torch_reference

_EXPORTS = {
    "_adapters.onnx": ("Graph", "OnnxAdapter"),
    "_adapters.onnxruntime": ("OnnxRuntimeAdapter",),
    "_backend": (
        "Adapter",
        "Arithmetic",
        "Backend",
        "Implementation",
        "KnownFailure",
        "NotRun",
        "Unsupported",
    ),
    "_case": ("Case",),
    "_check": ("check",),
    "_draw": ("Draw",),
    "_dtypes": ("Array",),
    "_errors": ("UsageError", "require"),
    "_adapters.tensorrt": ("TensorRTAdapter",),
    "_functions": ("register_export", "torch_function"),
    "_model_check": ("check_model",),
    "_signature": ("signature",),
    "_torch_reference": ("torch_reference",),
    "_native": ("NativeLibrary",),
    "_operator": ("Attribute", "Input", "Operator", "Output"),
    "_registry": ("implements", "register"),
    "_rounding": ("as_stored", "rounded", "slack"),
    "_suite": ("suite",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'opconform' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
