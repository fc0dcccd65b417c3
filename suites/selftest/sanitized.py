"""Backends that run the kernels under AddressSanitizer and UBSan: see scripts/sanitize.sh."""

import os

import numpy as np

import opconform
from opconform._backends.native import Buffer, KernelCall, encode_attributes
from opconform._run.registry import load_registry
from opconform._spec import dtype_name, numpy_dtype

LIBRARY = opconform.NativeLibrary(os.environ["SANITIZED_LIBRARY"])


def run(name, inputs, attrs):
    buffers = [x if x is None else Buffer(dtype_name(x), x.shape, x.ctypes.data) for x in inputs]
    call = KernelCall(LIBRARY.file(), name, buffers, encode_attributes(attrs), portable=True)
    outputs = [np.empty(planned.shape, numpy_dtype(planned.dtype)) for planned in call.outputs]
    workspace = np.empty(call.workspace_bytes, np.uint8)
    call.run([output.ctypes.data for output in outputs], workspace.ctypes.data)
    return [x[: done.shape[0]] if x.ndim else x for x, done in zip(outputs, call.outputs)]


class Portable(opconform.Adapter):
    """The code that the GPU runs, which no host takes on the CPU."""

    checks = ("gradients",)

    def prepare(self, call, op, case):
        def runner(case):
            inputs = op.arguments(case.inputs)
            outputs = run(op.name, inputs, case.attrs)
            if case.cotangent is None:
                return outputs
            return outputs + run(
                f"{op.name}_grad", [*inputs, *case.cotangent_tensors.values()], case.attrs
            )

        return runner


registry = load_registry()
opconform.register(
    opconform.Backend("sanitized_portable", Portable(), ["sanitized"], own_code=True),
    opconform.Backend(
        "sanitized_onnxruntime",
        registry.backend("onnxruntime").adapter,
        ["sanitized"],
        own_code=True,
    ),
    *(
        opconform.Implementation("sanitized", op, LIBRARY)
        for dialect, op in registry.implementations
        if dialect == "native"
    ),
)
