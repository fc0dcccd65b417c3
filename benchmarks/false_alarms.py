"""Runs fresh cases on kernels that are right, in every dtype, and prints any that is rejected."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from opconform._run.failures import save_files
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._run.subject import Subject
from opconform._spec.outcome import FAILING

BACKENDS = ["torch", "onnxruntime", "torch_builtin", "onnxruntime_builtin"]

_session = None


def start(settings):
    global _session
    _session = Session(load_registry(), settings)


def measure(job):
    """The gradients check judges the outputs too, so it stands for both."""
    op_name, dtype, backends = job
    registry, records = _session.registry, []
    for backend in map(registry.backend, backends):
        subject = Subject(registry, registry.operator(op_name), backend, dtype)
        check = "gradients" if subject.has_gradients else "values"
        result = _session.result(subject.op, backend, dtype, check)
        if result.failure:
            save_files(result.failure.files, _session.settings.failure_folder)
        records.append(result.record())
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--dtypes", nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=820, help="for each operator and dtype")
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    registry = load_registry()
    jobs = [
        (op.name, dtype, options.backends)
        for op in map(registry.operator, options.operators or registry.operators)
        for dtype in op.dtypes
        if dtype in (options.dtypes or op.dtypes)
    ]
    counts, distinct, alarms = Counter(), 0, 0
    settings = Settings(options.seed, options.cases, shrink=False)
    with ProcessPoolExecutor(options.n, initializer=start, initargs=[settings]) as pool:
        for records in pool.map(measure, jobs):
            distinct += max(record["cases"] for record in records)
            for record in records:
                counts.update(record["counts"])
                if record["status"] in (*FAILING, "unavailable"):
                    alarms += 1
                    print(
                        "{op} {backend} {dtype} {status}: {message}\n".format(**record), flush=True
                    )
    print(f"{distinct:,} cases; comparisons by status: {dict(counts)}; {alarms} alarms")
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())
