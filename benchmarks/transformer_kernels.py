"""Right kernels for the transformer operators, written as their authors would and not as ours are.

Run as a script, it checks each on a seed, in every dtype.
"""

import sys

import opconform

TILE = 32


def tiled_attention(query, key, value, mask, bias, *, scale, causal, window, softcap):
    """Online softmax in base 2, on queries that are scaled first. Autograd gives its gradient."""
    import torch

    wide = torch.promote_types(query.dtype, torch.float32)
    (batch, heads, queries, size), keys, log2e = query.shape, key.shape[2], 1.4426950408889634
    q = query.to(wide) * (scale or size**-0.5)
    k, v = (x.to(wide).repeat_interleave(heads // key.shape[1], 1) for x in (key, value))
    full = (batch, heads, queries, keys)
    bias = q.new_zeros(()).expand(full) if bias is None else bias.to(wide).expand(full)
    position = torch.arange(queries)[:, None] + (keys - queries if causal == "bottom_right" else 0)
    top, total = q.new_full((*full[:3], 1), -torch.inf), q.new_zeros((*full[:3], 1))
    output = q.new_zeros((*full[:3], v.shape[3]))
    for start in range(0, keys, TILE):
        tile, behind = (
            slice(start, start + TILE),
            position - torch.arange(start, min(start + TILE, keys)),
        )
        scores = q @ k[:, :, tile].mT
        scores = (softcap * (scores / softcap).tanh() if softcap else scores) + bias[..., tile]
        hidden = ((behind < 0) & (causal != "none")) | ((behind > window) & (window >= 0))
        hidden = hidden if mask is None else hidden | ~mask.expand(full)[..., tile]
        scores = scores.masked_fill(hidden, -torch.inf) * log2e
        raised = top.maximum(scores.detach().amax(-1, keepdim=True))
        pivot = raised.nan_to_num(neginf=0)
        terms, shrink = (scores - pivot).exp2(), (top - pivot).exp2()
        total = total * shrink + terms.sum(-1, keepdim=True)
        output, top = output * shrink + terms @ v[:, :, tile], raised
    total = torch.where(total == 0, 1, total)
    return (output / total).to(query.dtype), ((top + total.log2()) / log2e)[..., 0]


def rms_norm_by_the_norm(input, weight, residual, *, eps, weight_offset):
    """It gives no sum."""
    import torch

    wide = torch.promote_types(input.dtype, torch.float32)
    h = input.to(wide) if residual is None else input.to(wide) + residual.to(wide)
    mean_square = torch.linalg.vecdot(h, h)[..., None] * (1 / h.shape[-1])
    return (h * (weight.to(wide) + weight_offset) / (mean_square + eps).sqrt()).to(input.dtype)


def rotary_by_complex_numbers(input, cos, sin, positions, *, interleaved):
    import torch

    wide, turned = torch.promote_types(input.dtype, torch.float32), 2 * cos.shape[1]
    x = input[..., :turned].to(wide)
    pairs = torch.complex(*((x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)))
    pairs = pairs * torch.complex(cos.to(wide), sin.to(wide))[positions][:, None]
    x = torch.stack([pairs.real, pairs.imag], -1 if interleaved else -2).flatten(-2).to(input.dtype)
    return torch.cat([x, input[..., turned:]], -1)


def cross_entropy_by_logsumexp(logits, target, weight, *, ignore_index, label_smoothing, reduction):
    import torch

    x = logits.to(torch.promote_types(logits.dtype, torch.float32))
    weight = x.new_ones(x.shape[1]) if weight is None else weight.to(x.dtype)
    counts, lse = target != ignore_index, x.logsumexp(1)
    classes = target * counts
    picked = x.gather(1, classes[:, None])[:, 0].where(counts, 0)
    losses = (1 - label_smoothing) * weight[classes] * (lse - picked)
    if label_smoothing:
        losses = losses + label_smoothing * (lse * weight.mean() - (x * weight).mean(1))
    losses = losses.where(counts, 0)
    if reduction != "none":
        losses = losses.sum() / ((weight[classes] * counts).sum() if reduction == "mean" else 1)
    return losses.to(logits.dtype)


def quantize_by_the_reciprocal(input, scale, zero_point, *, block, dtype):
    import torch

    from subjects.planted.quantization import spread

    wide, kind = torch.promote_types(input.dtype, torch.float32), getattr(torch, dtype)
    steps = input.to(wide) * spread(1 / scale.to(wide), input.shape, block)
    if kind.is_floating_point:
        return steps.clamp(torch.finfo(kind).min, torch.finfo(kind).max).to(kind)
    steps = steps.round() + (0 if zero_point is None else spread(zero_point, input.shape, block))
    return steps.clamp(torch.iinfo(kind).min, torch.iinfo(kind).max).to(kind)


def dequantize_by_a_folded_offset(input, scale, zero_point, *, block):
    import torch

    from subjects.planted.quantization import spread

    wide = scale.to(torch.promote_types(scale.dtype, torch.float32))
    output = input.to(wide.dtype) * spread(wide, input.shape, block)
    if zero_point is not None:
        output = output - spread(zero_point * wide, input.shape, block)
    return output.to(scale.dtype)


KERNELS = {
    "attention": tiled_attention,
    "rms_norm": rms_norm_by_the_norm,
    "rotary_embedding": rotary_by_complex_numbers,
    "cross_entropy": cross_entropy_by_logsumexp,
    "quantize_linear": quantize_by_the_reciprocal,
    "dequantize_linear": dequantize_by_a_folded_offset,
}


def main(seed, *names):
    cases, alarms = 0, 0
    for name in names or KERNELS:
        dtypes = ["float32", "float64", "float16", "bfloat16"]
        report = opconform.check(name, KERNELS[name], dtypes=dtypes, seed=int(seed), shrink=False)
        cases, alarms = cases + report.cases, alarms + (not report)
        print(
            f"{name}: {report.cases} cases",
            *(x.message for x in report.failures),
            sep="\n",
            flush=True,
        )
    print(f"{cases:,} cases, and {alarms} of the kernels were rejected")
    return alarms


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
