"""opconform run, which is pytest on a packaged test module."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from opconform._report.folder import set_junit_aside, set_report_aside
from opconform._run.settings import PROFILES

from .options import (
    Backends,
    BaselineFile,
    JunitFile,
    Names,
    Operators,
    Plugins,
    ReportFolder,
    Unpinned,
    known,
    load,
    shared_plugins,
)


def run(
    operators: Operators = None,
    backends: Backends = None,
    dtypes: Annotated[Names, typer.Option("--dtype", metavar="NAME", help="Repeats.")] = None,
    checks: Annotated[Names, typer.Option("--check", metavar="NAME", help="Repeats.")] = None,
    require: Annotated[
        Names, typer.Option(metavar="NAME", help="Fail unless this backend compares. Repeats.")
    ] = None,
    profile: Annotated[str, typer.Option(metavar="NAME", help=" | ".join(PROFILES))] = "default",
    seed: Annotated[
        int | None, typer.Option(help="Default: 0, or a fresh one for nightly.")
    ] = None,
    report: ReportFolder = None,
    workers: Annotated[str | None, typer.Option("-n", metavar="WORKERS", help="Or auto.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N.")] = None,
    junit: JunitFile = None,
    no_shrink: Annotated[
        bool, typer.Option("--no-shrink", help="Leave failures as found.")
    ] = False,
    verbose: Annotated[bool, typer.Option("-v", help="Show each failure in full.")] = False,
    unpinned: Unpinned = False,
    baseline: BaselineFile = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Run a check's cases after one has failed.")
    ] = False,
    onnx_standard: Annotated[
        bool, typer.Option("--onnx-standard", help="Test ONNX's operators, such as onnx.Softmax.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Run the conformance tests."""
    if report:
        set_report_aside(report)
    if junit:
        set_junit_aside(junit)
    # The references' matrices are small, so a second thread only spins. numpy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import pytest

    from opconform._run.checks import CHECKS
    from opconform._spec.dtypes import DTYPES
    from opconform._spec.errors import UsageError
    from opconform._spec.outcome import BAD_USAGE, decide
    from opconform._spec.registry import STANDARD_PREFIX

    registry = load(plugins, warn=False)  # The summary does.
    onnx_standard |= any(name.startswith(STANDARD_PREFIX) for name in operators or [])
    options: dict[str, Iterable[object]] = {
        "operator": [x if onnx_standard else registry.operator(x).name for x in operators or []],
        "backend": [registry.backend(name).name for name in backends or []],
        "require": [registry.backend(name).name for name in require or []],
        "dtype": known("dtype", dtypes, DTYPES),
        "check": known("check", checks, CHECKS),
        "profile": known("profile", [profile], PROFILES),
        "plugin": [*shared_plugins, *(plugins or [])],
        "seed": [] if seed is None else [seed],
        "report": [report] if report else [],
        "shard": [shard] if shard else [],
        "baseline": [baseline] if baseline else [],
    }
    arguments = [f"--conform-{name}={v}" for name, values in options.items() for v in values]
    arguments += ["--conform-unpinned"] * unpinned + ["--conform-no-shrink"] * no_shrink
    arguments += ["--conform-keep-going"] * keep_going + ["--conform-onnx-standard"] * onnx_standard
    if junit:
        arguments.append(f"--junitxml={junit}")
    if workers:
        if not (workers.isdigit() or workers == "auto"):
            raise UsageError(f"-n takes a number or auto, not {workers!r}")
        arguments += ["-p", "xdist.plugin", f"-n={workers}", "--dist=worksteal"]
    # Nothing in the current folder or the environment may change what is tested.
    os.environ.pop("PYTEST_ADDOPTS", None)
    os.environ.pop("PYTEST_PLUGINS", None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    packaged = Path(__file__).parents[1] / "_pytest" / "packaged"
    status = pytest.main(
        [
            str(packaged / "conformance.py"),
            *("-c", str(packaged / "pytest.ini"), "--noconftest", "--import-mode=importlib"),
            *(
                "-p",
                "opconform._pytest.plugin",
                "-p",
                "no:cacheprovider",
                "--assert=plain",
                "-v" if verbose else "-q",
                "-rN",
            ),
            *arguments,
        ]
    )
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        print("FAILED: nothing was compared: no test fits these options")
        status = decide([]).exit_code
    raise typer.Exit(min(int(status), BAD_USAGE))
