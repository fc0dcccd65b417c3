"""The environment variables of the manual."""

import pytest

pytestmark = pytest.mark.slow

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
