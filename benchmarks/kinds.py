"""Runs one default `check` on each of today's kinds of kernel, right and with each fault."""

import argparse
import functools
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch

import opconform
from subjects.kinds import KINDS
from subjects.serving import SERVING

LEAST_CAUGHT = 0.9
SUBJECTS = KINDS | SERVING


def delayed(kernel, seconds):
    """As on a busy machine. A module stays one, so that its parameters are found."""
    if isinstance(kernel, torch.nn.Module):
        kernel.register_forward_pre_hook(lambda *_: time.sleep(seconds))
        return kernel
    return functools.wraps(kernel)(lambda *x, **y: time.sleep(seconds) or kernel(*x, **y))


def check(name, fault, seed=0, delay=0, device="cpu", **keywords):
    kind = SUBJECTS[name]
    torch.manual_seed(seed)
    keywords |= {"examples": [kind.example()], "seed": seed, "shrink": False}
    kernel = delayed(kind.with_fault(fault), delay) if delay else kind.with_fault(fault)
    if device == "cpu":
        return opconform.check(kind.reference, kernel, **kind.keywords, **keywords)
    with torch.device(device):  # The kernels name no device for the tensors that they make.
        return opconform.check(kind.reference, kernel, device=device, **kind.keywords, **keywords)


def outcome(job):
    start = time.monotonic()
    try:
        report = check(*job)
        status = "passed" if report.ok else "failed" if report.failures else "inconclusive"
        text = report.failures[0].message if report.failures else repr(report)
        cases = report.cases
    except opconform.UsageError as error:
        status, text, cases = "refused", str(error), 0
    return status, text, cases, time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="kinds; default: the training kernels")
    parser.add_argument("--serving", action="store_true", help="the serving kernels instead")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--delay", type=float, default=0, help="seconds to add to each call")
    parser.add_argument("--device", default="cpu", help="of the kernels")
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    options.names = options.names or list(SERVING if options.serving else KINDS)
    jobs = [(n, fault) for n in options.names for fault in (None, *SUBJECTS[n].faults)]
    jobs = [(*job, options.seed, options.delay, options.device) for job in jobs]
    passed = caught = 0
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n) as pool:
        os.chdir(folder)  # For the saved failures.
        for (name, fault, *_), (status, text, cases, seconds) in zip(jobs, pool.map(outcome, jobs)):
            is_right = status == ("failed" if fault else "passed")
            passed, caught = passed + (is_right and not fault), caught + (is_right and bool(fault))
            figures = f"{status:12} {cases:4} cases {seconds:3.0f} s"
            print(f"{name:18} {fault or '(right)':26} {figures}", flush=True)
            if not is_right:
                print(text, flush=True)
    faults = len(jobs) - len(options.names)
    print(
        f"{passed} of {len(options.names)} right kernels passed; {caught} of {faults} faults caught"
    )
    return 0 if passed == len(options.names) and caught >= LEAST_CAUGHT * faults else 1


if __name__ == "__main__":
    sys.exit(main())
