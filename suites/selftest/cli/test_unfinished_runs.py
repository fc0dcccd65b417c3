"""A run that is stopped keeps what it had finished, and shows no pass."""

import json

import pytest

PLUGIN = """
import os, signal
import opconform

class Numpy(opconform.Adapter):
    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

def stop_the_run(x, run=os.getpid()):
    os.kill(run, getattr(signal, os.environ["STOP_WITH"]))
    signal.pause()

opconform.register(
    opconform.Operator(
        "negate",
        inputs=[opconform.Input("x")],
        reference=lambda x: -x,
        generator=opconform.signature({"x": "n"}),
        dtypes=["float32"],
    ),
    *(opconform.Backend(name, Numpy(), [name]) for name in ("first", "second")),
    opconform.Implementation("first", "negate", lambda x: -x),
    opconform.Implementation("second", "negate", stop_the_run),
)
"""
RUN = ["run", "negate", "--plugin=stopping", "--check=values", "--profile=quick", "--report=out"]


@pytest.fixture(autouse=True)
def plugin(tmp_path):
    (tmp_path / "stopping.py").write_text(PLUGIN)


def assert_incomplete(folder):
    report = json.loads((folder / "report.json").read_text())
    statuses = {result["backend"]: result["status"] for result in report["results"]}
    assert statuses["first"] == "passed"
    assert "second" not in statuses
    assert "the run is incomplete" in report["problems"][0]


def test_a_terminated_run_writes_its_report_and_a_failing_junit_file(cli, tmp_path):
    assert cli(*RUN, "--junit=out.xml", env={"STOP_WITH": "SIGTERM"}).returncode == 2
    assert_incomplete(tmp_path / "out")
    assert 'errors="1"' in (tmp_path / "out.xml").read_text()


@pytest.mark.slow
def test_a_killed_run_is_reported_from_its_journal(cli, tmp_path):
    assert cli(*RUN, "--backend=first").returncode == 0
    assert cli(*RUN, env={"STOP_WITH": "SIGKILL"}).returncode == -9
    assert not (tmp_path / "out" / "report.json").exists()
    assert cli("merge", "out", "--report=out").returncode == 1
    assert_incomplete(tmp_path / "out")
