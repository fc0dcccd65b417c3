"""Acme's torch operator: gain * relu(x + bias), with its backward pass and its export."""

import torch


@torch.library.custom_op("acme::biased", mutates_args=())
def biased(x: torch.Tensor, bias: torch.Tensor, gain: float) -> torch.Tensor:
    return (x + bias).clamp_min_(0).mul_(gain).contiguous()


@biased.register_fake
def _(x, bias, gain):
    return x.new_empty(torch.broadcast_shapes(x.shape, bias.shape))


def _keep(ctx, inputs, output):
    x, bias, ctx.gain = inputs
    ctx.save_for_backward(x, bias)


def _backward(ctx, grad):
    x, bias = ctx.saved_tensors
    inner = ctx.gain * grad * (x + bias > 0)
    return inner.sum_to_size(x.shape), inner.sum_to_size(bias.shape), None


biased.register_autograd(_backward, setup_context=_keep)


def _to_onnx(x, bias, gain: float):
    from onnxscript import values

    return values.Op(values.Opset("com.acme", 1), "BiasRelu", _schema())(x, bias, gain=gain)


def _schema():
    from onnx.defs import OpSchema

    tensors = [OpSchema.FormalParameter(name, "tensor(float)") for name in ("x", "bias", "y")]
    gain = OpSchema.Attribute("gain", OpSchema.AttrType.FLOAT)
    return OpSchema(
        "BiasRelu", "com.acme", 1, "", inputs=tensors[:2], outputs=tensors[2:], attributes=[gain]
    )


TABLE = {torch.ops.acme.biased.default: _to_onnx}
