"""The standard ONNX nodes that TensorRT does not take."""

from opconform import TensorRTAdapter, Unsupported, register

TRT = "tensorrt_builtin"

_NOT_IN_RTX = {
    "roi_align": "RoiAlign is parsed into a plugin, and TensorRT-RTX takes none",
    "deform_conv2d": "TensorRT-RTX does not parse DeformConv",
    "modulated_deform_conv2d": "TensorRT-RTX does not parse DeformConv",
    "nms": "TensorRT-RTX parses NonMaxSuppression, but cannot build it",
}

if "tensorrt_rtx" in TensorRTAdapter.requires:
    register(*(Unsupported(TRT, op, reason) for op, reason in _NOT_IN_RTX.items()))
