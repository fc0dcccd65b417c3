"""Operators outside the catalogue: torch's own kernels pass, and a subtle fault in each does not.

Each is described as a user would: a formula, a generator and nothing about its rounding.
"""

import math
import os

import numpy as np
import pytest

import opconform
from opconform import Input, Operator

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_tmp_path")]


def operator(name, formula, generator, *inputs, **fields):
    reference = opconform.torch_reference(formula)
    return Operator(name, inputs=inputs, reference=reference, generator=generator, **fields)


def rows(draw):
    return draw.tensor(*draw.shape(rows=4, columns=40))


def rms_norm(functional):
    def generator(draw):
        x = rows(draw)
        return {"x": x, "weight": draw.noise(x.shape[1])}

    def formula(x, weight, eps=1e-5):
        return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight

    return (
        operator("rms_norm", formula, generator, Input("x", grad=True), Input("weight", grad=True)),
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    )


def masked_attention(functional, masked=-1e4):
    def generator(draw):
        heads, queries, keys, depth = draw.shape(heads=2, queries=5, keys=9, depth=8, longest=70)
        hidden = draw.rng.random((queries, keys)) < 0.4
        hidden[np.arange(queries), draw.rng.integers(0, keys, queries)] = False
        return {
            "q": draw.rng.standard_normal((1, heads, queries, depth)) * draw.choice(1, 4),
            "k": draw.noise(1, heads, keys, depth),
            "v": draw.tensor(1, heads, keys, depth),
            "mask": np.where(hidden, masked, 0),
        }

    def formula(q, k, v, mask):
        return (q @ k.mT / math.sqrt(q.shape[-1]) + mask).softmax(-1) @ v

    inputs = [*(Input(name, grad=True) for name in "qkv"), Input("mask")]
    return (
        operator("attention", formula, generator, *inputs),
        functional.scaled_dot_product_attention,
        lambda q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, mask.clamp(min=-30)),
    )


def attention_with_infinite_mask(functional):
    return masked_attention(functional, -np.inf)


def gelu(functional):
    def formula(x):
        return x * (1 + (x / math.sqrt(2)).erf()) / 2

    return (
        operator("gelu", formula, lambda draw: {"x": rows(draw)}, Input("x", grad=True)),
        functional.gelu,
        lambda x: functional.gelu(x, approximate="tanh"),
    )


def logsumexp(functional):
    def formula(x):
        top = x.amax(-1).detach()
        return top + (x - top[:, None]).exp().sum(-1).log()

    def shifted_by_a_maximum_that_starts_at_zero(x):
        top = x.amax(-1).detach().clamp(min=0).float()
        return (top + (x - top[:, None]).exp().sum(-1).log()).to(x.dtype)

    return (
        operator("logsumexp", formula, lambda draw: {"x": rows(draw)}, Input("x", grad=True)),
        lambda x: x.logsumexp(-1),
        shifted_by_a_maximum_that_starts_at_zero,
    )


def cross_entropy(functional):
    def generator(draw):
        x = rows(draw)
        return {"x": x, "target": draw.rng.integers(0, x.shape[1], len(x))}

    def formula(x, target):
        return x.logsumexp(-1) - x.gather(-1, target[:, None])[:, 0]

    inputs = Input("x", grad=True), Input("target", dtype="int64")
    return (
        operator("cross_entropy", formula, generator, *inputs),
        lambda x, target: functional.cross_entropy(x, target, reduction="none"),
        lambda x, target: -(x.softmax(-1) + 1e-12).log().gather(-1, target[:, None])[:, 0],
    )


def long_matmul(functional):
    def generator(draw):
        m, n = draw.shape(m=3, n=3, long=())
        return {"a": draw.tensor(m, 4096), "b": draw.noise(4096, n)}

    inputs = Input("a", grad=True), Input("b", grad=True)
    return (
        operator("matmul", lambda a, b: a @ b, generator, *inputs),
        lambda a, b: a @ b,
        lambda a, b: a[:, :-1] @ b[:-1],
    )


# torch keeps these operators' intermediate tensors in the 16-bit dtype.
ROUNDS_INTERMEDIATES = (masked_attention, attention_with_infinite_mask, logsumexp, cross_entropy)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("describe", [rms_norm, gelu, long_matmul, *ROUNDS_INTERMEDIATES])
def test_torch_passes_and_a_subtle_fault_does_not(describe, dtype):
    import torch

    op, right, wrong = describe(torch.nn.functional)
    options = {
        "dtypes": [dtype],
        "seed": int(os.environ.get("CALIBRATION_SEED", 0)),
        "checks": ["gradients"],
        "arithmetic": "16bit_intermediates" if describe in ROUNDS_INTERMEDIATES else "float32",
        "shrink": False,
    }
    report = opconform.check(op, right, **options)
    assert report.ok, report
    assert opconform.check(op, wrong, **options).failures


@pytest.mark.operator("instance_norm")
def test_another_order_of_arithmetic_passes():
    def folded_with_serial_sums(input, weight, bias, *, eps):
        x = input.flatten(2)
        mean = (x.flip(-1) / x.shape[-1]).cumsum(-1)[..., -1:]
        scale = (
            weight[:, None] * ((x - mean).square().cumsum(-1)[..., -1:] / x.shape[-1] + eps).rsqrt()
        )
        return (x * scale + (bias[:, None] - mean * scale)).reshape(input.shape)

    report = opconform.check("instance_norm", folded_with_serial_sums, checks=["gradients"])
    assert report.ok, report


@pytest.mark.operator("roi_align")
def test_regions_scaled_beforehand_and_read_transposed_pass():
    right = opconform.torch_function("roi_align")

    def reordered(input, rois, *, output_height, output_width, spatial_scale, **attrs):
        rois = rois[:, [0, 2, 1, 4, 3]] * rois.new_tensor([1, *[spatial_scale] * 4])
        sizes = {"output_height": output_width, "output_width": output_height}
        return right(input.mT, rois, **sizes, **attrs).mT

    # Transposing changes which of two equal samples is the first.
    def mean_only(case):
        return case.cotangent is None or case["pool_mode"] == "avg"

    report = opconform.check(
        "roi_align", reordered, supports=mean_only, checks=["values", "gradients"]
    )
    assert report.ok, report
