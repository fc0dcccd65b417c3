"""Prints the share of the planted faults that opconform.check catches, and the cases it needs."""

import argparse
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from subjects.planted import all_faults

BAR = 0.98


def measure(job):
    """The check that caught it and the cases run until then, or None."""
    name, seed = job
    report = next(fault for fault in all_faults() if fault.name == name).run(seed)
    for failure in report.failures:
        failure.path.unlink(missing_ok=True)
    return (report.failures[0].check, report.cases) if report.failures else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators or faults; default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("-n", type=int, default=2, help="processes")
    parser.add_argument("--every", type=int, default=1, help="run only each Nth fault")
    options = parser.parse_args()
    faults = [f for f in all_faults() if not options.names or {f.op, f.name} & set(options.names)]
    faults = faults[:: options.every]
    if not faults:
        parser.error("no fault has such a name or operator")
    jobs = [(fault.name, seed) for seed in options.seeds for fault in faults]
    with ProcessPoolExecutor(options.n) as pool:
        outcomes = dict(zip(jobs, pool.map(measure, jobs, chunksize=4)))

    by_kind = defaultdict(list)
    for fault in faults:
        found = [outcomes[fault.name, seed] for seed in options.seeds]
        by_kind[fault.kind] += found
        cells = [
            "MISSED" if not f else str(f[1]) if f[0] == fault.check else f"{f[1]} (by {f[0]})"
            for f in found
        ]
        print(f"{fault.name:78} {fault.check:10} {'  '.join(cells)}")
    print(f"\n{'kind':22} {'caught':>10}  median cases  most cases")
    for kind, found in sorted(by_kind.items()):
        cases = [f[1] for f in found if f] or [0]
        caught = f"{sum(map(bool, found))}/{len(found)}"
        print(f"{kind:22} {caught:>10}  {statistics.median(cases):12.0f}  {max(cases):10}")
    shares = []
    for seed in options.seeds:
        caught = sum(bool(outcomes[fault.name, seed]) for fault in faults)
        shares.append(caught / len(faults))
        print(f"seed {seed}: {caught} of {len(faults)} caught ({shares[-1]:.1%})")
    return 0 if min(shares) >= BAR else 1


if __name__ == "__main__":
    sys.exit(main())
