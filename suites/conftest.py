import gc
import json
import os
import subprocess
import sys

import pytest

from opconform._process import query_gpus

# Container images often set it, and each Python that a test starts would compile the harness anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(100_000)  # Each search for garbage visits all of torch's objects.


@pytest.fixture(scope="session")
def torch():
    """A fixture, so that collecting the tests imports no runtime."""
    import torch

    return torch


@pytest.fixture(scope="session", autouse=True)
def forkable_autograd():
    """Starts autograd before any test can use fake tensors.

    Those pretend to eight GPUs, and autograd would start threads for them that no fork survives.
    """
    import torch

    if not query_gpus("name"):
        torch.ones((), requires_grad=True).backward()


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in an empty folder, as a user would."""

    def run(*arguments, env=None):
        return subprocess.run(
            [sys.executable, "-m", "opconform", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run


@pytest.fixture
def read_results():
    return lambda folder: json.loads((folder / "report.json").read_text())["results"]


@pytest.fixture
def kernel(torch):
    """Calls one of our kernels on nested lists, and gives nested lists."""
    import opconform

    def call(name, *inputs, dtype=torch.float32, **attrs):
        tensors = [x if torch.is_tensor(x) else torch.tensor(x, dtype=dtype) for x in inputs]
        result = opconform.torch_function(name)(*tensors, **attrs)
        return [x.tolist() for x in result] if isinstance(result, tuple) else result.tolist()

    return call


@pytest.fixture
def samples():
    """Seeded float64 cases from an operator's own generator, as (inputs, attributes)."""
    from opconform._cases.generate import generate

    def draw(op, count=20):
        cases = list(generate(op, "float64", seed=0, count=count))
        return [(op.arguments(case.inputs), dict(case.attrs)) for case in cases]

    return draw
