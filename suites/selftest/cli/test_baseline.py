"""A run against the report of an earlier one, and the difference between two reports."""

import json
import shutil
from pathlib import Path

import pytest

from opconform._report.changes import changes_between, symptoms_of
from opconform._report.upgrade import upgraded
from opconform._spec import Result

PLUGIN = """
import os
import numpy as np
import opconform

def generator(draw):
    return {"x": draw.tensor(3)}

class Numpy(opconform.Adapter):
    def unavailable(self, call):
        return "it is switched off" if os.environ["FAULT"] == "off" else None

    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

def kernel(x):
    fault = os.environ["FAULT"]
    if fault == "raises":
        raise KeyError("<b>`oops`")
    return -x if fault == "wrong" or fault == x.tobytes().hex() else x.copy()

op = opconform.Operator(
    "copy", inputs=[opconform.Input("x")], reference=lambda x: x * 1, generator=generator,
    dtypes=["float32", "float64"],
)
opconform.register(op, opconform.Backend("mine", Numpy(), ["mine"]))
opconform.register(opconform.Implementation("mine", "copy", kernel))
"""


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)

    def run(fault, report, *more):
        options = "copy", "--plugin=mine", "--backend=mine", "--profile=quick", "--check=values"
        env = {"FAULT": fault, "PYTHONPATH": str(tmp_path)}
        return cli("run", *options, f"--report={report}", *more, env=env)

    return run


@pytest.mark.slow
def test_only_what_got_worse_fails_a_run(run, cli, tmp_path):
    first = run("wrong", "old")
    assert first.returncode == 1
    assert first.stdout.count("replay: ") == 1
    assert "FAILED 2 of 2 results" in first.stdout
    assert "hint: output is -1 times the expected value" in first.stdout
    baseline = "--baseline=old/report.json"
    same = run("wrong", "same", baseline, "--seed=5", "-n2")
    assert (same.returncode, "old: copy on mine" in same.stdout) == (0, True), same.stdout
    assert "no new failure" in (tmp_path / "same/report.html").read_text()
    for fault, status, words in [
        ("none", 0, "Fixed (2)"),
        ("raises", 1, "it gives the error KeyError, and gave wrong values"),
        ("off", 1, "No longer compared (2)"),
    ]:
        done = run(fault, fault, baseline)
        assert (done.returncode, words in done.stdout) == (status, True), done.stdout
        done = cli("diff", "old/report.json", fault, "--markdown=summary.md")
        assert (done.returncode, words in done.stdout) == (status, True), done.stdout
    assert "KeyError: '<b>`oops`' ``" in (tmp_path / "summary.md").read_text()
    assert cli("merge", "same", "--report=merged", baseline).returncode == 0


@pytest.mark.slow
def test_a_fresh_seed_does_not_make_an_old_fault_look_fixed(run, tmp_path):
    from safetensors.numpy import load_file

    only = "--dtype=float32"
    run("wrong", "out", only, "--no-shrink")
    (saved,) = (tmp_path / "out/failures").glob("*.safetensors")
    (x,) = load_file(saved).values()
    rare = x.tobytes().hex()
    assert run(rare, "alone", only, "--seed=9").returncode == 0
    done = run(rare, "out", only, "--seed=9", "--baseline=out/report.json")
    assert (done.returncode, "old: copy" in done.stdout) == (0, True), done.stdout
    shutil.rmtree(tmp_path / "out/failures")
    done = run(rare, "out", only, "--seed=9", "--baseline=out")
    assert "its saved failure could not be run again" in done.stdout


@pytest.mark.slow
def test_a_result_that_is_gone_counts_only_within_the_selection(run, tmp_path):
    run("none", "old")
    report = json.loads((tmp_path / "old/report.json").read_text())
    report["results"].append(report["results"][0] | {"dtype": "float16"})
    (tmp_path / "more.json").write_text(json.dumps(report))
    assert run("none", "new", "--baseline=more.json", "--dtype=float32").returncode == 0
    done = run("none", "new", "--baseline=more.json")
    assert (done.returncode, "values in float16: it was not run" in done.stdout) == (1, True)


def test_keeping_going_gives_the_share_that_fails(run):
    assert "cases fail (100%)" in run("raises", "out", "--keep-going", "--dtype=float32").stdout


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', None])
def test_a_baseline_that_is_no_report(text, cli, tmp_path):
    if text is not None:
        (tmp_path / "old.json").write_text(text)
    done = cli("diff", "old.json", "old.json")
    assert (done.returncode, "old.json: cannot be read as a report" in done.stderr) == (2, True)


def test_a_released_report_works_on_either_side(cli, pytestconfig):
    (path, *_) = Path(pytestconfig.rootpath, "suites/release").rglob("report.json")
    done = cli("diff", path, path)
    assert (done.returncode, "Old failures" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("problem", "symptom"),
    [
        ("output[0]: got 1.0, expected 2.0", "wrong values"),
        ("in call 2 of 3, grad_x[0, 1]: got 1.0, expected 2.0", "wrong gradients"),
        ("raised RuntimeError: no", "the error RuntimeError"),
        ("crashed: the process was killed by SIGSEGV", "a crash"),
        ("output has shape [1], expected [2]", "a wrong shape"),
    ],
)
def test_the_symptom_in_an_early_report(problem, symptom):
    record = {"status": "failed", "message": "", "failure": {"problem": problem, "file": "x"}}
    (record,) = upgraded({"environment": {}, "results": [record]})["results"]
    assert symptoms_of(record) == {symptom}


@pytest.mark.parametrize(
    ("old", "new", "kinds"), [(0.1, 0.5, ["grown"]), (0.1, 0.2, []), (0, 0.01, [])]
)
def test_an_error_that_grows(old, new, kinds):
    old, new = (
        [Result("a", "b", "c", "d", worst_share=x).add("passed").record()] for x in (old, new)
    )
    assert [change.kind for change in changes_between(old, new)] == kinds
