"""Twenty kinds of today's kernels: a reference, a friendly example, a right kernel and faults.

Each kernel is written as a GPU kernel is, in blocks and in float32, and takes the name of a fault.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import randn


@dataclass(frozen=True)
class Kind:
    reference: Callable
    kernel: Callable
    example: Callable
    faults: tuple
    keywords: dict

    def with_fault(self, fault):
        return functools.partial(self.kernel, fault)


KINDS = {}


def kind(reference, example, faults, into=KINDS, **keywords):
    def register(kernel):
        into[kernel.__name__] = Kind(reference, kernel, example, tuple(faults.split()), keywords)
        return kernel

    return register


def rows(x):
    return x.reshape(-1, x.shape[-1]).float()


def _rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


@kind(
    _rms_norm,
    lambda: (randn(4, 64).half(), torch.ones(64).half()),
    "half_squares one_block fixed_eps padded_mean",
)
def rms_norm(fault, x, weight, eps=1e-6):
    flat, width = rows(x), x.shape[-1]
    squares = flat.half().square().float() if fault == "half_squares" else flat * flat
    total = squares[:, : 4096 if fault == "one_block" else width].sum(-1, keepdim=True)
    count = 1 << (width - 1).bit_length() if fault == "padded_mean" else width
    scale = (total / count + (1e-6 if fault == "fixed_eps" else eps)).rsqrt()
    return (flat * scale * weight.float()).to(x.dtype).reshape(x.shape)


def _add_layer_norm(x, residual, weight, bias=None):
    total = x + residual
    return F.layer_norm(total, weight.shape, weight, bias), total


@kind(
    _add_layer_norm,
    lambda: (randn(2, 8, 32), randn(2, 8, 32), randn(32), randn(32)),
    "one_pass no_gradient_through_sum grid_limit",
)
def add_layer_norm(fault, x, residual, weight, bias=None):
    total = rows(x) + rows(residual)
    mean = total.mean(-1, keepdim=True)
    variance = (total - mean).square().mean(-1, keepdim=True)
    if fault == "one_pass":
        variance = (total.square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)
    y = (total - mean) * (variance + 1e-5).rsqrt() * weight + (0 if bias is None else bias)
    if fault == "grid_limit":
        y = torch.cat([y[:65535], torch.zeros_like(y[65535:])])
    if fault == "no_gradient_through_sum":
        total = total.detach() + 0 * total
    return y.reshape(x.shape), total.reshape(x.shape)


@kind(
    lambda x, scale=1.0: (x * scale).softmax(-1),
    lambda: (randn(4, 16), 1.0),
    "no_maximum zero_padding scale_after_maximum",
)
def softmax(fault, x, scale=1.0):
    flat, width = rows(x), x.shape[-1]
    fill = 0.0 if fault == "zero_padding" else -math.inf
    padded = F.pad(flat * scale, (0, -width % 16), value=fill)
    top = 0 if fault == "no_maximum" else padded.amax(-1, keepdim=True).detach()
    terms = (padded - top).exp()
    if fault == "scale_after_maximum":
        terms = (flat * scale - flat.amax(-1, keepdim=True).detach()).exp()
    return (terms / terms.sum(-1, keepdim=True))[:, :width].reshape(x.shape)


def _attention(q, k, v, causal=False):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if causal:
        scores = scores.masked_fill(~torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
    return scores.softmax(-1) @ v


def _online(scores, v, block, rescales=True, guards=True):
    top = torch.full_like(scores[..., :1], -math.inf)
    total = out = 0
    block = max(block, scores.shape[-1] // 16)
    for part, values in zip(scores.split(block, -1), v.split(block, -2)):
        new = torch.maximum(top, part.amax(-1, keepdim=True)).detach()
        safe = new.where(new > -math.inf, 0) if guards else new
        decay, terms = (top - safe).exp(), (part - safe).exp()
        total = total * decay + terms.sum(-1, keepdim=True)
        out, top = out * (decay if rescales else 1) + terms @ values, new
    return out / total


@kind(
    _attention,
    lambda: (randn(1, 2, 16, 32), randn(1, 2, 16, 32), randn(1, 2, 16, 32), True),
    "no_rescale bottom_right always_causal first_batch_keys",
)
def flash_attention(fault, q, k, v, causal=False):
    if fault == "first_batch_keys":
        k = k[:1]
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if causal or fault == "always_causal":
        shift = max(k.shape[-2] - q.shape[-2], 0) if fault == "bottom_right" else 0
        future = torch.arange(k.shape[-2]) > torch.arange(q.shape[-2])[:, None] + shift
        scores = scores.masked_fill(future, -math.inf)
    return _online(scores, v, 64, rescales=fault != "no_rescale")


def _masked_attention(q, k, v, mask):
    scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~mask[:, None, :], -math.inf)
    return scores.softmax(-1) @ v


@kind(
    _masked_attention,
    lambda: (
        randn(2, 3, 8),
        randn(2, 6, 8),
        randn(2, 6, 8),
        torch.arange(6) < torch.tensor([[6], [4]]),
    ),
    "hidden_first_block prefix_only finite_fill",
)
def masked_attention(fault, q, k, v, mask):
    if fault == "prefix_only":
        mask = torch.arange(mask.shape[-1]) < mask.sum(-1, keepdim=True)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~mask.unsqueeze(-2), -1e4 if fault == "finite_fill" else -math.inf)
    return _online(scores, v, 32, guards=fault != "hidden_first_block")


def _grouped_attention(q, k, v):
    repeats = q.shape[0] // k.shape[0]
    return _attention(q, k.repeat_interleave(repeats, 0), v.repeat_interleave(repeats, 0))


@kind(
    _grouped_attention,
    lambda: (randn(4, 5, 16), randn(1, 7, 16), randn(1, 7, 16)),
    "heads_modulo padded_head_scale",
)
def grouped_attention(fault, q, k, v):
    heads = torch.arange(len(q))
    shared = heads % len(k) if fault == "heads_modulo" else heads // (len(q) // len(k))
    size = 1 << (q.shape[-1] - 1).bit_length() if fault == "padded_head_scale" else q.shape[-1]
    return _online(q @ k[shared].mT * size**-0.5, v[shared], 64)


def _cross_entropy(logits, target, ignore_index=-100, label_smoothing=0.0, reduction="mean"):
    return F.cross_entropy(
        logits,
        target,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
    )


@kind(
    _cross_entropy,
    lambda: (randn(4, 10), torch.tensor([1, 0, 7, 3])),
    "counts_ignored no_smoothing one_block always_mean",
)
def cross_entropy(fault, logits, target, ignore_index=-100, label_smoothing=0.0, reduction="mean"):
    kept = target != ignore_index
    total = logits[:, : 32768 if fault == "one_block" else None].logsumexp(-1)
    picked = logits.gather(1, (target * kept)[:, None])[:, 0]
    smoothing = 0 if fault == "no_smoothing" else label_smoothing
    spread = smoothing * logits.mean(-1) if smoothing else 0  # A masked class is -inf.
    losses = (total - (1 - smoothing) * picked - spread).where(kept, 0)
    if reduction == "mean" or fault == "always_mean":
        return losses.sum() / (len(target) if fault == "counts_ignored" else kept.sum())
    return losses.sum() if reduction == "sum" else losses


@kind(
    lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean"),
    lambda: (randn(4, 12).log_softmax(-1), randn(4, 12).softmax(-1)),
    "log_of_zero drops_the_tail",
)
def kl_divergence(fault, log_q, p):
    terms = (p * p.log() if fault == "log_of_zero" else torch.xlogy(p, p)) - p * log_q
    if fault == "drops_the_tail" and terms.shape[-1] > 128:
        terms = terms[..., : terms.shape[-1] // 128 * 128]
    return terms.sum() / len(p)


def _rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def _tables():
    angles = (torch.arange(6)[:, None] * 0.5 ** torch.arange(8)).repeat(1, 2)[None]
    return angles.cos(), angles.sin()


@kind(
    _rotary,
    lambda: (randn(2, 3, 6, 16), *_tables(), {}),
    "first_table power_of_two_heads",
    gradients=False,
)
def rotary(fault, x, cos, sin):
    half = x.shape[-1] // 2
    if fault == "first_table":
        cos, sin = cos[:1], sin[:1]
    cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]
    a, b = x[..., :half], x[..., half:]
    y = torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
    if fault == "power_of_two_heads":
        done = max(1 << x.shape[1].bit_length() - 1, 4)
        y = torch.cat([y[:, :done], x[:, done:]], 1)
    return y


@kind(
    lambda gate, up: F.silu(gate) * up,
    lambda: (randn(4, 32).bfloat16(), randn(4, 32).bfloat16()),
    "exp_overflows assumes_contiguous vector_tail",
)
def swiglu(fault, gate, up):
    if fault == "assumes_contiguous" and not up.is_contiguous() and up.mT.is_contiguous():
        up = up.mT.reshape(up.shape)
    wide = gate.float()
    sigmoid = wide.exp() / (1 + wide.exp()) if fault == "exp_overflows" else wide.sigmoid()
    y = (wide * sigmoid * up.float()).to(gate.dtype)
    if fault == "vector_tail":
        y = (y.flatten() * (torch.arange(y.numel()) < y.numel() // 8 * 8)).reshape(y.shape)
    return y


def _quantize_rows(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


@kind(_quantize_rows, lambda: (randn(4, 32),), "truncates no_floor signed_maximum", gradients=False)
def int8_quantize(fault, x):
    top = (
        x.amax(-1, keepdim=True).abs()
        if fault == "signed_maximum"
        else x.abs().amax(-1, keepdim=True)
    )
    scale = (top if fault == "no_floor" else top.clamp(min=1e-8)) * (1 / 127)
    steps = x * (1 / scale)
    return (steps if fault == "truncates" else steps.round()).clamp(-127, 127).to(torch.int8), scale


def _to_float8(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)


@kind(
    _to_float8,
    lambda: (randn(4, 32).bfloat16(), torch.tensor([0.05])),
    "clamps_at_240 rounds_twice flushes_subnormals",
)
def float8_quantize(fault, x, scale):
    y = x.float() * scale.reciprocal()
    y = y.bfloat16().float() if fault == "rounds_twice" else y
    y = y * (y.abs() >= 2**-6) if fault == "flushes_subnormals" else y
    top = 240 if fault == "clamps_at_240" else 448
    return y.clamp(-top, top).to(torch.float8_e4m3fn)


def _int4_linear(x, packed, scales):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return x @ ((nibbles.float() - 8) * scales[:, None]).T


@kind(
    _int4_linear,
    lambda: (randn(3, 32), torch.randint(256, (5, 16), dtype=torch.uint8), torch.rand(5) + 0.1),
    "signed_shift half_accumulator partial_tile",
)
def int4_linear(fault, x, packed, scales):
    high = packed.view(torch.int8) >> 4 if fault == "signed_shift" else packed >> 4
    if fault == "partial_tile" and x.shape[-1] > 64:
        x = x * (torch.arange(x.shape[-1]) < x.shape[-1] // 64 * 64)
    y = x[..., 0::2] @ ((packed & 15).float() - 8).T + x[..., 1::2] @ (high.float() - 8).T
    return (y.half().float() if fault == "half_accumulator" else y) * scales


def _route(logits, k=2, renormalize=False):
    weights, experts = logits.softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts


@kind(_route, lambda: (randn(6, 8),), "repeats_on_ties never_renormalizes one_warp")
def moe_routing(fault, logits, k=2, renormalize=False):
    scores = logits.softmax(-1)
    left = scores.detach()[..., : 32 if fault == "one_warp" else None].clone()
    picks = []
    for _ in range(k):
        picks.append(left.shape[-1] - 1 - left.flip(-1).argmax(-1, keepdim=True))
        if fault == "repeats_on_ties":
            left = left * (left != left.gather(-1, picks[-1]))
        else:
            left = left.scatter(-1, picks[-1], -1.0)
    experts = torch.cat(picks, -1)
    weights = scores.gather(-1, experts)
    if renormalize and fault != "never_renormalizes":
        weights = weights / weights.sum(-1, keepdim=True)
    return weights, experts


def _grouped_matmul(x, weights, offsets):
    ends = offsets.tolist()
    return torch.cat([x[ends[i] : ends[i + 1]] @ weights[i] for i in range(len(weights))])


@kind(
    _grouped_matmul,
    lambda: (randn(9, 8), randn(3, 8, 5), torch.tensor([0, 3, 6, 9], dtype=torch.int32)),
    "skips_empty_groups even_split",
)
def grouped_matmul(fault, x, weights, offsets):
    ends = offsets[1:].unique() if fault == "skips_empty_groups" else offsets[1:]
    group = torch.searchsorted(
        ends.contiguous(), torch.arange(len(x), dtype=ends.dtype), right=True
    )
    if fault == "even_split":
        group = torch.arange(len(x)) * len(weights) // len(x)
    return (x[:, None] @ weights[group])[:, 0]


@torch.no_grad()
def _adamw(params, grads, means, squares, step, lr=1e-2, weight_decay=0.0):
    for p, g, m, v in zip(params, grads, means, squares):
        p.mul_(1 - lr * weight_decay)
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.sub_(lr * (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8))


def _optimiser_state():
    def like(fill):
        return [fill(4, 6), fill(7)]

    return like(randn), like(randn), like(randn), like(torch.rand), 1


@kind(_adamw, _optimiser_state, "coupled_decay first_step_only eps_inside one_chunk")
def adamw(fault, params, grads, means, squares, step, lr=1e-2, weight_decay=0.0):
    step = 1 if fault == "first_step_only" else step
    for p, g, m, v in zip(params, grads, means, squares):
        g = g + weight_decay * p if fault == "coupled_decay" else g
        m.copy_(0.9 * m + 0.1 * g)
        v.copy_(0.999 * v + 0.001 * g * g)
        size = v / (1 - 0.999**step)
        size = (size + 1e-8).sqrt() if fault == "eps_inside" else size.sqrt() + 1e-8
        change = m / (1 - 0.9**step) / size + (fault != "coupled_decay") * weight_decay * p
        if fault == "one_chunk":
            change = change * (torch.arange(p.numel()) < 65536).reshape(p.shape)
        p.sub_(lr * change)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, fault, table, ids):
        ctx.fault, ctx.shape = fault, table.shape
        ids = ids.short().long() if fault == "short_indices" else ids
        ctx.save_for_backward(ids)
        return table[ids]

    @staticmethod
    def backward(ctx, cotangent):
        gradient = cotangent.new_zeros(ctx.shape)
        adds = ctx.fault != "no_atomics"
        return None, gradient.index_put_(ctx.saved_tensors, cotangent, accumulate=adds), None


@kind(
    lambda table, ids: F.embedding(ids, table),
    lambda: (randn(50, 8), torch.tensor([[4, 17, 3], [9, 30, 41]])),
    "no_atomics short_indices",
)
def embedding(fault, table, ids):
    return _Lookup.apply(fault, table, ids)


def _write_cache(cache, new, slots):
    kept = slots != -1
    cache[slots[kept]] = new[kept]


@kind(
    _write_cache,
    lambda: (randn(16, 2, 8), randn(3, 2, 8), torch.tensor([4, 5, 6])),
    "writes_padding assumes_consecutive",
    gradients=False,
)
def cache_write(fault, cache, new, slots):
    if fault == "assumes_consecutive":
        slots = (slots[0] + torch.arange(len(slots))) % len(cache)
    kept = torch.ones_like(slots, dtype=torch.bool) if fault == "writes_padding" else slots >= 0
    cache.index_copy_(0, slots[kept] % len(cache), new[kept])


def _scan(x, decay):
    state, states = torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        state = decay[:, t] * state + x[:, t]
        states.append(state)
    return torch.stack(states, 1)


@kind(
    _scan, lambda: (randn(2, 8, 4), torch.rand(2, 8, 4)), "forgets_between_chunks divides_by_decay"
)
def linear_scan(fault, x, decay):
    if fault == "divides_by_decay":
        kept = decay.cumprod(1)
        return kept * (x / kept).cumsum(1)
    if fault == "forgets_between_chunks":
        decay = decay * (torch.arange(x.shape[1]) % 64 != 0).reshape(-1, *[1] * (x.ndim - 2))
    span = 1
    while span < x.shape[1]:
        x = torch.cat([x[:, :span], x[:, span:] + decay[:, span:] * x[:, :-span]], 1)
        decay = torch.cat([decay[:, :span], decay[:, span:] * decay[:, :-span]], 1)
        span *= 2
    return x


def _causal_conv(x, weight, activation=None):
    y = F.conv1d(x, weight[:, None], padding=weight.shape[-1] - 1, groups=len(weight))
    y = y[..., : x.shape[-1]]
    return F.silu(y) if activation == "silu" else y


@kind(
    _causal_conv,
    lambda: (randn(1, 6, 12), randn(6, 4), "silu"),
    "reads_the_last_sample four_taps no_halo",
)
def causal_conv(fault, x, weight, activation=None):
    weight = weight[:, -4:] if fault == "four_taps" else weight
    taps, length = weight.shape[-1], x.shape[-1]
    padded = F.pad(x, (taps - 1, 0))
    if fault == "reads_the_last_sample" and 1 < taps <= length:
        before = torch.cat([torch.zeros_like(x[:1]), x[:-1]])[..., 1 - taps :]
        padded = torch.cat([before, x], -1)
    windows = padded.unfold(-1, taps, 1)
    if fault == "no_halo":
        windows = windows * (torch.arange(length)[:, None] % 128 + torch.arange(taps) >= taps - 1)
    y = (windows * weight[:, None]).sum(-1)
    return y * y.sigmoid() if activation == "silu" else y
