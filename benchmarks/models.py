"""check_model on real models, as they are and with one node changed, beside Polygraphy."""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter

import numpy as np
import onnx
import psutil
import torch

import opconform
from subjects.real_models import MODELS, changed, possible_changes

CHANGES_EACH, LEAST_NAMED = 6, 0.9
POLYGRAPHY = [sys.executable, "-c", "import sys, polygraphy.tools as t; sys.exit(t.main())", "run"]
EVERY_TENSOR = ["--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", "inputs.json"]


def timed_check(graph, inputs, reference):
    """The report, its seconds, and the most gigabytes that it added to this process's."""

    def in_use():
        total = 0
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            try:
                total += process.memory_full_info().pss
            except psutil.NoSuchProcess:
                continue
        return total

    def watch():
        while not done.wait(0.5):
            sizes.append(in_use())

    sizes, done, start = [in_use()], threading.Event(), time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    report = opconform.check_model(graph, inputs, reference=reference)
    done.set()
    return report, time.perf_counter() - start, (max(sizes) - sizes[0]) / 1e9


def polygraphy_names(right, wrong, inputs):
    """The node whose output is the first to differ, at its default tolerance, and the seconds."""
    from polygraphy.json import save_json

    save_json([{name: x.numpy() for name, x in inputs.items()}], "inputs.json")
    onnx.save(right, "right.onnx")
    onnx.save(wrong, "wrong.onnx")
    start = time.perf_counter()
    saving = [*POLYGRAPHY, "right.onnx", *EVERY_TENSOR, "--save-outputs", "right.json"]
    subprocess.run(saving, capture_output=True, check=True)
    comparing = [*POLYGRAPHY, "wrong.onnx", *EVERY_TENSOR, "--load-outputs", "right.json"]
    said = subprocess.run([*comparing, "--fail-fast"], capture_output=True, text=True).stdout
    first = re.findall(r"FAILED \| Output: '(.*?)'", said)[:1]
    node = next((x.name for x in wrong.graph.node if {*first} & {*x.output}), None)
    return node, time.perf_counter() - start


def chosen_changes(graph, rng):
    """The kinds take turns, on random nodes."""
    possible = possible_changes(graph).items()
    rounds = itertools.zip_longest(
        *([(str(node), kind) for node in rng.permutation(nodes)] for kind, nodes in possible)
    )
    return list(filter(None, itertools.chain(*rounds)))[:CHANGES_EACH]


def measure(name, options, counts):
    torch.manual_seed(options.seed)
    module, graph, inputs = MODELS[name]()
    references = {"module": module, "onnx": graph}
    for label, reference in {"own graph": None, **references}.items():
        report, seconds, size = timed_check(graph, inputs, reference)
        share = report.results[0].worst_share
        print(f"{name} against {label}: ok={report.ok} {share=:.2f} {seconds:.1f} s {size:.2f} GB")
        counts.update(alarms=not report.ok)
        if not report.ok:
            print(report)
    for node, kind in chosen_changes(graph, np.random.default_rng(options.seed)):
        wrong, line = changed(graph, node, kind), f"  {kind} in {node}:"
        counts.update(changes=1)
        for label, reference in references.items():
            report, seconds, size = timed_check(wrong, inputs, reference)
            found = [failure.node for failure in report.failures]
            counts.update({f"rejected by {label}": bool(found), f"named by {label}": node in found})
            line += f" {label} {'named' if node in found else found} {seconds:.1f} s {size:.2f} GB;"
        if options.polygraphy:
            found, seconds = polygraphy_names(graph, wrong, inputs)
            counts.update({"named by polygraphy": found == node})
            line += f" polygraphy {'named' if found == node else found} {seconds:.1f} s"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="models; default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--polygraphy", action="store_true", help="run it on the same faults")
    options, counts = parser.parse_args(), Counter()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in options.names:
            measure(name, options, counts)
    print(*(f"{key}: {count}" for key, count in counts.items()), sep="\n")
    return int(
        counts["alarms"] > 0
        or any(counts[f"rejected by {x}"] < counts["changes"] for x in ("module", "onnx"))
        or any(
            counts[f"named by {x}"] < LEAST_NAMED * counts["changes"] for x in ("module", "onnx")
        )
    )


if __name__ == "__main__":
    sys.exit(main())
