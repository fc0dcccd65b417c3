"""Builds opconform and tests it on this machine's GPU, offline. See docs/gpu.md.

Arguments that are not listed here go to `opconform run`.
"""

import argparse
import contextlib
import importlib.metadata
import math
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import venv
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From most to least valuable, each with its file.
FILES = {
    "users": "users.txt",
    "build": "build.txt",
    "quick": "quick.tar.gz",
    "sanitizer": "sanitizer.txt",
    "large": "large.txt",
    "benchmark": "benchmark.txt",
    "nightly": "nightly.tar.gz",
}
SUMMARY = "summary.txt"
STEPS = [name for name in FILES if name != "build"]
SMOKE_MINUTES = 7.5
GRACE_SECONDS = 15  # For an interrupted step to write its report.
PACKAGES = ("torch", "triton", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx")
MOST_GPU_WORKERS = 12  # Each has a CUDA context.
# CUDA starts late, and torch makes calls that it expects to fail.
SANITIZER = (
    *("compute-sanitizer", "--tool=memcheck", "--error-exitcode=1", "--launch-timeout=0"),
    *("--report-api-errors=no", "--target-processes=all"),
)


class NotPassed(Exception):
    """Why a step did not pass."""


class Run:
    """The steps, which share a deadline and a folder for their files."""

    def __init__(self, options: argparse.Namespace, rest: list[str], scratch: Path) -> None:
        self.options, self.rest, self.scratch = options, rest, scratch
        self.out, self.device = options.out.resolve(), "cpu" if options.rehearse else "cuda"
        self.deadline = time.monotonic() + 60 * options.minutes
        self.workers = min(len(os.sched_getaffinity(0)), MOST_GPU_WORKERS)
        self.passed: dict[str, bool] = {}
        self._writing = threading.Lock()

    def run_all(self) -> bool:
        self.out.mkdir(parents=True, exist_ok=True)
        for name in (SUMMARY, *FILES.values()):
            (self.out / name).unlink(missing_ok=True)
        self.say(machine(self.options.rehearse))
        chosen = set(self.options.steps) | ({"build"} if self.options.steps != ["users"] else set())
        # The benchmark needs the GPU to itself.
        stages = ["users", "build"], ["quick"], ["sanitizer", "large"], ["benchmark"], ["nightly"]
        with ThreadPoolExecutor() as pool:
            for stage in stages:
                list(pool.map(self.step, [name for name in stage if name in chosen]))
        return all(self.passed.values())

    def step(self, name: str) -> None:
        start, outcome = time.monotonic(), "passed"
        try:
            if name not in ("users", "build") and not self.passed["build"]:
                raise NotPassed("NOT RUN, since the build failed")
            if start > self.deadline:
                raise NotPassed("NOT RUN, since the time was over")
            work: Callable[[Path], None] = getattr(self, name)
            work(self.out / FILES[name])
        except NotPassed as error:
            outcome = str(error)
        self.passed[name] = outcome == "passed"
        self.say(f"{name:10} {time.monotonic() - start:4.0f} s  {outcome}")

    def say(self, text: str) -> None:
        with self._writing, (self.out / SUMMARY).open("a") as summary:
            print(text, file=summary)
            print(text, flush=True)

    def users(self, log: Path) -> None:
        """`check` needs no native kernel, so this does not wait for the build."""
        self.install("plain", log, OPCONFORM_NO_KERNELS="1")
        tests = ["device/test_devices.py::test_the_kernel_runs_where_its_examples_lie"]
        if not self.options.rehearse:
            tests = ["gpu/test_users_kernels.py", "device"]
        self.execute(self.pytest("plain", tests, self.workers * 2 // 3), log)

    def build(self, log: Path) -> None:
        cuda = "OFF" if self.options.rehearse else "ON"
        self.install("full", log, OPCONFORM_CUDA=cuda, OPCONFORM_NO_KERNELS="0")

    def quick(self, archive: Path) -> None:
        self.conformance(archive, "quick", with_tensorrt=False)

    def nightly(self, archive: Path) -> None:
        self.conformance(archive, "nightly", with_tensorrt=True)

    def sanitizer(self, log: Path) -> None:
        if not shutil.which(SANITIZER[0]):
            raise NotPassed(f"NOT RUN, since there is no {SANITIZER[0]}")
        tests = self.pytest("full", ["gpu/test_in_one_process.py"], self.workers)
        tests += ["-k", "[nms-"] * self.options.rehearse
        # torch's caching allocator would hide an overrun inside one of its blocks.
        self.execute([*SANITIZER, *tests], log, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def large(self, log: Path) -> None:
        self.execute(self.pytest("full", ["gpu/test_large_tensors.py"], 0), log)

    def benchmark(self, log: Path) -> None:
        command = [self.python("full"), ROOT / "benchmarks" / "kernel_times.py", "--seconds=0.2"]
        self.execute([*command, f"--device={self.device}", *["nms"] * self.options.rehearse], log)

    def conformance(self, archive: Path, profile: str, with_tensorrt: bool) -> None:
        main, found = "torch" if self.options.rehearse else "torch_cuda", installed()
        backends = ["onnxruntime_cuda"] * ("onnxruntime-gpu" in found)
        if with_tensorrt and found.keys() & {"tensorrt", "tensorrt-rtx"}:
            backends += ["tensorrt", "tensorrt_builtin"]
        required = [main, *self.options.require]
        backends = required if self.options.rehearse else [*required, *backends]
        (folder := self.scratch / profile).mkdir()
        command = [self.python("full"), "-m", "opconform", "run", f"--profile={profile}"]
        command += [f"--backend={x}" for x in backends] + [f"--require={x}" for x in required]
        command += ["-n", str(self.workers), f"--report={folder / 'report'}"]
        command += [f"--junit={folder / 'junit.xml'}", *self.rest]
        try:
            # Paths among the user's arguments start from the user's folder.
            self.execute([command[0], "-P", *command[1:]], folder / "log.txt", Path.cwd())
        finally:
            with tarfile.open(archive, "w:gz") as packed:
                for path in folder.iterdir():
                    packed.add(path, path.name)

    def python(self, environment: str) -> Path:
        return self.scratch / environment / "bin" / "python"

    def install(self, environment: str, log: Path, **settings: str) -> None:
        """Into a new environment that borrows the packages of this one, and leaves it as it is."""
        venv.create(self.scratch / environment, symlinks=True)
        (packages,) = (self.scratch / environment).glob("lib/*/site-packages")
        others = [x for x in sys.path[1:] if not Path(x).resolve().is_relative_to(ROOT)]
        borrowed = [x for x in sys.path if x.endswith("-packages")] + others
        (packages / "borrowed.pth").write_text("\n".join(borrowed))
        command = [self.python(environment), "-m", "pip", "install", "--no-index", "--no-deps"]
        command += ["--no-build-isolation", "--ignore-installed", ROOT]
        build = f"--config-settings=build-dir={ROOT / 'build' / f'{self.device}-{environment}'}"
        self.execute([*command, build], log, **settings)

    def pytest(self, environment: str, tests: Sequence[str], workers: int) -> list[str | Path]:
        """Without the checkout's conftest.py, which wants an editable install."""
        options = ["-q", f"-n={workers}", f"--confcutdir={ROOT / 'suites'}", "--durations=5"]
        paths = [f"{ROOT}/suites/{test}" for test in tests]
        return [self.python(environment), "-m", "pytest", *options, *paths]

    def execute(
        self, command: Sequence[str | Path], log: Path, folder: Path | None = None, **settings: str
    ) -> None:
        settings |= {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
        settings["OPCONFORM_TEST_DEVICE"] = self.device
        # The scripts of cmake and ninja may lie beside an interpreter that is not on the path.
        settings["PATH"] = f"{os.environ['PATH']}:{Path(sys.executable).parent}"
        with log.open("a") as output:
            process = subprocess.Popen(
                command,
                cwd=folder or self.scratch,
                env=os.environ | settings,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        while process.poll() is None and time.monotonic() < self.deadline:
            time.sleep(0.1)
        if process.returncode is None:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise NotPassed("UNFINISHED when the time was over")
        if process.returncode:
            raise NotPassed(f"FAILED with status {process.returncode}")


def installed() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def gpus() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    done = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True)
    return done.stdout.strip() if done and not done.returncode else ""


def machine(is_rehearsal: bool) -> str:
    versions = (f"{name} {version}" for name, version in installed().items())
    hardware = "A REHEARSAL ON THE CPU: nothing here ran on a GPU" if is_rehearsal else gpus()
    return f"{hardware}\nPython {sys.version.split()[0]}, {', '.join(versions)}"


def missing() -> list[str]:
    lacks = {
        "no GPU, which torch_cuda, tensorrt and tensorrt_builtin need": not gpus(),
        "no nvcc, which builds the CUDA kernels": not shutil.which(os.getenv("CUDACXX", "nvcc")),
    }
    return [what for what, is_missing in lacks.items() if is_missing]


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("gpu.sh", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("--out", type=Path, default=ROOT / ".opconform" / "gpu", help="the folder for its files")
    option("--step", dest="steps", action="append", choices=STEPS, help="repeats")
    option("--minutes", type=float, help=f"default: {SMOKE_MINUTES}, or no limit with --step")
    option("--require", action="append", default=[], help="a further backend; repeats")
    option("--rehearse", action="store_true", help="run the steps on the CPU")
    option("--check-machine", action="store_true", help="only name what is missing")
    options, rest = parser.parse_known_args()
    if options.minutes is None:
        options.minutes = math.inf if options.steps else SMOKE_MINUTES
    options.steps = options.steps or [name for name in STEPS if name != "nightly"]
    return options, rest


def main() -> int:
    options, rest = parse_options()
    problems = [] if options.rehearse else missing()
    for problem in problems:
        print(f"FAILED: {problem}", file=sys.stderr)
    if problems or options.check_machine:
        return int(bool(problems))
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(options, rest, Path(scratch))
        for interruption in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interruption, lambda *_: setattr(run, "deadline", 0))
        return int(not run.run_all())


if __name__ == "__main__":
    sys.exit(main())
