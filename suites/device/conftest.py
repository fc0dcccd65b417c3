"""Programs as users write them for a machine with an accelerator, each in a process of its own.

They run on a stand-in device, or with OPCONFORM_TEST_DEVICE=cuda on a real one.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

IS_REAL = os.environ.get("OPCONFORM_TEST_DEVICE") == "cuda"
PRELUDE = f"""
import functools, os, torch, opconform

DEVICE = {"cuda" if IS_REAL else "standin"!r}

def check(reference, kernel, *example, **keywords):
    usual = {{"examples": [example or torch.randn(4, 8).to(DEVICE)], "shrink": False}}
    return opconform.check(reference, kernel, **usual | {{"effort": 0.02}} | keywords)

def double(x):
    return 2 * x
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.slow)
            if IS_REAL and item.get_closest_marker("stand_in_only"):
                item.add_marker(pytest.mark.skip("it makes the stand-in fault"))


@pytest.fixture
def python(tmp_path):
    """Runs Python in an empty folder, with the device, and gives what it printed."""
    path = [os.getenv("PYTHONPATH"), None if IS_REAL else str(Path(__file__).with_name("stand_in"))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}

    def run(*arguments, status=0, **settings):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, source, prelude=PRELUDE):
        (tmp_path / name).write_text(prelude + textwrap.dedent(source))
        return name

    return write


@pytest.fixture
def program(python, write):
    return lambda source, **settings: python(write("program.py", source), **settings)
