"""TensorRT 10, 11 and RTX: an ONNX model is parsed, built into an engine, and executed."""

from importlib.util import find_spec

# TensorRT-RTX stands in only where TensorRT itself is not installed.
IS_RTX = find_spec("tensorrt") is None and find_spec("tensorrt_rtx") is not None
MODULE = "tensorrt_rtx" if IS_RTX else "tensorrt"
