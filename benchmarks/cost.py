"""The CPU time and memory of a default `check` on small examples, each in a process of its own."""

import argparse
import copy
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn, randn

import opconform
from speed import tree_bytes

MOST_SECONDS, MOST_BYTES = 60, 2e9


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return weight * x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def twice(function: Any, *example: Any) -> tuple[Any, ...]:
    return function, copy.deepcopy(function), *example


# A reference, a kernel, and the example's arguments.
CALLS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "manual": lambda: (
        rms_norm,
        lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
        *(randn(3, 8), randn(8), 1e-5),
    ),
    "attention": lambda: (attention, F.scaled_dot_product_attention, *randn(3, 2, 2, 8, 16)),
    "conv3d": lambda: twice(nn.Conv3d(3, 64, 3), randn(2, 3, 12, 12, 12)),
    "eig": lambda: twice(lambda x: torch.linalg.eigvals(x).abs().sum(-1), randn(4, 4)),
    "solve": lambda: twice(torch.linalg.solve, randn(4, 4) + 4 * torch.eye(4), randn(4, 2)),
    "outer": lambda: twice(lambda x: x[:, None, None] * x[:, None] * x, randn(5)),
    "upsample": lambda: twice(nn.Upsample(scale_factor=16, mode="bilinear"), randn(1, 2, 4, 4)),
    "lstm": lambda: twice(nn.LSTMCell(8, 16), randn(3, 8)),
    "encoder": lambda: twice(nn.TransformerEncoderLayer(16, 2, 32, dropout=0), randn(5, 2, 16)),
}


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def run_check(name: str) -> None:
    torch.manual_seed(0)
    reference, kernel, *example = CALLS[name]()
    start = cpu_seconds()
    report = opconform.check(reference, kernel, examples=[tuple(example)])
    statuses = "/".join(dict.fromkeys(result.status for result in report.results))
    print(cpu_seconds() - start, report.cases, statuses)
    if not report:
        print(report, file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CALLS), help=", ".join(CALLS))
    parser.add_argument("--here", action="store_true", help="run one, in this process")
    options, is_within = parser.parse_args(), True
    if options.here:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)  # For the saved failures.
            run_check(options.names[0])
        return 0
    for name in options.names:
        command, peak = [sys.executable, __file__, "--here", name], 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None:
                peak = max(peak, tree_bytes(process.pid))
                time.sleep(0.2)
            seconds, cases, statuses = process.communicate()[0].split()
        print(
            f"{name:10} {float(seconds):5.1f} s {peak / 1e9:5.2f} GB {cases:>5} cases  {statuses}"
        )
        is_within &= float(seconds) <= MOST_SECONDS and peak <= MOST_BYTES
    return int(not is_within)


if __name__ == "__main__":
    sys.exit(main())
