import ast
import re
import subprocess
import sys
from pathlib import Path

import opconform
from opconform._registry import load_registry

HARNESS = Path(opconform.__file__).parent


def nodes():
    for path in HARNESS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


def test_the_harness_never_imports_the_catalogue():
    assert not [
        path for path in HARNESS.rglob("*.py") if re.search(r"\bops_ref\b", path.read_text())
    ]


def test_the_harness_knows_no_operator_by_name():
    names = load_registry().operators.keys() - {"shape"}  # Also the name of a tensor's field.
    assert not [
        (p, n.value) for p, n in nodes() if isinstance(n, ast.Constant) and n.value in names
    ]


def test_collecting_our_tests_imports_nothing_slow(pytestconfig):
    script = "import sys, pytest; assert not pytest.main(['--co', '-qq']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    imported = set(printed.decode().splitlines()[-1].split())
    assert "ops_ref" in imported
    assert not imported & {"torch", "onnx", "onnxruntime", "ncnn", "ml_dtypes", "hypothesis.core"}


def test_every_public_name_loads():
    assert all(getattr(opconform, name) for name in opconform.__all__)


def test_our_own_kernels_have_no_known_failure():
    registry = load_registry()
    assert not [
        (backend.name, op.name)
        for backend in registry.backends.values()
        for op in registry.operators.values()
        if backend.own_code and registry.declared(opconform.KnownFailure, backend, op)
    ]


def test_no_plugin_is_broken():
    assert load_registry().broken_plugins == {}
