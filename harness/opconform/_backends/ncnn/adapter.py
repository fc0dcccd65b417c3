"""ncnn on the CPU: our kernels as a custom layer, its own layers, and models through pnnx."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opconform._backends.native import NativeLibrary, encode_attributes
from opconform._backends.onnx import build_model
from opconform._backends.onnx.adapter import OnnxAdapter, Session
from opconform._spec import Adapter, Backend, Case, Guarded, NotRun, Operator, Runner
from opconform._spec.dtypes import DTYPES, Array

MAT_AXES = 4
# In a real model, the later inputs of these nodes are constants, and pnnx needs them to be.
WITH_WEIGHTS = ("Conv", "Normalization", "PRelu", "Expand")


class KernelAdapter(Adapter):
    """Runs a NativeLibrary's kernels as a custom layer of ncnn."""

    requires = ("ncnn",)
    dtypes = DTYPES
    checks = ("gradients",)

    def unavailable(self, call: NativeLibrary) -> str | None:
        return call.unavailable()

    def prepare(self, call: NativeLibrary, op: Operator, case: Case) -> Runner | NotRun:
        from .kernel_net import kernel_net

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
                results += backward([*inputs, *case.cotangent_tensors.values()])
            return results

        return run


class LayerAdapter(Adapter):
    """Runs ncnn's own layers. A `call` is a function of `layer`, the inputs and the attributes.

    `layer(type, params, *inputs, weights=())` runs one layer on arrays, and gives its output.
    """

    requires = ("ncnn",)
    dtypes = ("float32",)
    checks = ("memory",)

    def prepare(self, call: Callable[..., Any], op: Operator, case: Case) -> Runner:
        from .mats import GuardedMat, from_mat, to_mat
        from .net import Net, Params, param_text

        load = functools.cache(Net)
        guard = Guarded.of(case)

        def layer(
            kind: str, params: Params, *inputs: Array, weights: Sequence[Array] = ()
        ) -> Array:
            content = b"".join(np.asarray(tensor, np.float32).tobytes() for tensor in weights)
            net = load(param_text(kind, params, len(inputs), 1), content)
            guarded = {
                i: GuardedMat(x, guard.guard) for i, x in enumerate(inputs) if guard and x.ndim > 2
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


class ConverterAdapter(OnnxAdapter):
    """Converts an ONNX model with pnnx, once for each set of shapes, and runs the result."""

    requires = ("ncnn", "pnnx", "onnx")
    dtypes = ("float32",)

    def load(self, model: bytes) -> Session:
        import onnx

        from .converted_model import ConvertedModel

        return ConvertedModel(onnx.load_from_string(model))

    _checks = ()  # Its models are always static, with the weights in them.

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner:
        from onnx.numpy_helper import from_array

        from .converted_model import ConvertedModel

        def run(case: Case) -> list[Array]:
            model = build_model(call, op, case)
            nodes = [x for x in model.graph.node if any(k in x.op_type for k in WITH_WEIGHTS)]
            feeds = dict(case.tensors)
            for name in sorted(feeds.keys() & {name for x in nodes for name in x.input[1:]}):
                model.graph.initializer.append(from_array(feeds.pop(name), name))
            return ConvertedModel(model)(feeds)

        return run


BACKENDS = [
    Backend("ncnn", KernelAdapter(), ["native"], own_code=True),
    Backend("ncnn_builtin", LayerAdapter(), ["ncnn"]),
    Backend("ncnn_pnnx", ConverterAdapter(), ["onnx"]),
]
