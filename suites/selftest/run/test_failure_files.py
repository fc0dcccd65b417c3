"""What a failure leaves behind is run here as its message says."""

import os
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform._backends.torch.source import NoSource, Source
from opconform._run.registry import load_registry

PROJECT = """
from pathlib import Path
import numpy as np
import opconform

square = opconform.Operator(
    "square",
    inputs=[opconform.Input("x")],
    reference=np.square,
    generator=opconform.signature({"x": "rows width"}),
    dtypes=["float32"],
    golden=Path(__file__).parent / "golden",
)

@opconform.implements("onnx", "square")
def keeps_the_sign(graph, x):
    return graph.node("Mul", x, graph.node("Abs", x))

test_square = opconform.suite(square)
"""


def said(label, message):
    return re.search(rf"^{label}: (.*)$", message, re.MULTILINE)[1]


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_a_users_onnx_failure_replays_runs_alone_and_is_promoted(tmp_path, read_results):
    import onnx
    from onnx.reference import ReferenceEvaluator

    project = tmp_path / "my project's"
    (project / "tests").mkdir(parents=True)
    (project / "tests" / "test_square.py").write_text(PROJECT)
    options = "--conform-backend onnxruntime_builtin --conform-check values --conform-report out"
    assert shell(f"pytest {options}", project).returncode == 1
    (result,) = read_results(project / "out")

    replayed = shell(said("replay", result["message"]), tmp_path)
    assert replayed.stdout.endswith("0 passed, 1 failed, 0 skipped\n"), replayed.stderr

    folder = Path(said("ONNX test folder", result["message"]))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    x, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / name))
        for name in ("input_0.pb", "output_0.pb")
    )
    (got,) = ReferenceEvaluator(str(folder / "model.onnx")).run(None, {"x": x})
    assert x.shape == (1, 1)
    assert expected == x * x == -got

    command = said("replay", result["message"]).replace(" --backend onnxruntime_builtin", "")
    assert (
        shell(command.replace("opconform replay", "opconform golden add"), project).returncode == 0
    )
    assert len(list((project / "tests" / "golden" / "square").glob("regression_*"))) == 1


@pytest.fixture
def failure_of(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def first(op, kernel, **options):
        return opconform.check(op, kernel, shrink=False, **options).failures[0]

    return first


def run_script(failure, old="", new=""):
    path = failure.path.with_suffix(".py")
    assert said("script", failure.message) == f"python {path}"
    path.write_text(path.read_text().replace(old, new))
    runpy.run_path(str(path))


@pytest.mark.slow
def test_a_closures_script_needs_only_torch_and_passes_once_mended(failure_of):
    import torch

    slope = 3.5

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        def backward(ctx, cotangent):
            return slope * cotangent

    def kernel(x, *, label):
        return Triple.apply(x)

    examples = [(torch.ones(2), {"label": "'''\n\"; raise SystemExit"})]
    failure = failure_of(lambda x, label: 3 * x, kernel, examples=examples)
    assert failure.check == "gradients"
    imports = re.findall(
        r"^(?:from|import) (\w+)", failure.path.with_suffix(".py").read_text(), re.M
    )
    assert set(imports) == {"math", "torch"}
    with pytest.raises(AssertionError, match=r"got .*, expected"):
        run_script(failure)
    run_script(failure, "slope = 3.5", "slope = 3.0")

    again = opconform.check(lambda x, label: 3 * x, kernel, examples=examples, cases=[failure.path])
    assert [f.verdict.problem for f in again.failures] == [failure.verdict.problem]


def test_a_script_keeps_the_layout_and_an_update_in_place(failure_of):
    def ignores_strides(x, total):
        total += x.as_strided(x.shape, [1])

    op = opconform.Operator(
        "accumulate",
        inputs=[opconform.Input("x"), opconform.Input("total")],
        outputs=[opconform.Output("total")],
        reference=lambda x, total: x + total,
        generator=opconform.signature({"x": "n", "total": "n"}),
    )
    failure = failure_of(op, ignores_strides, checks=["layouts"])
    with pytest.raises(AssertionError, match=r"got .*, expected"):
        run_script(failure)
    run_script(failure, "x.as_strided(x.shape, [1])", "x")


def test_no_script_is_promised_for_a_kernel_that_cannot_be_written_down(failure_of):
    import torch

    hidden = torch.tensor(2.0)
    failure = failure_of(np.negative, lambda x: x * hidden, examples=[np.ones(2)])
    assert "script:" not in failure.message
    assert list(failure.files) == [failure.path.name]
    with pytest.raises(NoSource, match="hidden"):
        Source("kernel", lambda x: x * hidden)


def test_source_keeps_the_values_that_a_function_was_made_with():
    functions = [lambda x, k=k, *, low=-k: max(k * x, low) for k in (2, 3)]
    source, scope = Source("kernel", functions[0]), {}
    exec("\n".join(source.definitions), scope)
    assert [scope["kernel"](5), scope["kernel"](-5)] == [10, -2]


def test_a_native_kernels_script_and_folder_run(tmp_path):
    """The reference is spoilt, so that a right kernel fails."""
    import onnx

    from opconform._backends.onnxruntime.sessions import open_session, run
    from opconform._run.failures import save_files
    from opconform._run.session import Session
    from opconform._run.settings import Settings

    registry = load_registry()
    right = registry.operator("instance_norm")
    op = replace(right, reference=lambda *inputs, eps: right.reference(*inputs, eps=eps) + 1)
    case = op.case("float32", input=[[[-1, 1]]], weight=[2], bias=[0], eps=3.0)
    registry = replace(registry, operators={op.name: op})
    with Session(registry, Settings(failure_folder=tmp_path)) as session:
        in_torch, in_onnx = (
            session.result(op, registry.backend(name), "float32", "values", [case]).failure
            for name in ("torch", "onnxruntime")
        )
    save_files({**in_torch.files, **in_onnx.files}, tmp_path)
    with pytest.raises(AssertionError, match=r"got -1.0, expected 0.0|got 1.0, expected 2.0"):
        run_script(in_torch)

    line = said("ONNX test folder", in_onnx.message)
    folder, library = map(Path, re.fullmatch(r"(.*) \(its nodes are in (.*)\)", line).groups())
    tensors = [onnx.load_tensor(path) for path in folder.glob("test_data_set_0/input_*.pb")]
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    (got,) = run(open_session((folder / "model.onnx").read_bytes(), (library,)), feeds)
    assert got.tolist() == [[[-1, 1]]]


def test_every_function_of_torchs_table_can_be_written_down():
    entries = [e for e in load_registry().implementations.values() if e.dialect == "torch_builtin"]
    assert entries
    for entry in entries:
        source = Source("kernel", entry.call)
        text = "\n".join(source.imports + source.definitions)
        compile(text, entry.op, "exec")
        assert not re.search(r"^(from|import) (ops_ref|opconform)", text, re.MULTILINE), entry.op
