"""A conformance test harness for custom operators.

Names load on first use, because pytest imports this package in every project.
"""

import importlib
from typing import TYPE_CHECKING, Any

_EXPORTS = {
    "_api.assert_close": "assert_close",
    "_api.check": "check",
    "_api.check_model": "check_model",
    "_api.functions": "register_export torch_function",
    "_api.infer": "infer",
    "_api.suite": "suite",
    "_backends.native": "NativeLibrary",
    "_backends.onnx": "Graph OnnxAdapter",
    "_backends.onnx.node": "Node",
    "_backends.onnxruntime.adapter": "OnnxRuntimeAdapter",
    "_backends.tensorrt.adapter": "TensorRTAdapter",
    "_cases.draw": "Draw",
    "_cases.signatures.parsing": "signature",
    "_cases.signatures.signature": "Signature",
    "_infer.capture": "capture",
    "_infer.saved_calls": "load_calls",
    "_run.registry": "implements register",
    "_spec.backend": "Adapter Backend Implementation NotRun",
    "_spec.case": "Case",
    "_spec.declarations": "Arithmetic KnownFailure Unsupported",
    "_spec.dtypes": "Array",
    "_spec.errors": "UsageError require",
    "_spec.operator": "Attribute Input Operator Output",
    "_spec.torch_reference": "torch_reference",
    "_verdict.rounding": "as_stored rounded slack",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from ._api.assert_close import assert_close as assert_close
    from ._api.check import check as check
    from ._api.check_model import check_model as check_model
    from ._api.functions import register_export as register_export
    from ._api.functions import torch_function as torch_function
    from ._api.infer import infer as infer
    from ._api.suite import suite as suite
    from ._backends.native import NativeLibrary as NativeLibrary
    from ._backends.onnx.adapter import OnnxAdapter as OnnxAdapter
    from ._backends.onnx.graph import Graph as Graph
    from ._backends.onnx.node import Node as Node
    from ._backends.onnxruntime.adapter import OnnxRuntimeAdapter as OnnxRuntimeAdapter
    from ._backends.tensorrt.adapter import TensorRTAdapter as TensorRTAdapter
    from ._cases.draw import Draw as Draw
    from ._cases.signatures.parsing import signature as signature
    from ._cases.signatures.signature import Signature as Signature
    from ._infer.capture import capture as capture
    from ._infer.saved_calls import load_calls as load_calls
    from ._run.registry import implements as implements
    from ._run.registry import register as register
    from ._spec import Adapter as Adapter
    from ._spec import Arithmetic as Arithmetic
    from ._spec import Array as Array
    from ._spec import Attribute as Attribute
    from ._spec import Backend as Backend
    from ._spec import Case as Case
    from ._spec import Implementation as Implementation
    from ._spec import Input as Input
    from ._spec import KnownFailure as KnownFailure
    from ._spec import NotRun as NotRun
    from ._spec import Operator as Operator
    from ._spec import Output as Output
    from ._spec import Unsupported as Unsupported
    from ._spec.errors import UsageError as UsageError
    from ._spec.errors import require as require
    from ._spec.torch_reference import torch_reference as torch_reference
    from ._verdict.rounding import as_stored as as_stored
    from ._verdict.rounding import rounded as rounded
    from ._verdict.rounding import slack as slack
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'opconform' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
