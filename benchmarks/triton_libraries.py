"""Checks Triton kernels of liger-kernel and fla-core, in Triton's interpreter or on a GPU."""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import opconform
from cost import cpu_seconds
from subjects.triton_libraries import KERNELS


def outcome(job):
    name, options = job
    warnings.simplefilter("ignore")
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)
    reference, kernel, example, *more = KERNELS[name]()
    keywords = {"seed": options.seed, "effort": options.effort, "shrink": False, **dict(*more)}
    keywords |= {"device": options.device, "time_limit": options.time_limit}
    start, clock = cpu_seconds(), time.monotonic()
    report = opconform.check(reference, kernel, examples=[example], **keywords)
    status = "passed" if report.ok else "failed" if report.failures else "inconclusive"
    found = [f"{x.check}: {x.message}" for x in report.results if x.status == status != "passed"]
    times = f"{time.monotonic() - clock:4.0f} s, {cpu_seconds() - start:4.0f} s of CPU"
    lines = [f"{name:36} {status:12} {report.cases:4} cases {times}", *found[:1]]
    print(*lines, *[report] * options.verbose, sep="\n", flush=True)
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KERNELS), help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--device", default="cpu", help="the CPU means the interpreter")
    parser.add_argument("--time-limit", type=float, help="seconds for each kernel")
    parser.add_argument("--verbose", action="store_true", help="print each report")
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    os.environ["TRITON_INTERPRET"] = "1" if options.device == "cpu" else "0"
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n, context) as pool:
        os.chdir(folder)  # For the saved failures.
        counts = Counter(pool.map(outcome, [(name, options) for name in options.names]))
    print(dict(counts))


if __name__ == "__main__":
    main()
