"""OpenVINO on the CPU, running the standard ONNX nodes."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from opconform import Array, Backend, NotRun, OnnxAdapter, register

# Left to itself, it computes in 16 bits on a CPU that can.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


class OpenVinoAdapter(OnnxAdapter):
    requires = ("openvino", "onnx")
    # It takes float64 and int64 data too, but computes with 32 bits.
    dtypes = ("float32", "float16", "int32")
    static_shapes = True  # It cannot compile some nodes for dynamic ones.

    def load(self, model: bytes) -> Callable[[Mapping[str, Array]], list[Array]] | NotRun:
        graph = _core().read_model(model)
        types = (x.get_element_type().get_type_name() for x in (*graph.inputs, *graph.outputs))
        if any(name.startswith(("bf16", "f8")) for name in types):
            return NotRun("unsupported", "its Python interface has no arrays of bfloat16 or float8")
        compiled = _core().compile_model(graph, "CPU", SETTINGS)
        request = compiled.create_infer_request()
        return lambda feeds: list(request.infer(dict(feeds), share_inputs=False).values())

    def versions(self, call: Any) -> dict[str, str]:
        import openvino

        return {"openvino": openvino.__version__.split("-")[0]}


@functools.cache
def _core() -> Any:
    import openvino  # Only in the worker, so that a machine without it says `unavailable`.

    return openvino.Core()


register(Backend("openvino", OpenVinoAdapter(), ["onnx"]))
