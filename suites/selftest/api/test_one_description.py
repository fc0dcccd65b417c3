"""Operator.from_examples, Node, and ONNX models in the forms that are deployed."""

import json
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform import Backend, Implementation, Node, OnnxAdapter, UsageError
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Registry

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MODULE = """
import torch
import opconform

def formula(x, slope):
    with open("calls", "a") as file:
        file.write(".")
    return torch.where(x > 0, x, slope * x)

op = opconform.Operator.from_examples("leak", formula, [(torch.ones(3, 4), 0.25)], golden="golden")
node = opconform.Node("LeakyRelu", attrs={"slope": "alpha"})
test_leak = opconform.suite(op, torch=lambda a, b: torch.nn.functional.leaky_relu(a, b), onnx=node)
"""


@pytest.mark.slow
def test_an_operator_from_examples_is_an_ordinary_one(cli, pytester, read_results):
    pytester.makepyfile(test_leak=MODULE)
    listed = pytester.runpytest_subprocess("--collect-only", "-q", "-k", "leak").stdout.str()
    assert not (pytester.path / "calls").exists()
    assert "-onnxruntime_builtin-" in listed and "-ncnn_builtin-" not in listed
    update = "golden", "update", "leak", "--plugin=test_leak"
    assert cli(*update, env={"PYTHONPATH": str(pytester.path)}).returncode == 0
    backends = "--conform-backend=torch", "--conform-backend=onnxruntime_builtin"
    options = "-n2", "--conform-profile=quick", "--conform-report=out", *backends
    assert pytester.runpytest_subprocess(*options).ret == 0
    passed = {(x["backend"], x["check"]) for x in read_results(pytester.path / "out") if x["cases"]}
    assert passed >= {
        ("torch", "golden"),
        ("torch", "gradients"),
        ("onnxruntime_builtin", "deployed"),
    }


def test_xdist_workers_share_one_inference(tmp_path):
    from opconform._infer.pending import _shared

    first = opconform.signature({"x": "rows width"})
    assert repr(_shared(tmp_path, "op")(0, lambda: first)) == repr(first)
    assert repr(_shared(tmp_path, "op")(0, pytest.fail)) == repr(first)


@pytest.mark.slow
def test_a_node_is_a_kernel(torch):
    def check(node):
        example = torch.randn(3, 4), -1
        return opconform.check(lambda x, dim: x.softmax(dim), node, examples=[example], effort=0.05)

    report = check(Node("Softmax", attrs={"dim": "axis"}))
    assert {x.check for x in report.results if x.cases} == {"values", "memory", "reuse", "deployed"}
    assert report, report
    assert check(Node("Softmax", attrs=lambda dim: {"axis": 0})).failures
    assert not check(Node("com.acme::Softmax", onnxruntime="libabsent.so"))
    with pytest.raises(UsageError, match="is named like"):
        Node("com.acme:Softmax")


def test_a_function_around_a_session_does_not_pass_memory_and_reuse(torch):
    import onnx
    import onnxruntime

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[] x) => (float[] y) { y = Neg(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()

    def kernel(x):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0]

    report = opconform.check(np.negative, kernel, examples=[np.ones(3, np.float32)], effort=0.05)
    statuses = {x.check: x.status for x in report.results}
    assert [statuses[x] for x in ("values", "memory", "reuse")] == ["passed", *["unsupported"] * 2]


class Picky(OnnxAdapter):
    """It doubles its results for stored weights, if told to, and refuses dynamic shapes."""

    static_shapes = True

    def __init__(self, factor):
        self.factor = factor

    def load(self, model):
        import onnx

        graph = onnx.load_from_string(model).graph
        assert not any(x.dim_param for y in graph.input for x in y.type.tensor_type.shape.dim)
        session = opconform.OnnxRuntimeAdapter().load(model)
        return lambda feeds: [y * (self.factor if graph.initializer else 1) for y in session(feeds)]


@pytest.mark.parametrize(("factor", "failed"), [(1, []), (2, ["deployed"])])
def test_stored_weights_and_static_shapes(factor, failed):
    op = opconform.Operator(
        "weigh",
        inputs=[opconform.Input("x"), opconform.Input("weight")],
        reference=np.multiply,
        generator=opconform.signature({"x": "rows width", "weight": "width"}),
    )
    backend = Backend("picky", Picky(factor), ["onnx"])
    registry = Registry().add(op, backend, Implementation("onnx", "weigh", Node("Mul")))
    with Session(registry, Settings(count=10)) as session:
        results = [session.result(op, backend, "float32", x) for x in ("reuse", "deployed")]
    assert [x.check for x in results if x.status != "passed"] == failed


@pytest.mark.slow
def test_a_report_says_which_library_ran_and_since_when_it_fails(cli):
    Path("spoilt.py").write_text(
        "import opconform\n"
        "opconform.implements('torch', 'roll')(lambda input, **attrs: input + 1)\n"
    )
    options = (
        "roll --plugin=spoilt --dtype=float32 --check=golden --backend=torch --backend=onnxruntime"
    )
    assert cli("run", *options.split(), "--report=a").returncode == 1
    first = json.loads(Path("a/report.json").read_text())
    (library,) = (
        x for x in first["environment"]["versions"] if x.endswith(".so") and "cuda" not in x
    )
    first["environment"] |= {"date": "2001-02-03", "commit": "abc"}
    first["environment"]["versions"][library] = "sha256:0"
    Path("a/report.json").write_text(json.dumps(first))
    assert cli("run", *options.split(), "--report=b", "--baseline=a").returncode == 0
    assert f"{library}: sha256:0 to sha256:" in cli("diff", "a", "b").stdout
    assert "since 2001-02-03, abc" in cli("diff", "b", "b").stdout
