"""A user's operators, adapters, C libraries and calls, written against the release, still work."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
TESTS = """
import opconform, pytest, user_ops
from opconform.contract import AdapterContract

test_gate = opconform.suite(user_ops.gate)

@pytest.mark.operator("gate")
class TestNumpy(AdapterContract):
    backend, operator = "user_numpy", "gate"
"""


def statuses(project):
    found = {}
    for result in json.loads((project / "out/report.json").read_text())["results"]:
        found.setdefault((result["op"], result["backend"], result["check"]), set()).add(
            result["status"]
        )
    return found


def test_an_operator_and_its_adapters_under_pytest(python, project):
    (project / "test_user.py").write_text(TESTS)
    backends = ["torch", "user_numpy", "user_evaluator"]
    options = ["--conform-profile=quick", "--conform-seed=5", "--conform-report=out"]
    python("-m", "pytest", "-k", "gate", *options, *(f"--conform-require={b}" for b in backends),
           *(f"--conform-backend={b}" for b in backends))  # fmt: skip
    found = statuses(project)
    for check in ("values", "gradients", "golden", "layouts", "memory", "reuse", "invalid"):
        assert found["gate", "torch", check] == found["gate", "user_numpy", check] == {"passed"}
    assert found["gate", "user_evaluator", "values"] == {"passed", "unsupported"}


def test_a_known_failure_excuses_until_it_is_unpinned(cli, project):
    run = ["run", "gate", "--plugin=user_ops", "--backend=user_pinned", "--check=values"]
    assert cli(*run, "--report=out", "--junit=out.xml").returncode == 0
    assert statuses(project)["gate", "user_pinned", "values"] == {"known_failure", "unsupported"}
    assert cli(*run, "--unpinned", "--no-shrink").returncode == 1
    assert list(project.glob(".opconform/failures/*.safetensors"))


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder, cmake = tmp_path_factory.mktemp("build"), [sys.executable, "-m", "cmake"]
    package = subprocess.check_output([sys.executable, "-m", "opconform", "cmake-dir"], text=True)
    options = [f"-Dopconform_DIR={package.strip()}", "-DOPCONFORM_CUDA=OFF"]
    subprocess.run([*cmake, "-S", HERE / "project/native", "-B", folder, *options], check=True)
    subprocess.run([*cmake, "--build", folder], check=True)
    return folder


NATIVE_CALLS = """
import onnx, onnxruntime, opconform, torch, user_kernels

affine, x = opconform.torch_function("affine"), torch.tensor([1.0, 2.0])
assert affine(x, None, x, factor=3.0).tolist() == [4, 8]

class Model(torch.nn.Module):
    def forward(self, x):
        return affine(x, None, x, factor=3.0)

def run(path, library):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    return onnxruntime.InferenceSession(path, options)

opconform.register_export()
torch.onnx.export(Model(), (x,), "new.onnx", dynamo=False, input_names=["x"])
assert run("new.onnx", "build/libaffine.so").run(None, {"x": x.numpy()})[0].tolist() == [4, 8]
"""


def test_c_libraries_run_in_each_host(cli, python, project, build):
    shutil.copytree(build, project / "build")
    operators, backends = ["affine", "cube", "positives"], ["torch", "onnxruntime"]
    options = [f"--check={check}" for check in ("values", "gradients", "memory")]
    options += [f"--backend={name}" for name in (*backends, "ncnn")]
    done = cli(
        "run", *operators, *options, "--plugin=user_kernels", "--profile=quick", "--report=out"
    )
    assert done.returncode == 0, done.stdout
    found = statuses(project)
    for op in operators:
        assert found[op, "ncnn", "values"] <= {"passed", "unavailable"}
        for check in ("values", "memory", *["gradients"] * (op != "positives")):
            assert [found[op, backend, check] for backend in backends] == [{"passed"}] * 2
    python("-c", "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'" + NATIVE_CALLS)


def test_a_model_with_an_absent_input_runs_on_todays_bridge(project, build):
    """The first release exported this node, with an empty bool tensor for `scale`."""
    shutil.copytree(build, project / "build")
    script = f"""if True:
        import numpy as np, opconform
        adapter = opconform.OnnxRuntimeAdapter(["build/libaffine.so"])
        report = opconform.check_model(
            {str(HERE / "stored/d271723/absent_input.onnx")!r}, np.float32([1, 2]),
            expected=np.float32([4, 8]), backends=[opconform.Backend("mine", adapter, [])],
        )
        assert report.ok and report.cases == 1, report
    """
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)


CHECK_CALLS = """
import numpy as np, opconform, torch, user_ops

def formula(x, weight, eps):
    return weight * x / (x.square().mean(-1, keepdim=True) + eps).sqrt()

def kernel(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)

torch.manual_seed(0)
examples = [(torch.randn(3, 8), torch.randn(8), {"eps": 1e-5})]
report = opconform.check(formula, kernel, examples=examples, checks=["values"], seed=1)
assert report and report.ok and report.cases > 0 and not report.failures, report
assert [(r.check, r.dtype, r.status) for r in report.results] == [("values", "float32", "passed")]
assert all(isinstance(note, str) for note in report.notes)

doubled = lambda x, weight, eps: 2 * kernel(x, weight, eps)
report = opconform.check(formula, doubled, examples=examples, gradients=False, shrink=False)
(failure,) = report.failures
assert not report and failure.check == "values" and failure.path.exists()
assert failure.message in report.results[0].message and failure.case["x"].dtype == np.float32
assert not opconform.check(formula, doubled, examples=examples, cases=[failure.path]).ok
assert opconform.check(formula, kernel, examples=examples, cases=[failure.path]).ok

report = opconform.check(
    user_ops.gate, user_ops.in_torch, dtypes=[torch.bfloat16], checks=["golden"], device="cpu",
    arithmetic="16bit_intermediates", supports=lambda case: "exporter" not in case.options,
)
assert report.ok, report
try:
    opconform.check("no_such_operator", kernel)
except ValueError as error:
    assert isinstance(error, opconform.UsageError)
else:
    raise AssertionError
"""
MODEL_CALLS = """
import opconform, torch
from safetensors.numpy import load_file

torch.manual_seed(0)
module, x = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()), torch.randn(2, 4)
report = opconform.check_model(
    module, x, input_names=["x"], output_names=["y"], dynamic_axes={"x": [0], "y": [0]},
    exporter="legacy", opset=13, folder="kept",
)
assert [(r.backend, r.status, r.cases) for r in report.results] == [("onnxruntime", "passed", 2)]
for name in ("example", "other_0"):
    assert {"input/x", "expected/y", "onnxruntime/y"} <= set(load_file(f"kept/{name}.safetensors"))
y = module(x).detach()
assert opconform.check_model("kept/model.onnx", {"x": x}, expected={"y": y}).ok
assert opconform.check_model("kept/model.onnx", x, expected=y + 0.001, atol=0.01).ok
(failure,) = opconform.check_model("kept/model.onnx", x, expected=y + 0.1).failures
assert failure.path.exists() and "y[" in failure.message
"""


@pytest.mark.parametrize("script", [CHECK_CALLS, MODEL_CALLS], ids=["check", "check_model"])
def test_calls_from_a_script(python, script):
    assert python("-c", f"{script}\nprint('done')").endswith("done\n")
