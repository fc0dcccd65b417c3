"""Model-written kernels with one fault each, written after `check` and never used to tune it.

Each function gives a reference, a kernel whose first argument turns its fault on, and an example.
"""

import math

import torch
import torch.nn.functional as F
from torch import randn

KERNELS = {}


def kernel(make):
    KERNELS[make.__name__] = make
    return make


@kernel
def online_softmax():
    def fused(wrong, x):
        top, total = x.new_full(x.shape[:-1], -math.inf).float(), 0
        for block in x.float().split(128, -1):
            new = torch.maximum(top, block.amax(-1)).clamp_min(-3e38)
            total = total * (1 if wrong else (top - new).exp())
            top, total = new, total + (block - new[..., None]).exp().sum(-1)
        return ((x.float() - top[..., None]).exp() / total[..., None]).to(x.dtype)

    return lambda x: x.softmax(-1), fused, [randn(8, 128)]


@kernel
def split_k_matmul():
    def fused(wrong, a, b):
        length = a.shape[-1]
        step = max(length // 4 if wrong else -(-length // 4), 1)
        starts = range(0, 4 * step, step)
        return sum(a[..., i : i + step].float() @ b[i : i + step].float() for i in starts).to(
            a.dtype
        )

    return lambda a, b: a @ b, matrices(fused), [randn(16, 4096), randn(4096, 8)]


def matrices(fused):
    def checked(wrong, *inputs):
        assert all(x.ndim == 2 for x in inputs)
        return fused(wrong, *inputs)

    return checked


@kernel
def layer_norm():
    def fused(wrong, x, weight):
        centred = x.float() - x.float().mean(-1, keepdim=True)
        variance = centred.square().mean(-1, keepdim=True)
        scale = 1 / (variance.sqrt() + 1e-5) if wrong else (variance + 1e-5).rsqrt()
        return (centred * scale * weight).to(x.dtype)

    return lambda x, w: F.layer_norm(x, w.shape, w), fused, [randn(8, 256), randn(256)]


@kernel
def gelu_gate():
    def fused(wrong, x, gate):
        wide = x.float()
        inner = (0.7978846 * (wide + 0.044715 * wide**3)).tanh() if wrong else (wide / 2**0.5).erf()
        return (wide / 2 * (1 + inner) * gate).to(x.dtype)

    return lambda x, gate: F.gelu(x) * gate, fused, [randn(8, 256), randn(8, 256)]


@kernel
def blocked_cumsum():
    def fused(wrong, x):
        parts, carry = [], 0
        for block in x.float().split(64, -1):
            parts.append(block.cumsum(-1) + carry)
            carry = block.sum(-1, keepdim=True) if wrong else parts[-1][..., -1:]
        return torch.cat(parts, -1).to(x.dtype)

    return lambda x: x.cumsum(-1), fused, [randn(4, 1024)]


@kernel
def column_sums():
    def fused(wrong, x):
        total = x.new_zeros(x.shape[1:]).float()
        for rows in x.split(8):
            total = total + rows.float().sum(0)
            total = total.bfloat16().float() if wrong else total
        return total.to(x.dtype)

    return lambda x: x.sum(0), fused, [randn(2048, 16)]


@kernel
def softcap_attention():
    def reference(q, k, v):
        return (30 * (q @ k.mT / q.shape[-1] ** 0.5 / 30).tanh()).softmax(-1) @ v

    def fused(wrong, q, k, v):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        scores = scores.clamp(-30, 30) if wrong else 60 * (scores / 15).sigmoid() - 30
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        return (weights.to(v.dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)

    return reference, fused, list(randn(3, 2, 32, 64))


@kernel
def softplus():
    def fused(wrong, x):
        wide = x.float()
        stable = wide.clamp_min(0) + (-wide.abs()).exp().log1p()
        return (wide.exp().log1p() if wrong else stable).to(x.dtype)

    return lambda x: F.softplus(x), fused, [randn(8, 256)]


@kernel
def row_maximum():
    def fused(wrong, x):
        padded = F.pad(x, (0, -x.shape[-1] % 32), value=0 if wrong else -math.inf)
        return padded.unflatten(-1, (-1, 32)).amax(-2).amax(-1)

    return lambda x: x.amax(-1), fused, [randn(8, 100)]


@kernel
def conv_by_taps():
    def fused(wrong, x, weight):
        assert x.ndim == 3
        taps, length = weight.shape[-1], x.shape[-1]
        padded = F.pad(x.float(), (1, 1), "replicate" if wrong else "constant")
        windows = (padded[..., i : i + length + 3 - taps] for i in range(taps))
        return sum(weight[..., i].float() @ y for i, y in enumerate(windows)).to(x.dtype)

    return lambda x, w: F.conv1d(x, w, padding=1), fused, [randn(2, 256, 32), randn(8, 256, 3)]


@kernel
def variance():
    def fused(wrong, x):
        shifted = x.float() - x.float().mean(-1, keepdim=True)
        return (shifted.square().sum(-1) / (x.shape[-1] - (not wrong))).to(x.dtype)

    return lambda x: x.var(-1), fused, [randn(8, 1024)]


@kernel
def cosine_similarity():
    def reference(a, b):
        return (a * b).sum(-1) / ((a * a).sum(-1) * (b * b).sum(-1) + 1e-8).sqrt()

    def fused(wrong, a, b):
        b = b.as_strided(b.shape, a.stride()) if wrong and a.shape == b.shape else b
        dot, first, second = (
            torch.einsum("...i,...i", x.float(), y.float()) for x, y in ((a, b), (a, a), (b, b))
        )
        return (dot * (first * second + 1e-8).rsqrt()).to(a.dtype)

    return reference, fused, [randn(8, 512), randn(8, 512)]
