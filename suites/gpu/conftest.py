"""These tests are collected only when named on the command line, and then need a GPU."""

import os
from pathlib import Path

import pytest


def pytest_ignore_collect(config):
    named = (config.invocation_params.dir / argument.split("::")[0] for argument in config.args)
    here = Path(__file__).parent.resolve()
    return None if any(path.resolve().is_relative_to(here) for path in named) else True


@pytest.fixture(autouse=True)
def device():
    """It is the CPU only in a rehearsal of scripts/gpu.sh."""
    import torch

    name = os.environ.get("OPCONFORM_TEST_DEVICE", "cuda")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.fail("torch finds no CUDA GPU", pytrace=False)
    return name
