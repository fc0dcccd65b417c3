"""ncnn on the CPU, layer by layer: our kernels as a custom layer, and its own layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backend import Adapter, Backend, NotRun, Runner
from .._case import Case
from .._dtypes import Array
from .._native import NativeLibrary, encode_attributes
from .._operator import Operator

MAT_AXES = 4


class KernelAdapter(Adapter):
    """A `call` is a NativeLibrary."""

    requires = ("ncnn",)
    checks = ("gradients",)

    def unavailable(self, call: NativeLibrary) -> str | None:
        return call.unavailable()

    def prepare(self, call: NativeLibrary, op: Operator, case: Case) -> Runner | NotRun:
        from .._ncnn.kernel_net import kernel_net

        attributes = encode_attributes(case.attrs)
        forward = kernel_net(call, op.name, attributes)
        backward = kernel_net(call, f"{op.name}_grad", attributes)
        outputs = forward.plan(op.arguments(case.inputs))
        shapes = [x.shape for x in case.tensors.values()] + [output.shape for output in outputs]
        if any(len(shape) > MAT_AXES for shape in shapes):
            return NotRun("unsupported", "a Mat has at most four axes")

        def run(case: Case) -> list[Array]:
            inputs = op.arguments(case.inputs)
            results = forward(inputs)
            if op.gradient_dtypes(case):
                results += backward([*inputs, case.cotangent])
            return results

        return run


class LayerAdapter(Adapter):
    """A `call` is a function of `layer`, the inputs as arrays, and the attributes.

    `layer(type, params, *inputs, weights=())` runs one of ncnn's own layers, and gives its output.
    """

    requires = ("ncnn",)
    dtypes = ("float32",)
    checks = ("memory",)

    def prepare(self, call: Callable[..., Any], op: Operator, case: Case) -> Runner:
        from .._ncnn.mats import GuardedMat, from_mat, to_mat
        from .._ncnn.net import Net, Params, param_text

        load = functools.cache(Net)
        guard = case.options.get("guard")

        def layer(
            kind: str, params: Params, *inputs: Array, weights: Sequence[Array] = ()
        ) -> Array:
            content = b"".join(np.asarray(tensor, np.float32).tobytes() for tensor in weights)
            net = load(param_text(kind, params, len(inputs), 1), content)
            guarded = {
                i: GuardedMat(x, guard) for i, x in enumerate(inputs) if guard and x.ndim > 2
            }
            mats = [guarded[i].mat if i in guarded else to_mat(x) for i, x in enumerate(inputs)]
            output = from_mat(net.run(mats)[0], "float32")
            for mat in guarded.values():
                mat.require_untouched()
            return output

        def run(case: Case) -> Sequence[Array]:
            outputs = call(layer, *op.arguments(case.inputs), **case.attrs)
            return [outputs] if isinstance(outputs, np.ndarray) else outputs

        return run


BACKENDS = [
    Backend("ncnn", KernelAdapter(), ["native"], own_code=True),
    Backend("ncnn_builtin", LayerAdapter(), ["ncnn"]),
]
