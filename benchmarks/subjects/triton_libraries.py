"""Triton kernels of liger-kernel and fla-core, each with a plain reference and one example."""

import functools
import math
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import randn

# By name: a function that gives the reference, the kernel, the example and further keywords.
KERNELS = {}


def liger(module, name):
    """On copies, since these work in place: on their inputs, and on the gradients that come in."""
    apply = getattr(import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply

    def call(*inputs):
        returned = apply(*(x.clone() if torch.is_tensor(x) else x for x in inputs))
        returned = returned if isinstance(returned, tuple) else [returned]
        return [x * 1 for x in returned if x is not None]

    return call


def fla(module, name):
    return getattr(import_module(f"fla.{module}"), name)


def kernel(describe):
    KERNELS[describe.__name__] = describe


def learnt(*shape):
    return torch.randn(shape, requires_grad=True)


@kernel
def liger_rope():
    def reference(q, k, cos, sin):
        def rotated(x):
            first, second = x.chunk(2, -1)
            return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

        return rotated(q), rotated(k)

    angles = (torch.arange(5)[:, None] * 0.5 ** torch.arange(8)).repeat(1, 2)[None]
    example = learnt(2, 4, 5, 16), learnt(2, 3, 5, 16), angles.cos(), angles.sin()
    return reference, liger("rope", "Rope"), example


def _rms_norm(x, w, eps):
    return F.rms_norm(x, w.shape, w, eps)


def _layer_norm(x, w, b, eps):
    return F.layer_norm(x, w.shape, w, b, eps)


@kernel
def liger_rms_norm():
    return _rms_norm, liger("rms_norm", "RMSNorm"), (randn(4, 16), randn(16), 1e-6)


@kernel
def liger_add_rms_norm():
    def reference(x, residual, w, eps):
        return _rms_norm(x + residual, w, eps), x + residual

    example = randn(4, 16), randn(4, 16), randn(16), 1e-6
    return reference, liger("fused_add_rms_norm", "FusedAddRMSNorm"), example


@kernel
def liger_layer_norm():
    example = randn(4, 16), randn(16), randn(16), 1e-5
    return _layer_norm, liger("layer_norm", "LayerNorm"), example


@kernel
def liger_group_norm():
    norm = liger("group_norm", "GroupNorm")
    return (
        lambda x, w, b: F.group_norm(x, 2, w, b),
        lambda x, w, b: norm(x, w, b, len(w), 2, 1e-5),
        (randn(3, 4, 16), randn(4), randn(4)),
    )


@kernel
def liger_poly_norm():
    def reference(x, w, b):
        return sum(w[i] * F.rms_norm(x ** (3 - i), x.shape[-1:], eps=1e-6) for i in range(3)) + b

    example = randn(4, 16), randn(3), randn(())
    return reference, liger("poly_norm", "PolyNorm"), example, {"fixed": {"w": 0}}


@kernel
def liger_dyt():
    example = randn(4, 16), torch.tensor([0.5]), randn(16), randn(16)
    return lambda x, a, w, b: (a * x).tanh() * w + b, liger("dyt", "DyT"), example


@kernel
def liger_swiglu():
    return lambda a, b: F.silu(a) * b, liger("swiglu", "SiLUMul"), (randn(4, 16), randn(4, 16))


@kernel
def liger_geglu():
    example = randn(4, 16), randn(4, 16)
    return lambda a, b: F.gelu(a, approximate="tanh") * b, liger("geglu", "GELUMul"), example


@kernel
def liger_relu_squared():
    return lambda x: x.relu().square(), liger("relu_squared", "ReLUSquared"), (randn(4, 16),)


@kernel
def liger_softmax():
    return lambda x: x.softmax(-1), liger("softmax", "Softmax"), (randn(4, 16),)


@kernel
def liger_sparsemax():
    def reference(x):
        sums = x.sort(descending=True).values.cumsum(-1)
        threshold = ((sums - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)
        return (x - threshold).relu()

    sparsemax = liger("sparsemax", "Sparsemax")
    return reference, lambda x: sparsemax(x, -1), (randn(4, 16),)


@kernel
def liger_cross_entropy():
    loss, example = liger("cross_entropy", "CrossEntropy"), (randn(4, 12), torch.randint(12, (4,)))
    return lambda x, y: F.cross_entropy(x, y), lambda x, y: loss(x, y, None), example


@kernel
def liger_linear_cross_entropy():
    loss = liger("fused_linear_cross_entropy", "FusedLinearCrossEntropy")
    example = randn(5, 8), randn(12, 8), torch.randint(12, (5,))
    return lambda x, weight, y: F.cross_entropy(x @ weight.T, y), loss, example


def _log_probabilities(**options):
    return randn(4, 12).log_softmax(-1).requires_grad_(**options)


@kernel
def liger_kl_div():
    loss = liger("kl_div", "KLDivLoss")
    return (
        lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean"),
        lambda log_q, p: loss(log_q, p, "batchmean"),
        (_log_probabilities(), randn(4, 12).softmax(-1)),
    )


@kernel
def liger_jsd():
    def reference(log_q, log_p):
        log_mean = ((log_q.exp() + log_p.exp()) / 2).log()
        terms = log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)
        return terms.sum() / 2 / len(log_q)

    example = _log_probabilities(), _log_probabilities(requires_grad=False)
    return reference, liger("jsd", "JSD"), example


@kernel
def liger_tvd():
    example = randn(4, 12).softmax(-1).requires_grad_(), randn(4, 12).softmax(-1)
    return lambda p, q: (p - q).abs().sum() / 2 / len(p), liger("tvd", "TVDLoss"), example


@kernel
def fla_l2norm():
    norm = fla("modules.norm.l2norm", "l2norm")
    return lambda x: x * (x.square().sum(-1, True) + 1e-6).rsqrt(), norm, (randn(4, 16),)


@kernel
def fla_layer_norm():
    norm, example = (
        fla("modules.norm.layernorm", "layer_norm"),
        (randn(4, 16), randn(16), randn(16)),
    )
    return lambda x, w, b: _layer_norm(x, w, b, 1e-5), lambda x, w, b: norm(x, w, b), example


@kernel
def fla_swiglu():
    gate, example = fla("modules.activations", "swiglu"), (randn(4, 16), randn(4, 16))
    return lambda a, b: F.silu(a) * b, lambda a, b: gate(a, b), example


@kernel
def fla_token_shift():
    shift = fla("modules.token_shift.ops", "token_shift")
    return lambda x: F.pad(x, (0, 0, 1, -1)) - x, lambda x: shift(x), (randn(2, 9, 16),)


@kernel
def fla_causal_conv():
    def reference(x, weight):
        padded = F.pad(x.mT, (weight.shape[1] - 1, 0))
        return F.silu(F.conv1d(padded, weight[:, None], groups=len(weight))).mT

    conv = fla("modules.causal_conv1d.ops", "causal_conv1d")
    example = randn(2, 9, 16), randn(16, 4)
    return reference, lambda x, weight: conv(x, weight, activation="silu")[0], example


@kernel
def fla_global_cumsum():
    cumsum, example = fla("ops.utils.cumsum", "chunk_global_cumsum"), (randn(2, 9, 3),)
    return lambda x: x.cumsum(1), lambda x: cumsum(x), example, {"gradients": False}


@kernel
def fla_logsumexp():
    total = fla("ops.utils.logsumexp", "logsumexp_fwd")
    return lambda x: x.logsumexp(-1), lambda x: total(x), (randn(4, 16),), {"gradients": False}


def _hgrn(module, name):
    def reference(x, g):
        states = [torch.zeros_like(x[:, 0])]
        for t in range(x.shape[1]):
            states.append(states[-1] * g[:, t].exp() + x[:, t])
        return torch.stack(states[1:], 1)

    scan, example = fla(module, name), (randn(2, 9, 16), F.logsigmoid(randn(2, 9, 16)))
    return reference, lambda x, g: scan(x, g)[0], example


def _recurrence(q, k, v, g=None, beta=None):
    """Linear attention, with a gate's logarithm `g`, and the delta rule if there is a `beta`."""
    batch, steps, heads, width = q.shape
    assert k.shape == q.shape and v.shape[:3] == q.shape[:3]
    state, outputs = q.new_zeros(batch, heads, width, v.shape[-1]), []
    for t in range(steps):
        if g is not None:
            state = state * g[:, t].exp().reshape(batch, heads, -1, 1)
        new = v[:, t]
        if beta is not None:
            new = (new - (k[:, t, ..., None] * state).sum(-2)) * beta[:, t, :, None]
        state = state + k[:, t, ..., None] * new[..., None, :]
        outputs.append((q[:, t, ..., None] * state).sum(-2) / math.sqrt(width))
    return torch.stack(outputs, 1)


def _linear(module, name, *gate, **options):
    attend, example = fla(module, name), tuple(randn(3, 2, 9, 2, 16))
    if not gate:
        return (
            lambda q, k, v: _recurrence(q, k, v),
            lambda q, k, v: attend(q, k, v, **options)[0],
            example,
        )
    return (
        lambda q, k, v, g: _recurrence(q, k, v, g),
        lambda q, k, v, g: attend(q, k, v, g)[0],
        (*example, F.logsigmoid(randn(gate))),
    )


def _delta(module, name):
    """Its keys have length 1 and its steps lie between 0 and 1, or the state would explode."""

    def reference(q, k, v, step):
        return _recurrence(q, F.normalize(k, dim=-1), v, beta=step.sigmoid())

    def fused(q, k, v, step):
        return attend(q, F.normalize(k, dim=-1), v, step.sigmoid())[0]

    attend = fla(module, name)
    return reference, fused, (*randn(3, 2, 9, 2, 16), randn(2, 9, 2))


for describe, module, name, *rest in [
    (_hgrn, "hgrn.fused_recurrent", "fused_recurrent_hgrn"),
    (_hgrn, "hgrn.chunk", "chunk_hgrn"),
    (_linear, "linear_attn.fused_recurrent", "fused_recurrent_linear_attn"),
    (functools.partial(_linear, normalize=False), "linear_attn.chunk", "chunk_linear_attn"),
    (_linear, "simple_gla.chunk", "chunk_simple_gla", 2, 9, 2),
    (_linear, "gla.fused_recurrent", "fused_recurrent_gla", 2, 9, 2, 16),
    (_linear, "gla.chunk", "chunk_gla", 2, 9, 2, 16),
    (_delta, "delta_rule.fused_recurrent", "fused_recurrent_delta_rule"),
]:
    KERNELS[f"fla_{name}"] = functools.partial(describe, f"ops.{module}", name, *rest)
