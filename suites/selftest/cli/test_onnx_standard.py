"""ONNX's standard operators, on a user's own backend."""

import pytest

pytestmark = pytest.mark.slow

PLUGIN = """
import onnx
import opconform


class Mine(opconform.OnnxAdapter):
    def load(self, model):
        kind = onnx.load_from_string(model).graph.node[0].op_type
        if kind == "Cos":
            raise RuntimeError("no kernel for Cos")
        run = opconform.OnnxRuntimeAdapter().load(model)
        if kind != "Softmax":
            return run
        # No node test has an axis of over 5.
        return lambda feeds: [y * y.dtype.type(1 + 1e-3 * (max(y.shape) > 8)) for y in run(feeds)]


opconform.register(opconform.Backend("mine", Mine(), ["onnx"]))
"""
NAMES = [f"onnx.{name}" for name in ("Softmax", "Cos", "Split", "Bernoulli")]
CHOSEN = ["backend=mine", "dtype=float32", "check=values", "check=golden", "profile=quick"]


def test_a_fault_that_the_node_tests_miss_is_found_and_replays(cli, tmp_path, read_results):
    (tmp_path / "mine.py").write_text(PLUGIN)
    options = [f"--{option}" for option in (*CHOSEN, "plugin=mine", "report=out", "no-shrink")]
    done = cli("run", "--onnx-standard", *NAMES, *options)
    assert done.returncode == 1, done.stdout + done.stderr
    results = {(x["op"], x["check"]): x for x in read_results(tmp_path / "out")}
    assert {key: x["status"] for key, x in results.items()} == {
        ("onnx.Softmax", "golden"): "passed",
        ("onnx.Softmax", "values"): "failed",
        ("onnx.Split", "golden"): "passed",
        ("onnx.Split", "values"): "passed",
        ("onnx.Cos", "golden"): "unsupported",
        ("onnx.Cos", "values"): "unsupported",
        ("onnx.Bernoulli", "values"): "unsupported",
    }
    assert "no kernel for Cos" in results["onnx.Cos", "values"]["message"]
    assert results["onnx.Bernoulli", "values"]["message"] == "it is random"
    assert results["onnx.Split", "values"]["cases"] > 20
    page = (tmp_path / "out" / "report.html").read_text()
    assert "onnx.Split" in page.partition("Operators by dtype")[2].partition("Environment")[0]
    backends = "--backend=mine", "--backend=onnxruntime", "--plugin=mine"
    replayed = cli("replay", "out/failures", *backends)
    assert replayed.stdout.endswith("1 passed, 1 failed, 0 skipped\n"), replayed


def test_our_own_references_meet_the_node_tests_under_pytest(pytester):
    from opconform._backends.onnx.forms import FORMS
    from opconform._run.registry import load_registry

    names = {op for dialect, op in load_registry().implementations if dialect == "reference"}
    names |= {f"onnx.{name}" for name in (*FORMS, "AveragePool", "LpPool", "QuantizeLinear")}
    pytester.makepyfile("def test_that_is_not_asked_for(): assert False")
    options = ["onnx-standard", "backend=reference", "dtype=float32"]
    options += [f"operator={name}" for name in names]
    done = pytester.runpytest_subprocess(*(f"--conform-{option}" for option in options))
    done.assert_outcomes(passed=len(names), deselected=1)
