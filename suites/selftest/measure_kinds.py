"""Runs one default `check` on each of today's kinds of kernel, right and with each fault."""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch

import opconform
from kinds import KINDS

LEAST_CAUGHT = 0.9


def check(name, fault, seed=0, **keywords):
    kind = KINDS[name]
    torch.manual_seed(seed)
    keywords |= {"examples": [kind.example()], "seed": seed, "shrink": False}
    return opconform.check(kind.reference, kind.with_fault(fault), **kind.keywords, **keywords)


def outcome(job):
    start = time.monotonic()
    try:
        report = check(*job)
        status = "passed" if report.ok else "failed" if report.failures else "inconclusive"
        text = report.failures[0].message if report.failures else repr(report)
    except opconform.UsageError as error:
        status, text = "refused", str(error)
    return status, text, time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KINDS), help="kinds; default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    jobs = [(n, fault, options.seed) for n in options.names for fault in (None, *KINDS[n].faults)]
    passed = caught = 0
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n) as pool:
        os.chdir(folder)  # For the saved failures.
        for (name, fault, _), (status, text, seconds) in zip(jobs, pool.map(outcome, jobs)):
            is_right = status == ("failed" if fault else "passed")
            passed, caught = passed + (is_right and not fault), caught + (is_right and bool(fault))
            print(f"{name:18} {fault or '(right)':26} {status:12} {seconds:3.0f} s", flush=True)
            if not is_right:
                print(text, flush=True)
    faults = len(jobs) - len(options.names)
    print(
        f"{passed} of {len(options.names)} right kernels passed; {caught} of {faults} faults caught"
    )
    return 0 if passed == len(options.names) and caught >= LEAST_CAUGHT * faults else 1


if __name__ == "__main__":
    sys.exit(main())
