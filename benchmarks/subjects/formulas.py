"""Plain formulas as users write them, each with one of torch's own kernels for it.

Nothing here tells the verdict about slices, sums or roundings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

ROUNDS = "16bit_intermediates"
SUMS = "16bit_throughout"
# torch's own convolution sums gradients in 16 bits. oneDNN's does not, but needs a recent CPU.
CONVOLVES = {
    "float16": SUMS,
    "bfloat16": "float32" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else SUMS,
}


@dataclass(frozen=True)
class Pair:
    formula: Callable
    kernel: Callable
    shapes: tuple
    arithmetics: dict  # By dtype: the finest under which the CPU kernel passes.
    has_known_fault: Callable  # Of a case and its results. docs/findings.md lists torch's.

    def example(self, dtype):
        generator = torch.Generator().manual_seed(0)
        tensors = [torch.randn(shape, generator=generator) for shape in self.shapes]
        return tuple(x.to(getattr(torch, dtype)) for x in tensors)


PAIRS = {}


def pair(kernel, *shapes, arithmetic="float32", has_known_fault=lambda *_: False, **by_dtype):
    """With no kernel, the formula itself is one: torch's unfused operators."""
    arithmetics = {"float32": "float32", "float16": arithmetic, "bfloat16": arithmetic} | by_dtype

    def register(formula):
        PAIRS[formula.__name__] = Pair(
            formula, kernel or formula, shapes, arithmetics, has_known_fault
        )
        return formula

    return register


ROWS, QKV = (3, 8), ((1, 2, 5, 16), (1, 2, 7, 16), (1, 2, 7, 16))


def _scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


def _positions(x):
    return torch.arange(x.shape[-2], device=x.device)


def _future(q, k):
    return _positions(k) > _positions(q)[:, None]


def _padding(q, k):
    is_padding = _positions(k) > k.shape[-2] // 2
    return (is_padding * -1e4).to(q.dtype).expand(q.shape[-2], -1)


def _targets(x):
    return _positions(x) * 5 % x.shape[1]


def _overflows_a_sum(case, got):
    """Only where the inputs are large enough for a partial sum to pass float16's range."""
    largest = [float(abs(x).max(initial=0)) for x in (case["x"], case.cotangent)]
    may_overflow = largest[0] * largest[1] * case.cotangent.size > 65504
    return case.dtype == "float16" and may_overflow and not np.isfinite(got["grad_weight"]).all()


def _has_one_tap(case):
    *channels, taps = case["weight"].shape
    is_wide = max(channels) > 64
    return case.dtype == "bfloat16" and taps == 1 and case["x"].shape[-1] == 5 and is_wide


def _normalized(x, dims):
    centred = x - x.mean(dims, keepdim=True)
    return centred / (centred.square().mean(dims, keepdim=True) + 1e-5).sqrt()


@pair(F.scaled_dot_product_attention, *QKV, arithmetic=ROUNDS)
def attention(q, k, v):
    return _scores(q, k).softmax(-1) @ v


@pair(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *QKV, arithmetic=ROUNDS)
def causal_attention(q, k, v):
    return _scores(q, k).masked_fill(_future(q, k), -math.inf).softmax(-1) @ v


@pair(None, *QKV, arithmetic=ROUNDS)
def padded_attention(q, k, v):
    scores = _scores(q, k) + _padding(q, k)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


@pair(lambda x, w, b: F.layer_norm(x, w.shape, w, b), ROWS, (8,), (8,), arithmetic=SUMS)
def layer_norm(x, weight, bias):
    return _normalized(x, -1) * weight + bias


@pair(lambda x, w: _normalized(x.float(), -1).mul(w).to(x.dtype), ROWS, (8,))
def fused_layer_norm(x, weight):
    return F.layer_norm(x, weight.shape, weight)


@pair(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), ROWS, (8,))
def rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


@pair(None, ROWS, (8,))
def upcast_rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


@pair(lambda x: F.normalize(x, dim=-1, eps=1e-4), ROWS, arithmetic=ROUNDS)
def l2_norm(x):
    return x / x.square().sum(-1, keepdim=True).clamp(min=1e-8).sqrt()


@pair(lambda x: torch.var_mean(x, -1, correction=0), ROWS, arithmetic=ROUNDS)
def moments(x):
    return (x - x.mean(-1, keepdim=True)).square().mean(-1), x.mean(-1)


@pair(lambda x: x.softmax(-1), ROWS, arithmetic=ROUNDS)
def softmax(x):
    terms = (x - x.amax(-1, keepdim=True).detach()).exp_()
    return terms / terms.sum(-1, keepdim=True)


@pair(lambda x: x.log_softmax(-1), ROWS, arithmetic=ROUNDS)
def log_softmax(x):
    return x - x.logsumexp(-1, keepdim=True)


@pair(lambda x: F.cross_entropy(x, _targets(x), reduction="none"), ROWS, arithmetic=ROUNDS)
def cross_entropy(x):
    return x.logsumexp(-1) - x.gather(1, _targets(x)[:, None])[:, 0]


@pair(lambda x, y: F.mse_loss(x, y, reduction="none"), ROWS, ROWS, arithmetic=ROUNDS)
def squared_error(x, y):
    return (x - y) ** 2


@pair(lambda x, y: F.huber_loss(x, y), ROWS, ROWS, arithmetic=ROUNDS)
def huber_loss(x, y):
    gap = (x - y).abs()
    return torch.where(gap < 1, gap * gap / 2, gap - 0.5).mean()


@pair(
    lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
    *(ROWS, ROWS),
    arithmetic=ROUNDS,
)
def binary_cross_entropy(x, y):
    return -y.sigmoid() * F.logsigmoid(x) - (1 - y.sigmoid()) * F.logsigmoid(-x)


@pair(F.gelu, ROWS)
def gelu(x):
    return x * (1 + (x / math.sqrt(2)).erf()) / 2


@pair(lambda x: F.gelu(x, approximate="tanh"), ROWS)
def tanh_gelu(x):
    return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2


@pair(F.silu, ROWS)
def silu(x):
    return x * x.sigmoid()


@pair(lambda x, y: F.silu(x) * y, ROWS, ROWS, arithmetic=ROUNDS)
def swiglu(x, y):
    return x * x.sigmoid() * y


@pair(F.softplus, ROWS)
def softplus(x):
    return torch.logaddexp(x, torch.zeros_like(x))


@pair(F.elu, ROWS)
def elu(x):
    return torch.where(x > 0, x, x.clamp(max=0).exp() - 1)


@pair(lambda x: F.leaky_relu(x, 0.1), ROWS)
def leaky_relu(x):
    return torch.where(x > 0, x, 0.1 * x)


@pair(F.hardswish, ROWS)
def hardswish(x):
    return x * (x + 3).clamp(0, 6) / 6


@pair(torch.tanh, ROWS, arithmetic=ROUNDS)
def tanh(x):
    return 2 * (2 * x).sigmoid() - 1


@pair(torch.lerp, ROWS, ROWS, ROWS, arithmetic=ROUNDS)
def lerp(start, end, weight):
    return start + weight * (end - start)


@pair(torch.mm, (4, 96), (96, 6))
def matmul(a, b):
    return a @ b


@pair(F.linear, ROWS, (5, 8), (5,))
def linear(x, weight, bias):
    return (x[:, None] * weight).sum(-1) + bias


@pair(lambda x, w: F.linear(x, w).relu(), ROWS, (5, 8))
def linear_relu(x, weight):
    return (x @ weight.T).relu()


@pair(
    lambda x, w: F.conv1d(x, w, padding=w.shape[-1] - 1),
    (2, 3, 9),
    (4, 3, 5),
    has_known_fault=lambda case, got: _has_one_tap(case) or _overflows_a_sum(case, got),
    **CONVOLVES,
)
def conv1d(x, weight):
    taps = weight.shape[-1]
    windows = F.pad(x, (taps - 1, taps - 1)).unfold(-1, taps, 1)
    return torch.einsum("nclk,ock->nol", windows, weight)


@pair(None, (1, 2, 6, 7), (4, 2, 3, 3), has_known_fault=_overflows_a_sum, **CONVOLVES)
def conv2d(x, weight):
    return F.conv2d(x, weight[..., :3, :3], padding=1)


@pair(lambda x: F.avg_pool1d(x, 2, 2), ROWS)
def average_pool(x):
    return (x[:, :-1:2] + x[:, 1::2]) / 2 if x.shape[1] > 1 else x[:, 1]


@pair(lambda x: x.cumsum(-1), ROWS)
def cumsum(x):
    return x @ torch.ones(x.shape[-1], x.shape[-1], dtype=x.dtype).triu()


@pair(None, (3, 6), (3,), arithmetic=ROUNDS)
def decaying_scan(x, decay):
    state, states = torch.zeros_like(decay), []
    for step in x[:, :12].unbind(1):
        state = decay * state + step
        states.append(state)
    return torch.stack(states, 1)


@pair(lambda x: tuple(x.topk(min(2, x.shape[-1]))), ROWS)
def top_k(x):
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values[:, :2], indices[:, :2]


@pair(lambda x: x.max(-1).values, ROWS)
def maximum(x):
    return x.amax(-1)
