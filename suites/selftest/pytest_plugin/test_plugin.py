"""The pytest plugin in other people's projects."""

import contextlib
import json
import re
import socket
import subprocess
import sys

import pytest

SUITE = """
import pytest
import opconform

test_all = opconform.suite()

@pytest.mark.operator("deform_conv2d")
def test_a_law():
    assert 1

def test_modulated_deform_conv2d_by_name():
    assert 1
"""

# Wrong on long inputs, so that a failure has to travel.
OWN_SUITE = """
import opconform

class Numpy(opconform.Adapter):
    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

negate = opconform.Operator(
    "negate",
    inputs=[opconform.Input("x")],
    reference=lambda x: -x,
    generator=lambda draw: {"x": draw.tensor(*draw.shape(length=9))},
    dtypes=["float32", "float64"],
)
opconform.register(
    opconform.Backend("plain", Numpy(), ["plain"]),
    opconform.Implementation("plain", "negate", lambda x: x if x.nbytes > 2000 else -x),
)
test_negate = opconform.suite(negate)
"""


def test_an_operators_name_selects_that_operator_alone(pytester):
    pytester.makepyfile(SUITE)
    lines = pytester.runpytest_subprocess("--collect-only", "-q", "-k", "deform_conv2d").outlines
    selected = [line.partition("::")[2] for line in lines if "::" in line]
    assert "test_all[deform_conv2d-gradients-onnxruntime-bfloat16]" in selected
    assert "test_a_law" in selected
    assert not [name for name in selected if "modulated" in name]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_an_unknown_backend_is_bad_usage(pytester, workers):
    pytester.makepyfile(SUITE)
    result = pytester.runpytest_subprocess("--conform-backend=troch", *workers)
    assert result.ret == 2
    assert "Did you mean torch?" in "".join(result.outlines + result.errlines)


def test_a_project_that_does_not_use_it_is_left_alone(pytester, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    pytester.makepyfile(
        """
        import os, sys

        def test_nms():
            assert not {"torch", "onnx", "onnxruntime", "numpy", "ops_ref"} & sys.modules.keys()
            assert "ORT_DISABLE_TELEMETRY" not in os.environ
        """
    )
    result = pytester.runpytest_subprocess("-k", "nms", "-q")
    result.assert_outcomes(passed=1)
    assert "opconform:" not in result.stdout.str()
    assert not (pytester.path / ".opconform").exists()


def test_the_cases_do_not_depend_on_what_else_is_imported(pytester):
    pytester.makepyfile(constants="VALUES = " + repr([*range(101, 999), 0.125, 77.5]))
    script = """
import sys
from hypothesis import strategies as st
import opconform
from opconform._cases.generate import generate
for name in sys.argv[1:]:
    __import__(name)
def generator(draw):
    return {"x": [draw(st.integers()) % 1000, draw(st.floats(0, 99)), draw.integer(0, 999)]}
op = opconform.Operator("same", inputs=[opconform.Input("x")], reference=abs, generator=generator)
print([case.fingerprint for case in generate(op, "float32", 7, 200)])
"""
    lists = [
        subprocess.check_output([sys.executable, "-c", script, *extra])
        for extra in ([], ["constants"])
    ]
    assert lists[0] == lists[1]
    assert len(set(lists[0].split())) == 200


@contextlib.contextmanager
def socket_worker(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Accept loop" in server.stdout.readline()
            yield f"--tx=socket={address}//chdir={folder}"
        finally:
            server.kill()


@pytest.mark.slow
def test_workers_that_share_no_folder_give_the_serial_result(pytester, tmp_path, read_results):
    pytester.makepyfile(OWN_SUITE)
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
        (folder / next(pytester.path.glob("test_*.py")).name).write_text(OWN_SUITE)
    options = ["--conform-backend=plain", "--conform-report=out", "--conform-seed=3"]
    report = pytester.path / "out"

    def results():
        """Less the replay lines, which name the worker's own copy of the test module."""
        return re.sub(r'replay: [^"]*', "", json.dumps(read_results(report)))

    def saved():
        return {path.name: path.read_bytes() for path in report.glob("failures/*.safetensors")}

    assert pytester.runpytest_subprocess(*options).ret == 1
    serial, serial_files = results(), saved()
    report.rename(tmp_path / "serial")
    with socket_worker(folders[0]) as first, socket_worker(folders[1]) as second:
        result = pytester.runpytest_subprocess(*options, "--dist=load", first, second, "-v")
    assert result.ret == 1
    result.stdout.re_match_lines_random([r"\[gw0\].*(PASSED|FAILED)", r"\[gw1\].*(PASSED|FAILED)"])
    assert results() == serial
    assert {r["status"] for r in json.loads(serial)} == {"passed", "failed"}
    assert saved() == serial_files != {}
    assert not [path for folder in folders for path in folder.glob("out")]
