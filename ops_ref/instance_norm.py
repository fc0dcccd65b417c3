"""instance_norm: each (n, c) brought to mean 0 and variance 1, then scaled and shifted."""

import math
from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require, rounded

from ._paths import GOLDEN


def _normalize(input: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, Array]:
    """The normalized input as [N, C, elements], and 1 / sqrt(variance + eps)."""
    require(input.ndim >= 3, "input must be [N, C, ...]")
    require(weight.shape == bias.shape == input.shape[1:2], "weight and bias must be [C]")
    require(eps > 0, "eps must be positive")
    require(math.prod(input.shape[2:]) >= 2, "each (n, c) must have at least two elements")
    x = input.reshape(*input.shape[:2], math.prod(input.shape[2:]))
    # The error of a serial sum grows with its length, and a constant channel shows all of it.
    mean = rounded(
        x.mean(axis=-1, keepdims=True), np.abs(x).mean(-1, keepdims=True) * x.shape[-1] / 128
    )
    scale = 1 / np.sqrt(np.square(x - mean).mean(axis=-1, keepdims=True) + eps)
    # A kernel may fold this into x * a + b, whose terms are as large as mean * scale.
    return rounded((x - mean) * scale, np.abs(mean) * scale), scale


def reference(input: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    normalized, _ = _normalize(input, weight, bias, eps)
    return (weight[:, None] * normalized + bias[:, None]).reshape(input.shape)


def gradient(
    cotangent: Array, input: Array, weight: Array, bias: Array, *, eps: float
) -> tuple[Array, Array, Array]:
    normalized, scale = _normalize(input, weight, bias, eps)
    upstream = cotangent.reshape(normalized.shape)
    through_mean = upstream.mean(axis=-1, keepdims=True)
    through_variance = normalized * (upstream * normalized).mean(axis=-1, keepdims=True)
    centred = rounded(upstream - through_mean - through_variance, np.abs(upstream))
    return (
        (weight[:, None] * scale * centred).reshape(input.shape),
        (upstream * normalized).sum(axis=(0, 2)),
        upstream.sum(axis=(0, 2)),
    )


def generator(draw: Draw) -> dict[str, Any]:
    n, c, depth, h, w = draw.shape(
        batch=3,
        channels=4,
        depth=3,
        height=6,
        width=7,
        long=("batch", "channels", "height", "width"),
    )
    spatial = [depth, h, w][draw.choice(1, 2, 0, 1) :]
    if draw.corner("long_sum", 0.05):
        n, c, spatial = min(n, 2), min(c, 2), [67, 71]
    if math.prod(spatial) < 2:
        spatial[-1] = 2
    input = draw.tensor(n, c, *spatial)
    if draw.corner("constant_channel", 0.1):
        input[0, 0] = input.flat[0]
    return {
        "input": input,
        "weight": draw.noise(c),
        "bias": draw.noise(c),
        "eps": float(np.float32(draw.choice(1e-5, 1e-3, 0.25, 1e-8))),
    }


instance_norm = Operator(
    "instance_norm",
    inputs=[Input("input", grad=True), Input("weight", grad=True), Input("bias", grad=True)],
    attrs=[Attribute("eps", float, 1e-5)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "zero_eps": {"eps": 0.0},
        "negative_eps": {"eps": -1.0},
        "one_element": lambda case: {"input": np.ones((*case["input"].shape[:2], 1))},
        "rank_two": lambda case: {"input": np.ones(case["input"].shape[:2])},
    },
    accumulation=lambda case: case["input"][:, :1].size,
    independent_axes={"output": (0, 1), "grad_input": (0, 1)},
    golden=GOLDEN,
)
