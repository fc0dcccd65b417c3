import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def project(tmp_path):
    """The user's project, in the folder where `cli` runs."""
    return shutil.copytree(Path(__file__).with_name("project"), tmp_path, dirs_exist_ok=True)


@pytest.fixture
def python(project):
    """Runs a program in the project, and fails unless it exits with 0."""

    def run(*arguments):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PYTEST_ADDOPTS": ""}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
