"""Installed copies, and a checkout whose kernels are edited."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parents[2]
QUICK = ["--backend=onnxruntime", "--require=onnxruntime", "--dtype=float32", "--profile=quick"]


def run(*command, cwd, check=True):
    environment = os.environ | {"OPCONFORM_CUDA": "OFF", "PYTEST_ADDOPTS": ""}
    # These builds only have to work, so they skip the optimizer.
    environment["SKBUILD_CMAKE_BUILD_TYPE"] = "None"
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture
def clone(tmp_path, request):
    """The working tree as a repository, with only the kernels that a test needs."""
    listed = run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines()
    for name in filter(lambda name: (ROOT / name).exists(), listed):
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "clone" / name)
    for kernel in (tmp_path / "clone/native/ops").glob("*.cpp"):
        if kernel.stem not in getattr(request, "param", ["nms"]):
            kernel.unlink()
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
        run("git", *arguments, cwd=tmp_path / "clone")
    return tmp_path / "clone"


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows this one's dependencies, but not its opconform."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "borrowed.pth").write_text("\n".join([sysconfig.get_path("platlib"), *borrowed]))
    return tmp_path / "env/bin/python"


def install(python, *what):
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", *what, cwd=python.parent)


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_an_installed_copy_runs_anywhere_with_the_same_cases(
    clone, python, tmp_path, cli, read_results, form
):
    if form == "git":
        install(python, f"git+{clone.as_uri()}")
    else:
        run(sys.executable, "-m", "build", f"--{form}", f"--outdir={tmp_path / 'dist'}", cwd=clone)
        install(python, *(tmp_path / "dist").iterdir())
    shutil.rmtree(clone)
    opconform = python.with_name("opconform")
    run(opconform, "run", "nms", *QUICK, "--report=installed", cwd=tmp_path)
    results = read_results(tmp_path / "installed")
    assert {result["check"]: result["status"] for result in results}["golden"] == "passed"
    cli("run", "nms", *QUICK, "--report=checkout")
    for ours, theirs in zip(results, read_results(tmp_path / "checkout"), strict=True):
        assert ours | {"versions": None} == theirs | {"versions": None}  # Each built its library.
    refusal = run(opconform, "golden", "update", "nms", cwd=tmp_path, check=False)
    assert (refusal.returncode, "installed copy" in refusal.stderr) == (2, True)


def test_pytest_tests_an_edited_kernel_with_no_other_command(clone, python):
    install(python, "-e", clone)
    command = [
        python,
        "-m",
        "pytest",
        "suites/test_suppression.py",
        "-k",
        "nms",
        "--conform-no-shrink",
    ]
    command += [option.replace("--", "--conform-") for option in QUICK]
    command += ["--deselect=suites/test_suppression.py::Test", "--conform-check=values"]
    assert "1 passed" in run(*command, cwd=clone).stdout
    kernel = clone / "native/ops/nms.cpp"
    source = kernel.read_text()
    assert source.count("set_count(count)") == 1
    kernel.write_text(source.replace("set_count(count)", "set_count(count / 2)"))
    assert "1 failed" in run(*command, cwd=clone, check=False).stdout


def test_check_needs_no_compiler(clone, python, tmp_path, monkeypatch):
    monkeypatch.setenv("OPCONFORM_NO_KERNELS", "1")
    monkeypatch.setenv("CXX", "false")
    install(python, clone)
    program = """
import opconform, torch
assert opconform.check(torch.tanh, torch.tanh, examples=[torch.randn(3)], effort=0.05)
assert opconform.check("topk", lambda *x, **y: 1 / 0, effort=0.05, shrink=False).failures
"""
    run(python, "-c", program, cwd=tmp_path)
    done = run(python.with_name("opconform"), "run", "nms", *QUICK, cwd=tmp_path, check=False)
    assert (done.returncode, "does not exist" in done.stdout) == (1, True)


@pytest.mark.parametrize("clone", [["nms", "roi_align", "grid_sample"]], indirect=True, ids=[""])
def test_the_gpu_script_on_the_cpu(clone, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    sanitizer = '#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\nexec "$@"\n'
    (tools / "compute-sanitizer").write_text(sanitizer)
    (tools / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    (out := tmp_path / "out").mkdir()
    (out / "mine.txt").touch()

    def rehearse(*arguments):
        script = [clone / "scripts/gpu.sh", "--rehearse", "--out=out", "--dtype=float32"]
        status = run(*script, *arguments, cwd=tmp_path, check=False).returncode
        lines = (out / "summary.txt").read_text().splitlines()
        assert "REHEARSAL" in lines[0]
        return status, {line.split()[0]: line.split()[3] for line in lines[2:]}

    steps = ["users", "build", "quick", "sanitizer", "large", "benchmark"]
    found = rehearse("nms", "--check=values", "--minutes=30")
    logs = [path.read_text()[-2000:] for path in out.glob("*.txt")]
    assert found == (0, dict.fromkeys(steps, "passed")), logs
    assert len(list(out.iterdir())) == 1 + 7
    # This clone has no kernel for roll.
    assert rehearse("roll", "--check=golden", "--step=nightly") == (
        1,
        {"build": "passed", "nightly": "FAILED"},
    )
    with tarfile.open(out / "nightly.tar.gz") as archive:
        assert {"report/report.json", "junit.xml", "log.txt"} <= set(archive.getnames())
    assert {path.stem for path in out.iterdir()} == {"mine", "summary", "build", "nightly.tar"}
    status, outcomes = rehearse("--minutes=0.005")
    assert (status, outcomes["build"], outcomes["large"]) == (1, "UNFINISHED", "NOT")
