"""The standard ONNX nodes, for every runtime that reads ONNX, and ONNX Runtime's limits."""

from opconform import Unsupported

ORT = "onnxruntime_builtin"


def not_in_onnx(op: str, *dtypes: str) -> Unsupported:
    return Unsupported(
        "onnx", op, "the standard node, at the opset used, does not take this dtype", dtypes=dtypes
    )


def no_ort_kernel(op: str, *dtypes: str) -> Unsupported:
    return Unsupported(ORT, op, "it has no CPU kernel for this dtype", dtypes=dtypes)
