"""The time and memory that `check` takes for a 2048x2048 example, beside a run of its reference."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F

import opconform
from speed import timed, tree_bytes

SIDE = 2048
FACTORS = {
    "right": lambda x: 1,
    "wrong": lambda x: 1.01,
    "wrong_only_when_large": lambda x: 1.01 if x.numel() == SIDE**2 else 1,
}


def reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return weight * x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def run_check(name: str) -> None:
    """Says when it starts, and then how long it took."""

    def kernel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return F.rms_norm(x, weight.shape, weight, 1e-5) * FACTORS[name](x)

    def reference_run() -> None:
        reference(*(x.double().requires_grad_() for x in example)).sum().backward()

    example = torch.randn(SIDE, SIDE), torch.randn(SIDE)
    one_run = statistics.median(timed(reference_run) for _ in range(5))
    print("starting", flush=True)
    start = time.perf_counter()
    # With so little effort, nearly all the time goes to the example itself.
    report = opconform.check(reference, kernel, examples=[example], effort=0.01)
    seconds = time.perf_counter() - start
    assert report.ok == (name == "right"), report
    print(f"{seconds:5.1f} s, {seconds / one_run:4.0f} runs of the reference and its gradient")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", nargs="?", choices=FACTORS, help="default: each, with its memory")
    if name := parser.parse_args().kernel:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)  # For the saved failures.
            return run_check(name)
    for name in FACTORS:
        with subprocess.Popen([sys.executable, __file__, name], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            before = peak = tree_bytes(process.pid)
            while process.poll() is None:
                peak = max(peak, tree_bytes(process.pid))
                time.sleep(0.1)
            figures = process.stdout.read().decode().strip()
        print(f"{name:22} {(peak - before) / SIDE**2:5.0f} bytes an element, {figures}")


if __name__ == "__main__":
    main()
