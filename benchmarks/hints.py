"""Prints the hints for each planted fault, to be read beside the fault's code and labelled."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from subjects.planted import all_faults


def describe(job):
    name, seed = job
    fault, start = next(x for x in all_faults() if x.name == name), time.perf_counter()
    failures = fault.run(seed, shrink=True).failures
    hints = failures[0].hints if failures else ["(not caught)"]
    hints = [*hints, *(x for f in failures for x in f.verdict.notes if "no hints" in x)]
    return "\n    ".join([f"{name} ({time.perf_counter() - start:.0f} s)", *hints])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators or faults; default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    faults = [f for f in all_faults() if not options.names or {f.op, f.name} & set(options.names)]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n) as pool:
        os.chdir(folder)
        for lines in pool.map(describe, [(fault.name, options.seed) for fault in faults]):
            print(lines, flush=True)


if __name__ == "__main__":
    main()
