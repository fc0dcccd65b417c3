"""Checks Triton kernels of the installed liger-kernel package, in Triton's interpreter."""

import argparse
import inspect
import os
import tempfile
import time
from importlib import import_module

import numpy as np
import torch
import torch.nn.functional as F
from torch import randn

import opconform

os.environ["TRITON_INTERPRET"] = "1"


def fill_the_interpreters_gaps():
    """It has no libdevice, and passes a float argument as Python's and not as a float32 scalar."""
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    def argument(value, convert=interpreter._implicit_cvt):
        if not isinstance(value, float):
            return convert(value)
        return tl.tensor(interpreter.TensorHandle(np.float32([value]), tl.float32), tl.float32)

    libdevice.rsqrt = lambda x: tl.math.rsqrt(x)
    libdevice.tanh = lambda x: 2 / (1 + tl.math.exp(-2 * x)) - 1
    interpreter._implicit_cvt = argument


def function(module, name):
    """From liger's ops, since the other modules of older releases need transformers."""
    return getattr(import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply


def cross_entropy(logits, target):
    apply = function("cross_entropy", "CrossEntropy")
    no_weight = [None] * ("weight" in inspect.signature(apply.__self__.forward).parameters)
    return apply(logits, target, *no_weight)[0]


def on_copies(kernel):
    """These kernels work in place, on their inputs and on the gradients that come in."""

    def call(*inputs):
        returned = kernel(*(x.clone() if torch.is_tensor(x) else x for x in inputs))
        return [x * 1 for x in (returned if isinstance(returned, tuple) else [returned])]

    return call


def rotary(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotated(q), rotated(k)


def rotary_example():
    """One table serves the whole batch."""
    angles = (torch.arange(5)[:, None] * 0.5 ** torch.arange(8)).repeat(1, 2)[None]
    q, k = randn(2, 4, 5, 16, requires_grad=True), randn(2, 3, 5, 16, requires_grad=True)
    return q, k, angles.cos(), angles.sin()


def jensen_shannon(log_q, log_p):
    log_mean = ((log_q.exp() + log_p.exp()) / 2).log()
    terms = log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)
    return terms.sum() / 2 / len(log_q)


def kernels():
    """By name: a reference, the kernel and an example."""
    fill_the_interpreters_gaps()

    def log_probabilities(**options):
        return randn(4, 12).log_softmax(-1).requires_grad_(**options)

    def group_norm(x, weight, bias):
        return function("group_norm", "GroupNorm")(x, weight, bias, len(weight), 2, 1e-5)

    return {
        "rope": (rotary, function("rope", "Rope"), rotary_example()),
        "rms_norm": (
            lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
            function("rms_norm", "RMSNorm"),
            (randn(4, 16), randn(16), 1e-6),
        ),
        "layer_norm": (
            lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b, eps),
            function("layer_norm", "LayerNorm"),
            (randn(4, 16), randn(16), randn(16), 1e-5),
        ),
        "group_norm": (
            lambda x, w, b: F.group_norm(x, 2, w, b),
            group_norm,
            (randn(3, 4, 16), randn(4), randn(4)),
        ),
        "swiglu": (
            lambda a, b: F.silu(a) * b,
            function("swiglu", "SiLUMul"),
            (randn(4, 16), randn(4, 16)),
        ),
        "geglu": (
            lambda a, b: F.gelu(a, approximate="tanh") * b,
            function("geglu", "GELUMul"),
            (randn(4, 16), randn(4, 16)),
        ),
        "cross_entropy": (
            lambda logits, target: F.cross_entropy(logits, target),
            cross_entropy,
            (randn(4, 12), torch.tensor([1, 0, 7, 3])),
        ),
        "kl_div": (
            lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean"),
            lambda log_q, p: function("kl_div", "KLDivLoss")(log_q, p, "batchmean"),
            (log_probabilities(), randn(4, 12).softmax(-1)),
        ),
        "jsd": (
            jensen_shannon,
            function("jsd", "JSD"),
            (log_probabilities(), log_probabilities(requires_grad=False)),
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--effort", type=float, default=0.05, help="the interpreter is slow")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    keywords = {"seed": options.seed, "effort": options.effort, "shrink": False}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # For the saved failures.
        for name, (reference, kernel, example) in kernels().items():
            if name in (options.names or [name]):
                start = time.monotonic()
                report = opconform.check(
                    reference, on_copies(kernel), examples=[example], **keywords
                )
                status = "passed" if report.ok else "FAILED"
                print(
                    f"== {name}: {status}, {time.monotonic() - start:.0f} s\n{report}", flush=True
                )


if __name__ == "__main__":
    main()
