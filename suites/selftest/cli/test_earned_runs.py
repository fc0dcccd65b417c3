"""A run is green only for what ran, and a command that runs nothing destroys nothing."""

import os

import pytest

PLUGIN = """
import os
import opconform

class Plain(opconform.Adapter):
    requires, dtypes = ("numpy",), ("float32",)

    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

class Absent(Plain):
    requires = ("not_installed",)

@opconform.implements("plain", "negated")
def kernel(x):
    if os.environ.get("FAULT") == "lines":
        raise RuntimeError("In compile.cpp:12:\\nthe rank is dynamic")
    output = -x
    output[..., int(os.environ.get("FAULT", 2**30)) :] += 1
    return output

opconform.register(
    opconform.Operator(
        "negated",
        inputs=[opconform.Input("x")],
        reference=lambda x: -x,
        generator=opconform.signature({"x": "rows width"}),
        dtypes=["float32"],
    ),
    opconform.Backend("plain", Plain(), ["plain"]),
    opconform.Backend("absent", Absent(), ["plain"]),
)
"""


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    usual = "negated --plugin=mine --backend=plain --check=values --profile=quick --no-shrink"
    return lambda *more, **env: cli("run", *usual.split(), *more, env=env)


@pytest.mark.slow
def test_a_baseline_excuses_only_what_it_recorded(run):
    assert run("--report=old", FAULT="32").returncode == 1
    assert run("--baseline=old", "--seed=3", FAULT="32").returncode == 0
    for seed in (0, 3):
        worse = run("--baseline=old", f"--seed={seed}", FAULT="0")
        assert (worse.returncode, "Failing more widely" in worse.stdout) == (1, True)


def test_a_named_backend_must_run(run):
    done = run("--backend=absent")
    assert (done.returncode, "not_installed is not installed" in done.stdout) == (1, True)


def test_an_installed_plugin_must_import(run, cli, tmp_path):
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opconform]\ntheirs = their_ops\n")
    (tmp_path / "their_ops.py").write_text("import their_library")
    done = run(PYTHONPATH=str(tmp_path))
    assert (done.returncode, "their_library" in done.stdout) == (1, True)


@pytest.mark.slow
def test_a_mistyped_command_keeps_the_last_report(run, cli, tmp_path):
    assert run("--report=last").returncode == 0
    before = (tmp_path / "last/report.json").read_bytes()
    for mistyped in ("run negatde", "merge lsat", "model absent.onnx"):
        assert cli(*mistyped.split(), "--report=last").returncode
        assert before in [path.read_bytes() for path in (tmp_path / "last").glob("*json*")]


def test_the_summary_keeps_the_cause_of_an_error_of_several_lines(run):
    assert "the rank is dynamic" in run(FAULT="lines").stdout.partition("by symptom")[2]


def test_a_library_that_is_older_than_its_source_is_named(tmp_path):
    from opconform import NativeLibrary

    for name in ("old.so", "kernel.cpp", "new.so"):
        (tmp_path / name).touch()
        (tmp_path / f"{name}.sources").write_text(f"{tmp_path}/kernel.cpp\n")
    os.utime(tmp_path / "old.so", (0, 0))
    assert "kernel.cpp: rebuild it" in NativeLibrary(tmp_path / "old.so")._why_outdated()
    assert NativeLibrary(tmp_path / "new.so")._why_outdated() is None
