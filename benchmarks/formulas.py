"""Judges torch's own kernels against plain formulas: as they are, and with a small error added."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import opconform
from opconform._backends.torch.eager import Call
from opconform._backends.torch.placement import Placement
from opconform._cases.corpus import MOST_CASES_IN_MEMORY, Corpus
from opconform._infer import Options, describe
from opconform._process import Start
from opconform._spec import as_list, precision
from subjects.formulas import PAIRS

DTYPES = ["float32", "float16", "bfloat16"]
ERRORS = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.03}
MOST_UNDECIDED, LEAST_REJECTED = 0.05, 0.95


def judge_right_kernel(job):
    """As the gradients check does, which judges the outputs too, but with no worker."""
    name, dtype, seed, count, device = job
    pair, counts, alarms, start = PAIRS[name], Counter(), [], time.process_time()
    options = Options(Start.IN_PROCESS)
    described = describe(pair.formula, pair.kernel, [pair.example(dtype)], options)
    op, corpus = described.op, Corpus(described.op, dtype, seed, count)
    for case in corpus.generated():
        if case.name.startswith("generated"):
            case = corpus.with_cotangent(case, op.later_outputs(dtype, undeclared=True))
            try:
                results = Call(described.kernel, op, case, Placement(device)).results()
            except (RuntimeError, ValueError, IndexError):
                if op.guesses.is_example(case):
                    raise
                counts.update(declined=1)
                continue
            got = dict(zip(op.result_dtypes(case), results))
            verdict = corpus.judge.verdict(case, got, precision(pair.arithmetics[dtype], dtype))
            counts.update(cases=1, elements=verdict.elements, undecided=verdict.undecided)
            counts.update(undiscriminating=not verdict.discriminating)
            if verdict.problem and pair.has_known_fault(case, got):
                counts.update(known=1)
            elif verdict.problem:
                where = f"{name} {dtype} seed {seed} {case.name} {case.corners}"
                alarms.append(f"{where}: {verdict.problem}")
    counts.update(alarms=len(alarms), seconds=time.process_time() - start)
    return name, counts, alarms


def measure_right_kernels(options, pool):
    each = -(-options.cases // (len(options.names) * len(options.dtypes)))
    jobs = [
        (
            name,
            dtype,
            options.seed * 10**6 + done,
            min(MOST_CASES_IN_MEMORY, each - done),
            options.device,
        )
        for done in range(0, each, MOST_CASES_IN_MEMORY)
        for name in options.names
        for dtype in options.dtypes
    ]
    rows = {name: Counter() for name in (*options.names, "all")}
    for name, counts, alarms in pool.map(judge_right_kernel, jobs):
        rows[name].update(counts)
        rows["all"].update(counts)
        for alarm in alarms:
            print(alarm, flush=True)
    print(
        f"{'formula':22} {'cases':>7} alarms  undecided elements  undiscriminating cases  ms a case"
    )
    for name, row in rows.items():
        undecided, undiscriminating = (
            row["undecided"] / max(row["elements"], 1),
            row["undiscriminating"] / row["cases"],
        )
        milliseconds = 1000 * row["seconds"] / row["cases"]
        figures = f"{undecided:19.2%} {undiscriminating:16.2%} {milliseconds:10.1f}"
        print(f"{name:22} {row['cases']:7} {row['alarms']:6} {figures}")
    known = {name: row["known"] for name, row in rows.items() if row["known"]}
    print(f"more were rejected for known faults of torch: {known}")
    print(f"{row['declined']} more were declined by the kernel, such as another rank")
    return not row["alarms"] and undecided < MOST_UNDECIDED


class Scaled(torch.autograd.Function):
    """Multiplies a tensor by one factor, and its gradient by another."""

    @staticmethod
    def forward(ctx, x, factor, gradient_factor):
        ctx.factor = gradient_factor
        return (x.double() * factor).to(x.dtype)

    @staticmethod
    def backward(ctx, cotangent):
        return (cotangent.double() * ctx.factor).to(cotangent.dtype), None, None


def spoilt(kernel, kind, position, factor):
    def wrong(*inputs):
        inputs = list(inputs)
        if kind == "gradient":
            inputs[position] = Scaled.apply(inputs[position], 1, factor)
        outputs = as_list(kernel(*inputs))
        if kind == "output":
            outputs[position] = Scaled.apply(outputs[position], factor, 1)
        return outputs

    return wrong


def is_rejected(job):
    """By the gradients check alone. A default call has it, and so rejects at least as much."""
    name, dtype, kind, position, seed, device = job
    pair = PAIRS[name]
    report = opconform.check(
        pair.formula,
        spoilt(pair.kernel, kind, position, 1 + ERRORS[dtype]),
        examples=[pair.example(dtype)],
        arithmetic=pair.arithmetics[dtype],
        checks=["gradients"],
        seed=seed,
        device=device,
        shrink=False,
    )
    return any(failure.verdict.wrong_tensor for failure in report.failures)


def measure_wrong_kernels(options, pool):
    jobs = []
    for name in options.names:
        example = PAIRS[name].example("float32")
        outputs = as_list(PAIRS[name].kernel(*example))
        faults = [("output", i) for i, x in enumerate(outputs) if x.is_floating_point()]
        faults += [("gradient", i) for i in range(len(example))]
        jobs += [
            (name, dtype, *fault, options.seed, options.device)
            for dtype in options.dtypes
            for fault in faults
        ]
    missed = [job for job, rejected in zip(jobs, pool.map(is_rejected, jobs)) if not rejected]
    for job in missed:
        print("missed:", *job[:4])
    print(f"{len(jobs) - len(missed)} of {len(jobs)} wrong kernels were rejected")
    return 1 - len(missed) / len(jobs) >= LEAST_REJECTED


def main():
    measures = {"right": measure_right_kernels, "wrong": measure_wrong_kernels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", choices=measures)
    parser.add_argument("names", nargs="*", default=list(PAIRS), help="formulas; default: all")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=200_000, help="of right kernels, in all")
    parser.add_argument("--device", default="cpu", help="of the kernels")
    parser.add_argument("-n", type=int, default=2, help="processes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.n) as pool:
        os.chdir(folder)  # For the saved failures.
        return 0 if measures[options.kernels](options, pool) else 1


if __name__ == "__main__":
    sys.exit(main())
