"""Rebuilds the kernels before any test, so that pytest tests the sources as they stand."""

import fcntl
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parent
BUILD = ROOT / "build" / "editable"


def pytest_configure(config):
    if hasattr(config, "workerinput") or config.option.collectonly or config.option.help:
        return
    import ops_ref

    if Path(ops_ref.__file__).resolve().parent != ROOT.resolve() / "ops_ref" or not BUILD.exists():
        pytest.exit("the installed opconform is not this checkout: pip install -e '.[dev]'", 2)
    with (BUILD / "rebuild.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rebuild_kernels()


def rebuild_kernels():
    import cmake
    import ninja

    def run(*arguments):
        command = [Path(cmake.CMAKE_BIN_DIR, "cmake"), *arguments]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            pytest.exit(f"the kernels do not build:\n{done.stdout}", 1)

    # pip configured the build with a cmake and a ninja that it has since deleted.
    make_program = f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}"
    cuda = (
        [f"-DOPCONFORM_CUDA={os.environ['OPCONFORM_CUDA']}"]
        if "OPCONFORM_CUDA" in os.environ
        else []
    )
    run("-S", ROOT / "native", "-B", BUILD, make_program, *cuda)
    run("--build", BUILD)
    run("--install", BUILD, "--prefix", sysconfig.get_path("platlib"))
