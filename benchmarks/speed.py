"""The harness's speed and memory, each beside its baseline. Run it on an idle machine."""

import argparse
import io
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opconform import Draw
from opconform._cases.corpus import Corpus
from opconform._run.checks import CHECKS
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Registry
from ops_ref.roi_align import roi_align

ROOT = Path(__file__).parent.parent
OPCONFORM = [sys.executable, "-m", "opconform"]
QUICK = [*OPCONFORM, "run", "roi_align", "--backend=torch", "--profile=quick"]
EAGER_CHECKS = [f"--check={name}" for name, check in CHECKS.items() if not check.one_dtype]
# What the other checks cost in torch itself, with no harness and one trivial case.
TORCH_ALONE = """
import torch
x = torch.ones(2, requires_grad=True)
torch.library.opcheck(torch.ops.aten.sin.default, (x,))
torch.onnx.export(torch.nn.ReLU().eval(), (x,), verbose=False)
"""
CPU_RUNTIMES = ("torch", "onnxruntime", "ncnn")
CASES = 300


def row(what: str, value: float, baseline: float, unit: str, target: str) -> None:
    figures = f"{value:9.2f} {baseline:9.2f} {unit:8} {value / baseline:6.2f}"
    print(f"{what:54} {figures}  {target}", flush=True)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def tree_bytes(pid: int) -> int:
    """Proportional set size, so that pages shared after a fork count once."""
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        tasks = Path(f"/proc/{pid}/task").iterdir()
        children = [int(child) for t in tasks for child in (t / "children").read_text().split()]
        return int(rollup.split("Pss:")[1].split()[0]) * 1024 + sum(map(tree_bytes, children))
    except (OSError, IndexError):
        return 0


def run_process(command: list[str], folder: Path, watch_every: float = 0) -> tuple[float, float]:
    """Seconds, and if it is watched, the peak GB of the process and all that it starts."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while watch_every and process.poll() is None:
            peak = max(peak, tree_bytes(process.pid))
            time.sleep(watch_every)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1e9


def judged(backends: list[str], settings: Settings, op: Any = roi_align) -> list[tuple[int, float]]:
    """Cases and seconds for each backend in turn, with the runtimes already imported."""
    source = load_registry()
    registry: Registry = replace(source, operators={op.name: op})
    measured = []
    with Session(registry, settings) as session:
        for name in backends:
            session.result(op, registry.backend(name), "float64", "golden")
        for name in backends:
            start = time.perf_counter()
            result = session.result(op, registry.backend(name), "float32", "values")
            assert result.status == "passed", result.message
            measured.append((result.cases, time.perf_counter() - start))
    return measured


def usual_loop(seed: int) -> float:
    """Cases a second with an export, a new session and allclose for each."""
    import onnxruntime
    import torch
    import torchvision

    def compare(case: Any) -> None:
        size = case["output_height"], case["output_width"]
        attrs = case["spatial_scale"], max(case["sampling_ratio"], 0), case["aligned"]
        module, model = torchvision.ops.RoIAlign(size, *attrs), io.BytesIO()
        tensors = tuple(map(torch.from_numpy, case.inputs.values()))
        names = list(case.inputs)
        torch.onnx.export(module, tensors, model, dynamo=False, opset_version=16, input_names=names)
        (got,) = onnxruntime.InferenceSession(model.getvalue()).run(None, dict(case.inputs))
        np.allclose(got, module(*tensors).numpy(), atol=1e-3)

    warnings.simplefilter("ignore")
    cases = list(Corpus(roi_align, "float32", seed, CASES).generated())
    compare(cases[0])
    return len(cases) / timed(lambda: [compare(case) for case in cases])


def throughput(repeats: int) -> None:
    def rates(seed: int) -> list[float]:
        runs = judged(["onnxruntime", "torch"], Settings(seed, CASES))
        return [*(cases / seconds for cases, seconds in runs), usual_loop(seed)]

    first, further, baseline = np.median(list(map(rates, range(repeats))), axis=0)
    row("roi_align judged on onnxruntime / the usual loop", first, baseline, "cases/s", ">= 2.5")
    row("on a further backend / the usual loop", further, baseline, "cases/s", ">= 3")


def start_up(repeats: int, empty: Path) -> None:
    commands = {
        "import torch": ([sys.executable, "-c", "import torch"], empty, ""),
        "quick run of roi_align on torch": (QUICK, empty, "<= 3"),
        "  without export and registration": ([*QUICK, *EAGER_CHECKS], empty, ""),
        "  torch alone, one export and opcheck": ([sys.executable, "-c", TORCH_ALONE], empty, ""),
        "pytest --collect-only": ([sys.executable, "-m", "pytest", "--collect-only"], ROOT, "<= 1"),
        "opconform --help": ([*OPCONFORM, "--help"], empty, "<= 1"),
    }
    # In turns, so that a slow minute of the machine's falls on all alike.
    turns = [[run_process(*how[:2])[0] for how in commands.values()] for _ in range(repeats)]
    baseline, *medians = map(statistics.median, zip(*turns))
    for (what, (*_, target)), seconds in zip(list(commands.items())[1:], medians):
        row(f"{what} / import torch", seconds, baseline, "s", target)


def scaling(repeats: int, empty: Path) -> None:
    def tenfold(draw: Draw) -> Mapping[str, Any]:
        values = dict(roi_align.generator(draw))
        return values | {"input": np.tile(values["input"], (1, 10, 1, 1))}

    def per_case(count: int, op: Any = roi_align) -> float:
        runs = [judged(["onnxruntime"], Settings(seed, count), op)[0] for seed in range(repeats)]
        return statistics.median(seconds / cases for cases, seconds in runs)

    usual = 80 * per_case(50)
    row("800 cases / 80", 800 * per_case(770), usual, "s", "<= 12")
    larger = 80 * per_case(50, replace(roi_align, generator=tenfold))
    row("ten times the elements / the default", larger, usual, "s", "<= 12")
    command = [*OPCONFORM, "run", "roi_align", "--backend=onnxruntime", "--dtype=float32"]
    peaks = [
        statistics.median(run_process([*command, profile], empty, 0.1)[1] for _ in range(repeats))
        for profile in ("--profile=nightly", "--profile=default")
    ]
    row("peak memory of 1,000 cases / 50", *peaks, "GB", "flat")


def installed(commit: str, folder: Path) -> Path:
    """A Python that has that commit, and borrows all other packages.

    PYTHONPATH would not do, since an editable install comes before it.
    """
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    archive = subprocess.check_output(["git", "archive", "--prefix=source/", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    pip = [python := folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-deps"]
    pip += ["--no-build-isolation", "--ignore-installed", folder / "source"]
    subprocess.run(pip, env=os.environ | {"OPCONFORM_CUDA": "OFF"}, check=True)
    return python


def catalogue(repeats: int, empty: Path, commit: str) -> None:
    # Required, since a backend that is missing would make the run quick.
    command = [*OPCONFORM, "run", "-n", "2", "--backend=reference"]
    command += [f"--require={name}{kind}" for name in CPU_RUNTIMES for kind in ("", "_builtin")]
    earlier = [str(installed(commit, empty / commit)), *command[1:]]
    runs = [[run_process(x, empty)[0] for x in (command, earlier)] for _ in range(repeats)]
    row(f"the catalogue with -n 2 / at {commit}", *np.median(runs, axis=0), "s", "<= 0.7")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["start-up", "scaling", "throughput", "catalogue"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", default="22ee25b", help="a commit, for the catalogue")
    options = parser.parse_args()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    print(f"{'what / baseline':54} {'measured':>9} {'baseline':>9} {'':8} {'ratio':>6}  target")
    with tempfile.TemporaryDirectory() as folder:
        if "start-up" in options.only:
            start_up(options.repeats, Path(folder))
        if "scaling" in options.only:
            scaling(options.repeats, Path(folder))
        if "throughput" in options.only:
            throughput(options.repeats)
        if "catalogue" in options.only:
            catalogue(options.repeats, Path(folder), options.against)


if __name__ == "__main__":
    main()
