"""Each name, parameter, flag and environment variable of the release is still offered."""

import importlib.util
import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
# These default to every dtype, of which there may be more.
GROWING = {("Unsupported.__init__", "dtypes"), ("Arithmetic.__init__", "dtypes")}


@pytest.fixture(scope="module")
def current():
    spec = importlib.util.spec_from_file_location("surface", HERE.parent / "surface.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.surface()


def breaks(where, released, current):
    """Why a call that fitted the released parameters might not fit the current ones."""
    by_name = {parameter["name"]: parameter for parameter in current}
    for position, old in enumerate(released):
        name, new = old["name"], by_name.pop(old["name"], None)
        if new is None:
            yield f"{where} lost {name}"
        elif old["kind"] in POSITIONAL and current.index(new) != position:
            yield f"{where} moved {name}"
        elif new["kind"] != old["kind"] and new["kind"] != "POSITIONAL_OR_KEYWORD":
            yield f"{where} takes {name} in another way"
        elif (where, name) in GROWING:
            yield from (f"{where} lost {dtype}" for dtype in {*old["default"]} - {*new["default"]})
        elif "default" in old and new.get("default", ...) != old["default"]:
            yield f"{where} has another default for {name}"
    for name, new in by_name.items():
        if "default" not in new and not new["kind"].startswith("VAR_"):
            yield f"{where} requires the new {name}"


def test_names_functions_and_classes(current):
    assert set(RELEASED["names"]) <= set(current["names"])
    found = []
    for name, released in RELEASED["functions"].items():
        found += breaks(name, released, current["functions"][name])
    for kind, members in RELEASED["classes"].items():
        assert members.keys() <= current["classes"][kind].keys(), kind
        for name in filter(members.get, members):
            found += breaks(f"{kind}.{name}", members[name], current["classes"][kind][name])
    assert found == []


def test_flags(current):
    for command, flags in RELEASED["commands"].items():
        assert set(flags) <= set(current["commands"][command]), command
    assert set(RELEASED["pytest"]) <= set(current["pytest"])


def parameter(name, kind="POSITIONAL_OR_KEYWORD", **default):
    return {"name": name, "kind": kind, **default}


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        ([parameter("a"), parameter("b", default=1), parameter("c", default=0)], False),
        ([parameter("a", default=0), parameter("b", default=1)], False),
        ([parameter("a")], True),
        ([parameter("b", default=1), parameter("a", default=0)], True),
        ([parameter("a"), parameter("b", "KEYWORD_ONLY", default=1)], True),
        ([parameter("a"), parameter("b", default=2)], True),
        ([parameter("a"), parameter("b", default=1), parameter("c", "KEYWORD_ONLY")], True),
    ],
    ids=range(7),
)
def test_only_additions_are_allowed(changed, is_break):
    assert any(breaks("f", [parameter("a"), parameter("b", default=1)], changed)) == is_break


MISBEHAVING = """
import time, opconform, user_ops
for name, call in (
    ("hangs", lambda case: time.sleep(600)),
    ("hoards", lambda case: [b"x" * 2**28, time.sleep(600)]),
):
    opconform.register(
        opconform.Backend(name, user_ops.Numpy(), [name]),
        opconform.Implementation(name, "gate", call),
    )
"""


@pytest.mark.parametrize(
    ("variable", "value", "backend", "status"),
    [
        ("OPCONFORM_MAX_ELEMENTS", "1", "user_numpy", 2),
        ("OPCONFORM_MAX_FILE_BYTES", "100", "user_numpy", 2),
        ("OPCONFORM_CASE_SECONDS", "0.5", "hangs", 1),
        ("OPCONFORM_WORKER_BYTES", "1e8", "hoards", 1),
    ],
)
def test_a_limit_is_set_by_its_variable(cli, project, variable, value, backend, status):
    (project / "misbehaving.py").write_text(MISBEHAVING)
    arguments = ["golden/gate/long_columns_float32.safetensors", f"--backend={backend}"]
    done = cli("replay", *arguments, "--plugin=misbehaving", env={variable: value})
    assert done.returncode == status
    assert f"{float(value):,.12g}" in done.stdout + done.stderr
    assert variable in done.stdout + done.stderr


@pytest.mark.parametrize(("given", "found"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_has_chosen(python, monkeypatch, given, found):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    script = """if True:
        import os, sys, opconform
        opconform.OnnxRuntimeAdapter()
        print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
    """
    assert python("-c", script).split() == [found, "False"]
