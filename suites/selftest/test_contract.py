"""The contract holds for our adapters, and catches broken ones."""

import pytest

from opconform.contract import AdapterContract


class TestOnnxRuntime(AdapterContract):
    backend, operator = "onnxruntime", "instance_norm"


class TestTorch(AdapterContract):
    backend, operator = "torch", "instance_norm"


CONFTEST = """
import numpy as np
import opconform
from opconform import Backend, Implementation, Input, NotRun, Operator

class Right(opconform.Adapter):
    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

class Misspelt(Right):
    checks = ("gradient",)

class Narrowing(Right):
    def prepare(self, call, op, case):
        return lambda case: [call(case["x"].astype("float32")).astype(case["x"].dtype)]

class Recycling(Right):
    def prepare(self, call, op, case):
        kept = {}
        return lambda case: [call(x := case["x"], out=kept.setdefault(x.shape, x.copy()))]

class Excusing(Right):
    def prepare(self, call, op, case):
        try:
            call(case["x"])
        except Exception as error:
            return NotRun("unsupported", str(error))
        return super().prepare(call, op, case)

class Boasting(Right):
    checks = ("layouts",)

negate = Operator("negate", inputs=[Input("x")], reference=np.negative,
                  generator=opconform.signature({"x": "n"}), dtypes=["float32", "float64"])
opconform.register(negate, Implementation("numpy", "negate", np.negative))
for kind in (Right, *Right.__subclasses__()):
    opconform.register(Backend(kind.__name__, kind(), ["numpy"]))
"""
BREACHES = {
    "Misspelt": "test_it_declares_known_names",
    "Narrowing": "test_it_carries_each_dtype_that_it_claims",
    "Recycling": "test_a_runner_takes_other_shapes_and_keeps_earlier_results",
    "Excusing": "test_it_runs_the_implementation_that_it_is_given",
    "Boasting": "test_it_does_what_its_checks_ask",
}


@pytest.mark.slow
def test_each_broken_adapter_breaks_its_own_clause(pytester):
    pytester.makeconftest(CONFTEST)
    classes = [
        f"class Test{name}(AdapterContract): backend, operator = {name!r}, 'negate'"
        for name in ("Right", *BREACHES)
    ]
    pytester.makepyfile("\n".join(["from opconform.contract import AdapterContract", *classes]))
    run = pytester.runpytest_subprocess("-rf", "--tb=no")
    failed = [
        line.split()[1].split("::Test")[1] for line in run.outlines if line.startswith("FAILED ")
    ]
    assert failed == [f"{name}::{test}" for name, test in BREACHES.items()]
    run.assert_outcomes(passed=25, failed=5)


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_backend_from_conftest_runs_beside_a_broken_plugin(pytester, workers):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile("import opconform\ntest_negate = opconform.suite('negate')")
    pytester.makepyfile(broken_plugin="import a_runtime_that_is_missing")
    metadata = pytester.mkdir("broken-1.dist-info")
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[opconform]\nbroken = broken_plugin\n")
    run = pytester.runpytest_subprocess(
        "--conform-backend=Right", "--conform-check=values", "-n", workers
    )
    run.assert_outcomes(passed=2)
    run.stdout.fnmatch_lines(["*plugin broken_plugin failed to import*a_runtime_that_is_missing*"])
