"""Checks a random choice of torch's differentiable OpInfo operators, each against itself."""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing

import torch
from torch.testing._internal.common_methods_invocations import op_db

import opconform
from opconform._process import Raised, Worker, WorkerCrash

LEAST_PASSED = 0.95
OPERATORS = {
    op.full_name: op
    for op in op_db
    if op.supports_autograd and torch.float32 in op.supported_dtypes("cpu")
}


def example(op):
    """The first of its samples whose first tensor has several elements."""
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
    for sample in samples:
        first = sample.input[0] if isinstance(sample.input, list | tuple) else sample.input
        if torch.is_tensor(first) and first.numel() > 1:
            break
    else:
        sample = samples[0]
    return sample.input, *sample.args, dict(sample.kwargs)


def outcome(name, seed, effort, device):
    def function(*args, **keywords):
        return OPERATORS[name](*args, **keywords)

    torch.manual_seed(seed)
    keywords = {"examples": [example(OPERATORS[name])], "seed": seed, "effort": effort}
    try:
        report = opconform.check(function, function, device=device, shrink=False, **keywords)
    except opconform.UsageError as error:
        return "refused", str(error)
    if report.failures:
        return "failed", report.failures[0].message
    return ("passed", "") if report.ok else ("inconclusive", repr(report))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: a random choice")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--device", default="cpu", help="of the kernels")
    parser.add_argument("--shard", default="1/1", metavar="I/N")
    options = parser.parse_args()
    names = options.names or random.Random(options.seed).sample(sorted(OPERATORS), options.count)
    number, shards = map(int, options.shard.split("/"))
    names, counts = names[number - 1 :: shards], Counter()
    settings = options.seed, options.effort, options.device
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # For the saved failures.
        with closing(Worker(outcome)) as worker:
            for name in names:
                start = time.monotonic()
                try:
                    status, text = worker.call(name, *settings, patience=6)
                except (WorkerCrash, Raised) as error:
                    status, text = "broke", f"{error}\n{getattr(error, 'frames', '')}"
                counts[status] += 1
                print(f"{name:48} {status:12} {time.monotonic() - start:3.0f} s", flush=True)
                print(*text.splitlines()[:8], sep="\n", end="\n" * bool(text), flush=True)
    print(dict(counts))
    return 0 if counts["passed"] >= LEAST_PASSED * len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
