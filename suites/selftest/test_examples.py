"""Each project under examples/ is copied elsewhere, and used as its own text says."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def project(tmp_path):
    def copy(name):
        leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
        return shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=leftovers)

    return copy


def run(folder, *command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def statuses(folder, *options, **variables):
    """Of a quick pytest run, by backend and check."""
    run(folder, "pytest", "--conform-profile=quick", "--conform-report=out", *options, **variables)
    found = {}
    for result in json.loads((folder / "out" / "report.json").read_text())["results"]:
        found.setdefault((result["backend"], result["check"]), set()).add(result["status"])
    return found


def lines(path):
    return len(path.read_text().splitlines())


def test_the_python_operator_gets_the_full_suite(project):
    folder = project("python_operator")
    assert lines(folder / "test_swiglu.py") <= 40
    found = statuses(folder, "-k", "swiglu")
    for check in ("golden", "values", "gradients", "layouts", "memory", "reuse", "invalid"):
        assert found["torch", check] == {"passed"}
    shipped = sorted(path.name for path in (folder / "golden" / "swiglu").iterdir())
    shutil.rmtree(folder / "golden")
    run(folder, "opconform", "golden", "update", "swiglu", "--plugin", "test_swiglu")
    assert sorted(path.name for path in (folder / "golden" / "swiglu").iterdir()) == shipped


def test_the_native_operator_runs_with_no_bridge_code(project):
    folder = project("native_operator")
    package = run(folder, "opconform", "cmake-dir").strip()
    cuda = f"-DOPCONFORM_CUDA={os.environ.get('OPCONFORM_CUDA', 'AUTO')}"
    run(folder, "cmake", "-B", "build", f"-Dopconform_DIR={package}", cuda)
    run(folder, "cmake", "--build", "build")
    checks = [f"--conform-check={name}" for name in ("values", "gradients", "memory", "invalid")]
    found = statuses(folder, "--conform-dtype=float32", *checks)
    for backend in ("torch", "onnxruntime"):
        for check in ("values", "gradients", "memory", "invalid"):
            assert found[backend, check] == {"passed"}
    assert found["ncnn", "values"] <= {"passed", "unavailable"}
    assert found["tensorrt", "values"] <= {"passed", "built", "unavailable"}


def test_the_openvino_backend_is_found_by_its_entry_point(project, tmp_path):
    if not importlib.util.find_spec("openvino"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pip install --no-deps openvino")
    if importlib.util.find_spec("openvino_telemetry"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenVINO would report its use")
    folder, site = project("openvino_backend"), str(tmp_path / "site")
    assert lines(folder / "opconform_openvino" / "__init__.py") <= 60
    run(folder, sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ".")
    shutil.rmtree(folder / "opconform_openvino")
    only = ["--conform-backend=openvino", "--conform-dtype=float32", "--conform-check=values"]
    found = statuses(folder, *only, "--conform-require=openvino", PYTHONPATH=site)
    assert found == {("openvino", "values"): {"passed", "known_failure"}}


def test_the_triton_kernel_passes_and_its_fault_is_found(project):
    pytest.importorskip("triton")
    assert "2 passed" in run(project("triton_kernel"), "pytest", "--conform-profile=quick")


def test_an_existing_operator_is_checked_and_a_fault_in_each_kernel_is_caught(project):
    if not (headers := os.environ.get("ONNXRUNTIME_INCLUDE")):
        pytest.skip("ONNXRUNTIME_INCLUDE does not name the folder of ONNX Runtime's headers")
    folder = project("existing_operator")
    build = "c++", "-std=c++17", "-shared", "-fPIC", "-I", headers, "acme.cpp", "-o", "libacme.so"
    assert len((folder / "test_acme.py").read_text().splitlines()) < 10
    run(folder, *build)
    found = statuses(folder, "-k", "acme")
    for check in ("values", "memory", "reuse", "deployed"):
        assert found["onnxruntime", check] == {"passed"}
    for check in ("values", "gradients", "layouts", "export", "registration"):
        assert found["torch", check] == {"passed"}
    faults = {"acme.cpp": ("i % width", "i % width % 64"), "acme.py": ("bias > 0", "0 > 0")}
    for name, (old, new) in faults.items():
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    run(folder, *build)
    checks = "--conform-check=values", "--conform-check=gradients", "--conform-no-shrink"
    with pytest.raises(AssertionError) as failure:
        statuses(folder, *checks)
    assert re.findall(r"FAILED \S+acme-(\w+-\w+)", str(failure.value)) == [
        "values-onnxruntime",
        "gradients-torch",
    ]
