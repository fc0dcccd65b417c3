import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opconform
from opconform._run.registry import load_registry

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
    found = {
        (path.parent.name, node.value)
        for path, node in nodes()
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert found == {("steps", "topk"), ("_infer", "gather")}  # torch's own, as steps.


@pytest.mark.slow
def test_collecting_our_tests_imports_nothing_slow(pytestconfig):
    options = ["--co", "-qq", "-pno:hypothesispytest"]  # In some releases it imports Hypothesis.
    script = f"import sys, pytest; assert not pytest.main({options}); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    imported = set(printed.decode().splitlines()[-1].split())
    assert "ops_ref" in imported
    assert not imported & {"torch", "onnx", "onnxruntime", "ncnn", "ml_dtypes", "hypothesis.core"}


def test_every_public_name_loads():
    assert all(getattr(opconform, name) for name in opconform.__all__)


def test_every_public_name_says_what_it_is():
    public = {name: getattr(opconform, name) for name in opconform.__all__ if name != "Array"}
    # A dataclass without a docstring is given its signature for one.
    assert [name for name, x in public.items() if (x.__doc__ or name).startswith(name)] == []


def test_type_checkers_see_every_public_name():
    declared = re.findall(r" import (\w+) as \1$", Path(opconform.__file__).read_text(), re.M)
    assert sorted(declared) == opconform.__all__


@pytest.mark.parametrize(
    ("pattern", "module"),
    [
        (r"hypothesis\.(internal|control)", "hypothesis_engine.py"),
        (r"\btorch(\.\w+)*\._[a-zA-Z]|onnxscript\.function_libs", "_torch_private.py"),
        (r"\.options\.get\(|\.options\[|in \w+\.options", "requests.py"),
    ],
    ids=["hypothesis", "torch", "options"],
)
def test_what_must_stay_in_one_module_does(pattern, module):
    assert [p.name for p in HARNESS.rglob("*.py") if re.search(pattern, p.read_text())] == [module]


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
