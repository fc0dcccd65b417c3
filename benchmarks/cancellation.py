"""How far past the bound right kernels get on extreme data, and how far unstable ones do."""

import argparse

import torch
import torch.nn.functional as F
from torch import randn

import opconform
from opconform._backends.torch.eager import Call
from opconform._backends.torch.placement import Placement
from opconform._cases.corpus import Corpus
from opconform._infer import Options, describe
from opconform._process import Start
from opconform._spec import precision


def forward_variables(blank, emit):
    alpha = {(0, 0): blank.new_zeros(len(blank))}
    for t, u in ((t, u) for t in range(blank.shape[1]) for u in range(blank.shape[2]) if t or u):
        ways = [alpha[t - 1, u] + blank[:, t - 1, u]] if t else []
        ways += [alpha[t, u - 1] + emit[:, t, u - 1]] if u else []
        alpha[t, u] = torch.stack(ways).logsumexp(0)
    return torch.stack(list(alpha.values()), 1).view(blank.shape)


def transducer(logits):
    assert logits.ndim == 4
    blank, emit = logits.log_softmax(-1)[..., :2].unbind(-1)
    return -(forward_variables(blank, emit)[:, -1, -1] + blank[:, -1, -1])


class Transducer(torch.autograd.Function):
    """Its gradient comes from the forward and the backward variables."""

    @staticmethod
    def forward(ctx, logits):
        ctx.save_for_backward(logits)
        return transducer(logits)

    @staticmethod
    def backward(ctx, cotangent):
        (logits,) = ctx.saved_tensors
        blank, emit = logits.log_softmax(-1)[..., :2].unbind(-1)
        alpha, back = forward_variables(blank, emit), (1, 2)
        after = blank.roll(1, 1).flip(back), emit.roll(1, 2).flip(back)
        beta = forward_variables(*after).flip(back) + blank[:, -1:, -1:]
        start = alpha - beta[:, :1, :1]
        below = F.pad(beta[:, 1:], (0, 0, 0, 1), value=-torch.inf)
        below[:, -1, -1] = 0
        gradient = logits.softmax(-1) * (start + beta).exp()[..., None]
        gradient[..., 0] -= (start + blank + below).exp()
        gradient[..., 1] -= (start + emit + F.pad(beta[..., 1:], (0, 1), value=-torch.inf)).exp()
        return gradient * cotangent[:, None, None, None]


def quadratic_attention(q, k, v):
    assert q.shape == k.shape and q.ndim == 3 and v.shape[:2] == q.shape[:2]
    weights = ((F.elu(q) + 1) @ (F.elu(k) + 1).mT).tril()
    return weights / (weights.sum(-1, keepdim=True) + 1e-6) @ v


def linear_attention(q, k, v):
    q, k = F.elu(q) + 1, F.elu(k) + 1
    summed = (q[..., None] * (k[..., None] * v[..., None, :]).cumsum(-3)).sum(-2)
    return summed / ((q * k.cumsum(-2)).sum(-1, keepdim=True) + 1e-6)


def one_pass_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((x.square().mean(-1, keepdim=True) - mean**2).clamp(min=0) + 1e-5).rsqrt()


def one_pass_variance(x):
    return x.square().mean(-1) - x.mean(-1).square()


SMALL = opconform.signature(long=[])
PAIRS = {
    "transducer (right)": (transducer, Transducer.apply, lambda: [randn(2, 4, 3, 5)]),
    "linear attention (right)": (quadratic_attention, linear_attention, lambda: randn(3, 2, 6, 4)),
    "one-pass variance": (lambda x: x.var(-1, False), one_pass_variance, lambda: [randn(4, 16)]),
    "one-pass norm": (
        lambda x: F.layer_norm(x, x.shape[-1:]),
        one_pass_norm,
        lambda: [randn(4, 16)],
    ),
}


def worst_shares(name, seed, count):
    """The largest error over the plain bound, and over the one that allows for extreme data."""
    reference, kernel, example = PAIRS[name]
    torch.manual_seed(seed)
    described = describe(
        reference, kernel, [tuple(example())], Options(Start.IN_PROCESS, signature=SMALL)
    )
    op, worst = described.op, [0.0, 0.0]
    corpus = Corpus(op, "float32", seed, count)
    for case in map(corpus.with_cotangent, corpus.generated()):
        results = Call(described.kernel, op, case, Placement("cpu")).results()
        got = dict(zip(op.result_dtypes(case), results))
        plain = precision("float32", "float32")
        for number, exactness in enumerate([plain, op.guesses.precision_on(case, plain)]):
            verdict = corpus.judge.verdict(case, got, exactness)
            worst[number] = max(worst[number], verdict.worst_share)
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--cases", type=int, default=200)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name, seed in ((name, seed) for name in PAIRS for seed in options.seeds):
        plain, allowed = worst_shares(name, seed, options.cases)
        print(f"{name:26} seed {seed}: {plain:9.3g} plain, {allowed:9.3g} allowed", flush=True)


if __name__ == "__main__":
    main()
