"""check_model on real models, as deployed and with one node changed, beside Polygraphy."""

import argparse
import itertools
import logging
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
from subjects.real_models import FORMS, MODELS, changed, deployed, possible_changes

USUAL = ["minilm", "distilgpt2", "whisper_tiny", "resnet18"]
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


def chosen_changes(graph, rng, kinds):
    """The kinds take turns, on random nodes."""
    possible = [x for x in possible_changes(graph).items() if not kinds or x[0] in kinds]
    rng.shuffle(possible)
    rounds = itertools.zip_longest(
        *([(str(node), kind) for node in rng.permutation(nodes)] for kind, nodes in possible)
    )
    return list(filter(None, itertools.chain(*rounds)))


def measure(name, options, counts):
    """Each change is made in the float32 graph, which is then converted as the right one was."""
    torch.manual_seed(options.seed)
    module, graph, inputs = MODELS[name]()
    reference = module if options.module else graph
    for number, form in enumerate(options.forms):
        report, seconds, size = timed_check(deployed(graph, form, inputs), inputs, reference)
        print(f"{name} {form}: ok={report.ok} {seconds:.1f} s {size:.2f} GB\n{report}", flush=True)
        counts.update({"right": 1, "right and passed": report.ok})
        rng = np.random.default_rng([options.seed, number])
        for node, kind in chosen_changes(graph, rng, options.kinds)[: options.changes]:
            wrong = deployed(changed(graph, node, kind), form, inputs)
            report, seconds, size = timed_check(wrong, inputs, reference)
            found = [failure.node for failure in report.failures]
            is_named = any(stands_for(x, node, graph, wrong) for x in found)
            for label in ("all", form):
                counts.update({f"{label}: changes": 1, f"{label}: rejected": bool(found)})
                counts.update({f"{label}: named": is_named})
            line = f"  {kind} in {node}: {'named' if is_named else found} {seconds:.1f} s"
            if options.polygraphy and form == "float32":
                found, seconds = polygraphy_names(graph, wrong, inputs)
                line += f"; polygraphy {'named' if found == node else found} {seconds:.1f} s"
            print(line, flush=True)


def stands_for(found, name, graph, converted):
    """A converter adds a suffix to a node's name, or fuses the node into one of another name."""
    if found is None or re.match(rf"{re.escape(name)}($|_[a-zA-Z]|/)", found):
        return found is not None
    made = {y for x in converted.graph.node if x.name == found for y in x.output}
    kept = {y for x in converted.graph.node for y in x.output}
    reached = {y for x in graph.graph.node if x.name == name for y in x.output}
    for node in graph.graph.node:
        reached |= set(node.output) if (reached - kept) & set(node.input) else set()
    return bool(made & reached)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL, help=", ".join(MODELS))
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--changes", type=int, default=4, help="for each model and form")
    parser.add_argument("--kinds", nargs="+", help="of change, such as scale. The default is all")
    parser.add_argument("--module", action="store_true", help="hold them against the torch module")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--polygraphy", action="store_true", help="run it on the same faults")
    options, counts = parser.parse_args(), Counter()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in options.names:
            measure(name, options, counts)
    print(*(f"{key}: {count}" for key, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main()
