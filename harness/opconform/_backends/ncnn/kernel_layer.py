"""The bridge from the C ABI to ncnn: one custom layer that runs any kernel."""

import json
from collections.abc import Sequence
from typing import Any

import ncnn
import numpy as np

from opconform._backends.buffers import poisoned
from opconform._backends.native import Buffer, KernelCall
from opconform._spec import Array, dtype_name

from .mats import from_mat, to_mat

TYPE = "OpconformKernel"

# ncnn holds only a pointer to each layer.
_alive: set["KernelLayer"] = set()


def register(net: ncnn.Net) -> None:
    net.register_custom_layer(TYPE, KernelLayer, _alive.discard)


def describe(kernel: dict[str, Any], inputs: Sequence[Array | None]) -> bytes:
    """The layer's one parameter. It adds what a Mat lacks: a dtype, and whether it is a scalar."""
    forms = [None if x is None else {"dtype": dtype_name(x), "scalar": not x.ndim} for x in inputs]
    return json.dumps({"kernel": kernel, "inputs": forms}).encode()


def plan(inputs: Sequence[Array | None], *, library: str, **kernel: Any) -> KernelCall:
    """The inputs must be contiguous, and must outlive the call."""
    buffers = [x if x is None else Buffer(dtype_name(x), x.shape, x.ctypes.data) for x in inputs]
    return KernelCall(library, inputs=buffers, **kernel)


class KernelLayer(ncnn.Layer):  # type: ignore[misc]
    """An ncnn layer that calls a kernel through the C ABI."""

    def __init__(self) -> None:
        super().__init__()
        _alive.add(self)

    def load_param(self, params: ncnn.ParamDict) -> int:
        codes = from_mat(params.get(0, ncnn.Mat()), "int32")
        description = json.loads(bytes(codes.tolist()))
        self._kernel, self._forms = description["kernel"], description["inputs"]
        return 0

    def forward(self, bottoms: Sequence[ncnn.Mat], tops: Sequence[ncnn.Mat], options: Any) -> int:
        mats = iter(bottoms)
        inputs = [form and from_mat(next(mats), **form) for form in self._forms]
        call = plan(inputs, **self._kernel)
        outputs = [poisoned(planned.shape, planned.dtype, "nan").view for planned in call.outputs]
        workspace = np.empty(call.workspace_bytes, np.uint8)
        call.run([output.ctypes.data for output in outputs], workspace.ctypes.data)
        for top, output, done in zip(tops, outputs, call.outputs, strict=True):
            counted = output if output.shape == done.shape else output[: done.shape[0]]
            mat = to_mat(counted)
            if counted.size:
                top.clone_from(mat, options.blob_allocator)
            else:
                top.create_like(mat, options.blob_allocator)  # A clone would lose its shape.
        return 0
