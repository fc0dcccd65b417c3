"""Rebuilds the kernels before any test, and keeps a plain `pytest` short."""

import fcntl
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parent
BUILD = ROOT / "build" / "editable"


def is_plain(config):
    """Whether nothing on the command line chooses tests, cases or backends."""
    chosen = config.option.keyword or config.option.markexpr
    arguments = map(str, config.invocation_params.args)
    is_given = config.args_source == pytest.Config.ArgsSource.ARGS
    return not (chosen or is_given or any(x.startswith("--conform-") for x in arguments))


def pytest_addoption(parser):
    parser.addoption("--slow-share", default="1/1", metavar="I/N", help="of the slow tests")


def is_slow(item):
    return bool(item.get_closest_marker("slow") or item.get_closest_marker("packaging"))


def pytest_report_header(config):
    if is_plain(config):
        return "no slow tests, and each operator once on each backend: --conform-profile runs all"


def pytest_collection_modifyitems(config, items):
    number, count = map(int, config.option.slow_share.split("/"))
    others = set(filter(is_slow, items)) - set([*filter(is_slow, items)][number - 1 :: count])
    kept = once_each(items) if is_plain(config) else [x for x in items if x not in others]
    if len(kept) < len(items):
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


def once_each(items):
    kept, seen = [], set()
    for item in items:
        if subject := getattr(item, "subject", None):
            best = "gradients" if subject.has_gradients else "values"  # It judges outputs too.
            best = "golden" if subject.is_reference else best
            pair = subject.op.name, subject.backend.name
            if item.check == best and pair not in seen:
                seen.add(pair)
                kept.append(item)
        elif not is_slow(item):
            kept.append(item)
    return kept


def pytest_configure(config):
    if is_plain(config):
        config.option.conform_profile = "quick"
    if hasattr(config, "workerinput") or config.option.collectonly or config.option.help:
        return
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers fill the cores already.
    import ops_ref

    if Path(ops_ref.__file__).resolve().parent != ROOT.resolve() / "ops_ref" or not BUILD.exists():
        pytest.exit("the installed opconform is not this checkout: pip install -e '.[dev]'", 2)
    with (BUILD / "rebuild.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rebuild_kernels()


def build_tool(cache_entry, ours):
    """The one that pip built with, since another would start over, unless pip has deleted it."""
    used = re.search(rf"^{cache_entry}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return used[1] if used and Path(used[1]).exists() else ours


def rebuild_kernels():
    import cmake
    import ninja

    program = build_tool("CMAKE_COMMAND", Path(cmake.CMAKE_BIN_DIR, "cmake"))
    make_program = build_tool("CMAKE_MAKE_PROGRAM", Path(ninja.BIN_DIR, "ninja"))
    options = [f"-DCMAKE_MAKE_PROGRAM={make_program}"]
    if "OPCONFORM_CUDA" in os.environ:
        options.append(f"-DOPCONFORM_CUDA={os.environ['OPCONFORM_CUDA']}")
    for arguments in (
        ["-S", ROOT / "native", "-B", BUILD, *options],
        ["--build", BUILD],
        ["--install", BUILD, "--prefix", sysconfig.get_path("platlib")],
    ):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        if done.returncode:
            pytest.exit(f"the kernels do not build:\n{done.stdout}{done.stderr}", 1)
