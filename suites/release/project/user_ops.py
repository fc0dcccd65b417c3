"""A user's operator, with right and wrong implementations, two adapters and declarations."""

import dataclasses
from pathlib import Path

import numpy as np
from hypothesis import strategies

import opconform
from opconform import Attribute, Backend, Implementation, Input, Output, require


def reference(x, weight, *, gain):
    require(x.ndim == 2 and weight.shape == x.shape[1:], "shapes must be [R, C] and [C]")
    return gain * np.tanh(x) * weight, x.sum(1)


def gradient(cotangent, x, weight, *, gain):
    """Of the first output alone."""
    return gain * cotangent * weight / np.cosh(x) ** 2, gain * (cotangent * np.tanh(x)).sum(0)


def generator(draw):
    rows, columns = draw.shape(rows=3, columns=5, long=["columns"], longest=33)
    gain = 0.0 if draw.corner("no_gain") else draw(strategies.sampled_from([1.0, 2.5]))
    draw.note("square", lambda: rows == columns)
    return {"x": draw.noise(rows, columns) / 4, "weight": draw.noise(columns), "gain": gain}


gate = opconform.Operator(
    "gate",
    inputs=[Input("x", grad=True), Input("weight", grad=True)],
    outputs=[Output("output"), Output("total")],
    attrs=[Attribute("gain", float, 1.0)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={"matrix_of_weights": lambda case: {"weight": case["weight"][None]}},
    dtypes=["float32", "bfloat16"],
    accumulation=lambda case: max(case["x"].shape),
    independent_axes={"output": [0]},
    golden=Path(__file__).parent / "golden",
)


@opconform.implements("torch", "gate")
def in_torch(x, weight, *, gain):
    if x.ndim != 2 or weight.shape != x.shape[1:]:
        raise ValueError("shapes must be [R, C] and [C]")
    wide = x.float()
    return (gain * wide.tanh() * weight.float()).to(x.dtype), wide.sum(1).to(x.dtype)


@opconform.implements("onnx", "gate")
def in_onnx(graph, x, weight, *, gain):
    gated = graph.node("Mul", graph.node("Tanh", x), weight)
    total = graph.node("ReduceSum", x, graph.constant([1]), keepdims=0)
    return graph.node("Mul", gated, graph.constant(gain, graph.dtype)), total


class Numpy(opconform.Adapter):
    """A `call` is a function of a case, which gives its outputs and then its gradients."""

    requires = ("numpy",)
    checks = ("gradients", "layouts", "memory")

    def versions(self, call):
        return {"user": "1"}

    def prepare(self, call, op, case):
        def run(case):
            assert case.options.get("guard") in (None, "nan", "high", "low")
            assert all(case.layouts.get(name) != "" for name in case.tensors)
            return [result.astype(case["x"].dtype) for result in call(case)]

        return run


class Evaluator(opconform.OnnxAdapter):
    requires = ("onnx",)
    dtypes = ("float32",)

    def load(self, model):
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(model)
        return lambda feeds: session.run(None, dict(feeds))


def right(case):
    x, weight, *cotangent = (tensor.astype(np.float64) for tensor in case.tensors.values())
    if x.ndim != 2 or weight.shape != x.shape[1:]:
        raise ValueError("shapes must be [R, C] and [C]")
    gradients = gradient(*cotangent, x, weight, **case.attrs) if cotangent else ()
    return [*reference(x, weight, **case.attrs), *gradients]


def wrong(case):
    """Each check has a fault of its own, which shows only if the case still asks for it."""
    if "invalid" in case.options:
        return right(gate.case(case.dtype, x=[[1]], weight=[1]))
    if case.options.get("guard") or case.layouts or case.history:
        return [result + 1 for result in right(case)]
    results = right(dataclasses.replace(case, options={}))
    spoilt = -1 if case.cotangent is not None else 1
    results[spoilt] = results[spoilt] + (case["x"].shape[1] == 3)
    return results


opconform.register(
    gate,
    Backend("user_numpy", Numpy(), ["user_numpy"], own_code=True),
    Implementation("user_numpy", "gate", right),
    Backend("user_wrong", Numpy(), ["user_wrong"], own_code=True),
    Implementation("user_wrong", "gate", wrong),
    Backend("user_pinned", Numpy(), ["user_wrong"]),
    opconform.KnownFailure(
        "user_pinned",
        "gate",
        "the total of three columns is off by one",
        when=lambda case: case["x"].shape[1] == 3,
        pinned={"x": [[1, 2, 3]], "weight": [1, 1, 1]},
        versions={"user": ["1"]},
    ),
    opconform.Unsupported("user_pinned", "gate", "it has no 16-bit types", dtypes=["bfloat16"]),
    Backend("user_evaluator", Evaluator(), ["onnx"]),
    opconform.Unsupported("user_evaluator", "gate", "no gain", when=lambda case: not case["gain"]),
    opconform.Arithmetic("user_evaluator", "gate", "tf32"),
)
