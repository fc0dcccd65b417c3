"""Twenty model-written kernels of inference servers, with twins of publicly reported faults.

The comment above each names the reports, by project and number on GitHub. As in kinds.py, a kernel
takes the name of a fault, and none has a backward pass.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch import randn, tensor

from .kinds import kind

SERVING = {}
serving = functools.partial(kind, into=SERVING, gradients=False)
INF = math.inf


def shuffled(count, *shape):
    return torch.randperm(count)[: math.prod(shape)].view(shape).int()


def load_rows(x, in_32_bits):
    """A matrix, read through its strides as a kernel reads it."""
    starts = torch.arange(len(x)) * x.stride(0)
    at = (starts.int() if in_32_bits else starts)[:, None] + torch.arange(x.shape[1]) * x.stride(1)
    span = (len(x) - 1) * x.stride(0) + (x.shape[1] - 1) * x.stride(1) + 1
    return x.as_strided((span,), (1,))[at].float()


def _write_cache(key, cache, slots):
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // cache.shape[1], slot % cache.shape[1]] = key[token]


# vLLM 45111, FlashInfer 527; vllm-ascend 6344.
@serving(
    _write_cache,
    lambda: (randn(6, 2, 8), randn(5, 4, 2, 8), shuffled(20, 6).long()),
    "packed_pages padding_slot",
)
def write_cache(fault, key, cache, slots):
    live = torch.ones_like(slots).bool() if fault == "padding_slot" else slots >= 0
    page = cache.shape[1]
    if fault == "packed_pages":
        cache = cache.as_strided(cache.shape, (page * cache.stride(1), *cache.stride()[1:]))
    cache[slots[live] // page, slots[live] % page] = key[: len(slots)][live]


def _global_indices(requests, table, tokens, page=4):
    pages = table[requests.long()].gather(1, tokens.clamp(min=0).long() // page)
    return torch.where(tokens < 0, -1, pages * page + tokens % page)


# vLLM 45324.
@serving(
    _global_indices,
    lambda: (tensor([0, 2, 1, 1, 0]).int(), shuffled(30, 3, 6), torch.randint(24, (5, 7)).int()),
    "zero_for_invalid",
)
def global_indices(fault, requests, table, tokens, page=4):
    out = torch.empty_like(tokens)
    for row, request in enumerate(requests.tolist()):
        invalid = tokens[row] < 0
        base = table[request][(tokens[row] // page).masked_fill(invalid, 0).long()]
        found = base * page + tokens[row] % page
        out[row] = found.masked_fill(invalid, 0 if fault == "zero_for_invalid" else -1)
    return out


def _merge_states(a, a_lse, b, b_lse):
    lse = torch.logaddexp(a_lse, b_lse)
    shift = lse.masked_fill(lse == -INF, 0)
    return a * (a_lse - shift).exp()[..., None] + b * (b_lse - shift).exp()[..., None], lse


# vLLM 28181, FlashInfer 4051; FlashInfer 5262.
@serving(
    _merge_states,
    lambda: (randn(5, 2, 8), randn(5, 2), randn(5, 2, 8), randn(5, 2)),
    "both_empty finite_start",
)
def merge_states(fault, a, a_lse, b, b_lse):
    top = torch.maximum(a_lse, b_lse)
    top = top.clamp(min=-5e4) if fault == "finite_start" else top
    top = top if fault == "both_empty" else top.masked_fill(top == -INF, 0)
    p, q = (a_lse - top).exp(), (b_lse - top).exp()
    total = p + q
    safe = total.masked_fill(total == 0, 1)
    return a * (p / safe)[..., None] + b * (q / safe)[..., None], total.log() + top


def _silu_and_mul(x):
    _, width = x.shape
    return F.silu(x[:, : width // 2]) * x[:, width // 2 :]


# vLLM 42201.
@serving(_silu_and_mul, lambda: (randn(8, 64).bfloat16(),), "int32_offset")
def silu_and_mul(fault, x):
    assert x.shape[1] % 2 == 0
    gate, up = load_rows(x, fault == "int32_offset").chunk(2, 1)
    return ((gate / (1 + (-gate).exp())).to(x.dtype) * up.to(x.dtype)).to(x.dtype)


def _context(cache, pages, length):
    return cache[pages[: -(-length // cache.shape[1])].long()].flatten(0, 1)[:length]


def _paged_decode(q, k_cache, v_cache, table, lengths, scale):
    out = torch.empty_like(q)
    for b, length in enumerate(lengths.tolist()):
        group = q.shape[1] // k_cache.shape[2]
        k, v = (_context(x, table[b], length) for x in (k_cache, v_cache))
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        weights = (torch.einsum("hd,thd->ht", q[b], k) * scale).softmax(-1)
        out[b] = torch.einsum("ht,thd->hd", weights, v)
    return out


def _paged_example():
    caches = randn(24, 8, 2, 16), randn(24, 8, 2, 16)
    return randn(3, 4, 16), *caches, shuffled(24, 3, 5), tensor([9, 37, 20]).int(), 0.25


# FlashInfer 941; vLLM 27547; FlashInfer 1204.
@serving(_paged_decode, _paged_example, "tail_of_last_page fixed_page_size")
def paged_decode(fault, q, k_cache, v_cache, table, lengths, scale):
    out, page = torch.zeros_like(q), k_cache.shape[1]
    heads = torch.arange(q.shape[1]) // (q.shape[1] // k_cache.shape[2])
    for b, length in enumerate(lengths.tolist()):
        at = torch.arange(-(-length // page) * page)
        step = 8 if fault == "fixed_page_size" else page
        pages = table[b][(at // step).clamp(max=table.shape[1] - 1)].long()
        k, v = (x[pages, at % page][:, heads].float() for x in (k_cache, v_cache))
        live = at < length
        v = v if fault == "tail_of_last_page" else v.masked_fill(~live[:, None, None], 0)
        scores = ((k * q[b].float()).sum(-1) * scale).masked_fill(~live[:, None], -INF)
        out[b] = (scores.softmax(0)[..., None] * v).sum(0)
    return out


def _window_decode(q, k, v, lengths, window):
    rows = []
    for b, length in enumerate(lengths.tolist()):
        seen = slice(max(length - 1 - window, 0), length)
        rows.append((k[b, seen] @ q[b] * q.shape[-1] ** -0.5).softmax(0) @ v[b, seen])
    return torch.stack(rows)


# SGLang 32087; vLLM 30887.
@serving(
    _window_decode,
    lambda: (randn(3, 16), randn(3, 24, 16), randn(3, 24, 16), tensor([24, 7, 15]), 32),
    "oldest_key values_outside",
)
def window_decode(fault, q, k, v, lengths, window):
    at, lengths = torch.arange(k.shape[1]), lengths[:, None]
    first = lengths - 1 - window + (fault == "oldest_key")
    live = (at >= first) & (at < lengths)
    loaded = at < lengths if fault == "values_outside" else live
    scores = ((k * q[:, None]).sum(-1) / math.sqrt(q.shape[-1])).masked_fill(~live, -INF)
    return (scores.softmax(1).nan_to_num()[..., None] * v.masked_fill(~loaded[..., None], 0)).sum(1)


def _prefill(q, k, v, cu_seqlens, max_seqlen, window):
    out = torch.zeros_like(v)
    for start, end in zip(cu_seqlens[:-1].tolist(), cu_seqlens[1:].tolist()):
        gap = torch.arange(end - start)[:, None] - torch.arange(end - start)
        scores = torch.einsum("ihd,jhd->hij", q[start:end], k[start:end]) * q.shape[-1] ** -0.5
        weights = scores.masked_fill((gap < 0) | (gap > window), -INF).softmax(-1)
        out[start:end] = torch.einsum("hij,jhd->ihd", weights, v[start:end])
    return out


# vLLM 4405; vLLM 4128.
@serving(
    _prefill,
    lambda: (*(randn(22, 2, 16).half() for _ in "qkv"), tensor([0, 5, 16, 22]).int(), 11, 8),
    "masked_block power_of_two_head",
)
def prefill(fault, q, k, v, cu_seqlens, max_seqlen, window):
    out, width = torch.zeros_like(v), q.shape[-1]
    used = 1 << width.bit_length() - 1 if fault == "power_of_two_head" else width
    for start, end in zip(cu_seqlens[:-1].tolist(), cu_seqlens[1:].tolist()):
        rows = torch.arange(start, min(end, start + -(-max_seqlen // 32) * 32))
        top = torch.full((q.shape[1], len(rows), 1), -INF)
        total, summed = torch.zeros_like(top), torch.zeros(q.shape[1], len(rows), v.shape[-1])
        for first in range(start, end, 32):
            keys = torch.arange(first, min(first + 32, end))
            scores = q[rows, :, :used].float().transpose(0, 1)
            scores = scores @ k[keys, :, :used].float().permute(1, 2, 0) / math.sqrt(width)
            gap = rows[:, None] - keys
            scores = scores.masked_fill((gap < 0) | (gap > window), -INF)
            new = torch.maximum(top, scores.amax(-1, keepdim=True))
            shift = new if fault == "masked_block" else new.masked_fill(new == -INF, 0)
            terms, factor = (scores - shift).exp(), (top - shift).exp()
            total = total * factor + terms.sum(-1, keepdim=True)
            summed = summed * factor + terms.to(v.dtype).float() @ v[keys].float().transpose(0, 1)
            top = new
        out[rows] = (summed / total.masked_fill(total == 0, 1)).transpose(0, 1).to(v.dtype)
    return out


def _split_decode(q, k, v, lengths, splits):
    return _window_decode(q, k, v, lengths, k.shape[1])


# SGLang 2465.
@serving(
    _split_decode,
    lambda: (randn(3, 16), randn(3, 40, 16), randn(3, 40, 16), tensor([40, 17, 26]), 1),
    "empty_split",
)
def split_decode(fault, q, k, v, lengths, splits):
    out = torch.zeros_like(v[:, 0])
    for b, length in enumerate(lengths.tolist()):
        step, parts, weights = -(-length // splits), [], []
        for start in (number * step for number in range(splits)):
            seen = slice(start, min(start + step, length))
            if start < length or fault == "empty_split":
                scores = k[b, seen] @ q[b] / math.sqrt(q.shape[-1])
                terms = (scores - (scores.max() if len(scores) else 0)).exp()
                parts.append(terms @ v[b, seen] / terms.sum())
                weights.append(scores.logsumexp(0))
        if parts:
            out[b] = torch.stack(weights).softmax(0) @ torch.stack(parts)
    return out


def _grouped_topk(logits, bias, groups, kept_groups, k):
    scores = logits.sigmoid()
    biased = (scores + bias).view(len(logits), groups, -1)
    kept = biased.topk(2).values.sum(-1).topk(kept_groups).indices
    is_kept = torch.zeros(len(logits), groups, dtype=torch.bool).scatter(1, kept, True)
    ids = biased.masked_fill(~is_kept[..., None], -INF).flatten(1).topk(k).indices
    weights = scores.gather(1, ids)
    return weights / weights.sum(-1, keepdim=True), ids.int()


# SGLang 3705; vLLM 13474.
@serving(
    _grouped_topk,
    lambda: (randn(6, 32), torch.rand(32) / 10, 4, 2, 3),
    "masked_with_zero group_by_maximum",
)
def grouped_topk(fault, logits, bias, groups, kept_groups, k):
    tokens, experts = logits.shape
    assert k <= kept_groups * experts // groups
    scores = 1 / (1 + (-logits.float()).exp())
    biased = scores + bias
    best = biased.reshape(tokens, groups, -1).topk(2).values
    ranking = best[..., 0] if fault == "group_by_maximum" else best.sum(-1)
    kept = F.one_hot(ranking.topk(kept_groups).indices, groups).sum(1).bool()
    kept = kept.repeat_interleave(experts // groups, 1)
    ids = torch.where(kept, biased, 0 if fault == "masked_with_zero" else -INF).topk(k).indices
    weights = scores.gather(1, ids)
    return weights * weights.sum(-1, keepdim=True).reciprocal(), ids.int()


def _topk_softmax(logits, bias, k, renormalize=True):
    scores = logits.softmax(-1)
    ids = (scores + bias).topk(k).indices
    weights = scores.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids


# SGLang 35160; vLLM-metax 284.
@serving(_topk_softmax, lambda: (randn(5, 16), randn(16) / 10, 2), "raw_logits tile_128_by_8")
def topk_softmax(fault, logits, bias, k, renormalize=True):
    terms = (logits - logits.amax(-1, keepdim=True)).exp()
    scores = terms / terms.sum(-1, keepdim=True)
    biased, ids = (scores + bias).topk(k)
    is_tuned = logits.shape[-1] == 128 and k == 8
    weights = biased if is_tuned and fault == "tile_128_by_8" else scores.gather(-1, ids)
    if renormalize:
        return weights / weights.sum(-1, keepdim=True), ids
    return logits.gather(-1, ids) if fault == "raw_logits" else weights, ids


def _expert_offsets(ids, experts, block):
    counts = F.one_hot(ids[ids >= 0].long(), experts).sum(0)
    return F.pad(((counts + block - 1) // block * block).cumsum(0), (1, 0)).int()


# SGLang 15250; SGLang 12701.
@serving(
    _expert_offsets,
    lambda: (torch.randint(7, (9, 2)).int(), 8, 4),
    "last_expert invalid_expert",
)
def expert_offsets(fault, ids, experts, block):
    flat = ids.flatten().long()
    flat = flat % experts if fault == "invalid_expert" else flat[flat >= 0]
    flat = flat[flat + 1 < experts] if fault == "last_expert" else flat
    counts = torch.zeros(experts + 1, dtype=torch.long).index_add(0, flat + 1, flat * 0 + 1)
    return (-(-counts // block) * block).cumsum(0).int()


def _causal_conv(x, weight, states, slots, has_state, cu_seqlens):
    out, width = torch.zeros_like(x), weight.shape[1]
    for b, slot in enumerate(slots.tolist()):
        start, end = cu_seqlens[b : b + 2].tolist()
        before = states[slot] if has_state[b] else torch.zeros_like(states[slot])
        whole = torch.cat([before, x[:, start:end]], 1)
        out[:, start:end] = F.silu(F.conv1d(whole, weight[:, None], groups=len(weight)))
        states[slot] = whole[:, whole.shape[1] - width + 1 :]
    return out


def _conv_example():
    parts = shuffled(7, 3), tensor([True, False, True]), tensor([0, 6, 11, 20]).int()
    return randn(8, 20), randn(8, 4), randn(7, 8, 3), *parts


# vLLM 10895; vLLM 20838; flash-linear-attention 1141.
@serving(_causal_conv, _conv_example, "state_across_chunks stale_state short_sequence")
def causal_conv(fault, x, weight, states, slots, has_state, cu_seqlens):
    out, kept = torch.zeros_like(x), weight.shape[1] - 1
    for b, slot in enumerate(slots.tolist()):
        start, end = int(cu_seqlens[b]), int(cu_seqlens[b + 1])
        before = states[slot] * has_state[b]
        before = before if fault == "stale_state" else before.masked_fill(~has_state[b], 0)
        whole, length = torch.cat([before, x[:, start:end]], 1), end - start
        summed = sum(whole[:, i : i + length] * weight[:, i, None] for i in range(kept + 1))
        out[:, start:end] = summed * summed.sigmoid()
        new = whole[:, length:].clone()
        if fault == "short_sequence" and length < kept:
            new[:, : kept - length] = 0
        if fault == "state_across_chunks" and length > 1024 and 0 < length % 1024 < kept:
            new[:, : kept - length % 1024] = 0
        states[slot] = new
    return out


def _rope(positions, q, cos_sin):
    half = cos_sin.shape[1] // 2
    cos, sin = cos_sin[positions, None].chunk(2, -1)
    x, y = q[..., :half], q[..., half : 2 * half]
    return torch.cat([x * cos - y * sin, y * cos + x * sin, q[..., 2 * half :]], -1)


def _rope_example():
    angles = torch.arange(50)[:, None] * 0.1 ** torch.linspace(0, 4, 8)
    table = torch.cat([angles.cos(), angles.sin()], 1)
    return torch.randint(50, (6,)), randn(6, 3, 16).bfloat16(), table.bfloat16()


# vLLM 17091; vLLM 43676.
@serving(_rope, _rope_example, "head_stride whole_head")
def rope(fault, positions, q, cos_sin):
    if fault == "head_stride" and q.stride(-1) == 1 and q.ndim == 3:
        q = q.as_strided(q.shape, (q.stride(0), min(q.shape[2], q.stride(1)), 1))
    rotated = q.shape[-1] if fault == "whole_head" else cos_sin.shape[1]
    at, out = torch.arange(rotated // 2), q.clone()
    rows = cos_sin[positions].unsqueeze(-2)
    cos, sin = rows[..., at % rows.shape[-1]], rows[..., (at + rotated // 2) % rows.shape[-1]]
    x, y = q[..., at], q[..., at + rotated // 2]
    out[..., at], out[..., at + rotated // 2] = x * cos - y * sin, y * cos + x * sin
    return out


def _lora_expand(x, weights, adapters, out):
    for token, adapter in enumerate(adapters.tolist()):
        if adapter != -1:
            out[token] += weights[adapter] @ x[token]


# vLLM 16040; vLLM 53034; vLLM 48590.
@serving(
    _lora_expand,
    lambda: (randn(7, 8), randn(3, 24, 8), tensor([0, 0, 1, 1, 1, 2, 2]), randn(7, 24)),
    "order_of_adapters int32_offset second_block",
)
def lora_expand(fault, x, weights, adapters, out):
    order, rows = adapters.argsort(stable=True), load_rows(x, fault == "int32_offset")
    ids, counts = adapters.unique(return_counts=True)
    if fault == "order_of_adapters":
        ids = tensor(list(dict.fromkeys(adapters.tolist())))
    for adapter, tokens in zip(ids.tolist(), order.split(counts.tolist())):
        if adapter != -1:
            tokens = tokens[:128] if fault == "second_block" else tokens
            out[tokens] += rows[tokens] @ weights[adapter].T


def _fp8_per_token(x):
    _, _ = x.shape
    scale = (x.float().abs().amax(-1, keepdim=True) / 448).clamp(min=1e-12)
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


# vLLM 9425; huggingface/kernels-community 680.
@serving(_fp8_per_token, lambda: (randn(6, 48).half(),), "int32_offset row_of_zeros")
def fp8_per_token(fault, x):
    rows = load_rows(x, fault == "int32_offset")
    scale = rows.abs().amax(1, keepdim=True) * (1 / 448)
    scale = scale if fault == "row_of_zeros" else scale.clamp(min=1e-12)
    return (rows * scale.reciprocal()).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def _int8_mm(a, b, a_scale, b_scale, zero_point):
    return ((a.float() - zero_point) * a_scale) @ (b.float() * b_scale)


def _int8_example():
    a, b = (torch.randint(-128, 128, x, dtype=torch.int8) for x in [(5, 32), (32, 12)])
    return a, b, torch.rand(5, 1) / 50, torch.rand(1, 12) / 50, 1


# vLLM 10292.
@serving(_int8_mm, _int8_example, "unscaled_adjustment")
def int8_mm(fault, a, b, a_scale, b_scale, zero_point):
    adjustment = b.long().sum(-2, keepdim=True) * (1 if fault else zero_point)
    return (a.long() @ b.long() - adjustment).float() * a_scale * b_scale


def _awq_dequantize(packed, zeros, scales):
    def nibbles(x):
        return (x[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1)

    group = len(packed) // len(scales)
    offsets, steps = (x.repeat_interleave(group, 0) for x in (nibbles(zeros), scales))
    return (nibbles(packed) - offsets) * steps


def _awq_example():
    packed = torch.randint(2**31 - 1, (32, 3)).int()
    return packed, torch.full((2, 3), 0x77777777).int(), torch.rand(2, 24).half()


# GPTQModel 2351.
@serving(_awq_dequantize, _awq_example, "zero_point_underflow")
def awq_dequantize(fault, packed, zeros, scales):
    assert len(packed) % len(scales) == 0 and zeros.shape == (len(scales), packed.shape[1])
    columns = torch.arange(8 * packed.shape[1])
    groups, shifts = torch.arange(len(packed)) // (len(packed) // len(scales)), columns % 8 * 4
    points = zeros[groups][:, columns // 8] >> shifts & 15
    points = (points - 1 & 15) + 1 if fault else points
    return ((packed[:, columns // 8] >> shifts & 15) - points).to(scales.dtype) * scales[groups]


def _block_exponents(x, headroom):
    blocks = x.float().unflatten(-1, (-1, 32))
    top = blocks.abs().amax(-1, keepdim=True).clamp(min=2.0**-100)
    return blocks, top.log2().floor() - headroom


def _to_mxfp8(x):
    blocks, exponents = _block_exponents(x, 8)
    codes = (blocks / exponents.exp2()).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.flatten(-2), (exponents[..., 0] + 127).to(torch.uint8)


def _exponent_bits(x, headroom, rounding=0):
    blocks = x.float().reshape(*x.shape[:-1], -1, 32)
    top = blocks.abs().amax(-1, keepdim=True).clamp(min=2.0**-100)
    biased = (top.view(torch.int32) + rounding >> 23) - headroom
    return blocks * (254 - biased << 23).view(torch.float32), biased[..., 0].to(torch.uint8)


# torchao 4201; NVIDIA Model-Optimizer 1633.
@serving(_to_mxfp8, lambda: (randn(4, 64).bfloat16(),), "block_of_zeros not_saturated")
def to_mxfp8(fault, x):
    assert x.shape[-1] % 32 == 0
    scaled, exponents = _exponent_bits(x, 8)
    if fault == "block_of_zeros":
        scaled = scaled.masked_fill(~scaled.any(-1, keepdim=True), math.nan)
    over = scaled.abs() > 464
    scaled = scaled.clamp(-448, 448)
    scaled = scaled.masked_fill(over, math.nan) if fault == "not_saturated" else scaled
    return scaled.to(torch.float8_e4m3fn).flatten(-2), exponents


E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def _to_mxfp4(x):
    blocks, exponents = _block_exponents(x, 2)
    scaled = (blocks / exponents.exp2()).flatten(-2)
    size = scaled.abs()
    codes = sum(size > t for t in (0.25, 1.25, 2.5, 5)) + sum(size >= t for t in (0.75, 1.75, 3.5))
    codes = (codes + 8 * (scaled < 0)).to(torch.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, (exponents[..., 0] + 127).to(torch.uint8)


# vLLM 43557; SGLang 33533.
@serving(_to_mxfp4, lambda: (randn(4, 64).bfloat16(),), "scale_rounded_up ties_away")
def to_mxfp4(fault, x):
    assert x.shape[-1] % 32 == 0
    scaled, exponents = _exponent_bits(x, 2, (fault == "scale_rounded_up") << 21)
    size = scaled.flatten(-2).abs().clamp(max=6)
    steps = torch.where(size < 2, 2 * size, torch.where(size < 4, size + 2, size / 2 + 4))
    codes = ((steps + 0.5).floor() if fault == "ties_away" else steps.round()).to(torch.uint8)
    pairs = (codes | (scaled.flatten(-2) < 0).to(torch.uint8) << 3).unflatten(-1, (-1, 2))
    return pairs[..., 0] + 16 * pairs[..., 1], exponents


def _nvfp4_linear(x, packed, scales, alpha):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).long()
    weight = tensor(E2M1 + [-value for value in E2M1])[codes]
    weight = weight.view(len(packed), -1, 16) * scales.float()[..., None]
    return (x.float() @ weight.flatten(1).T * alpha).to(x.dtype)


def _nvfp4_example():
    scales = (torch.rand(12, 4) + 0.5).to(torch.float8_e4m3fn)
    return randn(5, 64).bfloat16(), torch.randint(256, (12, 32), dtype=torch.uint8), scales, 0.1


# FlashInfer 3398; MLX 3762.
@serving(_nvfp4_linear, _nvfp4_example, "scales_past_a_tile raw_scale_byte")
def nvfp4_linear(fault, x, packed, scales, alpha):
    assert x.shape[-1] == 2 * packed.shape[1] == 16 * scales.shape[1] and len(scales) == len(packed)
    at = torch.arange(x.shape[-1])
    codes = packed[:, at // 2].long() >> at % 2 * 4
    values = tensor(E2M1)[codes & 7] * (1 - 2 * (codes >> 3 & 1))
    is_raw = fault == "raw_scale_byte" and len(packed) < 8
    steps = (scales.view(torch.uint8) if is_raw else scales).float()[:, at // 16]
    if fault == "scales_past_a_tile":
        steps[256:] = 0
    return (x.float() @ (values * steps).to(x.dtype).float().T * alpha).to(x.dtype)
