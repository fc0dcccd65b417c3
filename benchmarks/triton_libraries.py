"""Checks Triton kernels of liger-kernel and fla-core, in Triton's interpreter."""

import argparse
import multiprocessing
import os
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import opconform
from cost import cpu_seconds
from subjects.triton_libraries import KERNELS

os.environ["TRITON_INTERPRET"] = "1"


def outcome(job):
    name, seed, effort = job
    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    reference, kernel, example, *more = KERNELS[name]()
    keywords = {"seed": seed, "effort": effort, "shrink": False, **dict(*more)}
    start = cpu_seconds()
    report = opconform.check(reference, kernel, examples=[example], **keywords)
    status = "passed" if report.ok else "failed" if report.failures else "inconclusive"
    found = [f"{x.check}: {x.message}" for x in report.results if x.status == status != "passed"]
    return status, report.cases, cpu_seconds() - start, found[:1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KERNELS), help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("-n", type=int, default=2, help="processes")
    options, counts = parser.parse_args(), Counter()
    jobs = [(name, options.seed, options.effort) for name in options.names]
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n, context) as pool:
        os.chdir(folder)  # For the saved failures.
        for name, (status, cases, seconds, found) in zip(options.names, pool.map(outcome, jobs)):
            counts[status] += 1
            line = f"{name:36} {status:12} {cases:4} cases {seconds:4.0f} s of CPU"
            print(line, *found, sep="\n", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
