"""The pytest plugin. It loads in every project, so it imports the rest only on meeting a suite."""

from __future__ import annotations

import json
import secrets
import tempfile
from collections.abc import Generator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pytest

from opconform._api.suite import Suite
from opconform._run.settings import PROFILES, SURROUNDINGS, Surroundings

if TYPE_CHECKING:
    from .run import Run

SEED = pytest.StashKey[int]()
CHECKED = pytest.StashKey[Surroundings]()
SHARED = pytest.StashKey[tempfile.TemporaryDirectory[str]]()
RUN_PLUGIN = "opconform-run"
_REPEATED = {
    "backend": "test only this backend",
    "require": "fail unless this backend compares something",
    "operator": "test only this operator",
    "dtype": "test only this dtype",
    "check": "run only this check",
    "plugin": "import this module of operators and backends",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opconform").addoption
    for name, text in _REPEATED.items():
        add(
            f"--conform-{name}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"{text} (repeats)",
        )
    add("--conform-profile", default="default", metavar="NAME", help=" | ".join(PROFILES))
    add("--conform-seed", type=int, metavar="N", help="default: 0, or a fresh one for nightly")
    add("--conform-report", metavar="DIR", help="write report.json, report.html and failures here")
    add("--conform-shard", metavar="I/N", help="run part I of N, for `opconform merge`")
    add("--conform-baseline", metavar="REPORT.json", help="fail only for what is worse than there")
    add("--conform-onnx-standard", action="store_true", help="test only ONNX's standard operators")
    add("--conform-keep-going", action="store_true", help="run a check's cases after one fails")
    add("--conform-no-shrink", action="store_true", help="report each failure as it was found")
    add("--conform-in-process", action="store_true", help="run kernels here, unprotected")
    add("--conform-unpinned", action="store_true", help="let known failures fail")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "operator(*names): `-k NAME` selects this test too")
    seed = getattr(config, "workerinput", {}).get("conform_seed", config.option.conform_seed)
    if seed is None:
        seed = secrets.randbelow(2**31) if config.option.conform_profile == "nightly" else 0
    config.stash[SEED] = seed
    config.pluginmanager.register(_Receiver(config))


def pytest_sessionstart(session: pytest.Session) -> None:
    option = session.config.option
    if any(
        getattr(option, f"conform_{name}")
        for name in (*_REPEATED, "report", "shard", "baseline", "onnx_standard")
    ) or (option.conform_profile != "default"):
        _run(session.config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["conform_seed"] = node.config.stash[SEED]
    if SHARED not in node.config.stash:
        node.config.stash[SHARED] = folder = tempfile.TemporaryDirectory(prefix="opconform-")
        node.config.add_cleanup(folder.cleanup)
    node.workerinput["conform_shared"] = node.config.stash[SHARED].name
    node.workerinput["conform_folder"] = str(node.config.invocation_params.dir)
    if node.config.option.conform_baseline:  # The run may have replaced the file by now.
        node.workerinput["conform_baseline"] = json.dumps(asdict(_run(node.config).baseline))  # type: ignore[arg-type]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Collector, name: str, obj: object
) -> list[pytest.Item] | None:
    # Not isinstance, which would wake any lazy proxy that the module holds.
    return (
        _run(collector.config).items(collector, name, obj.operators) if type(obj) is Suite else None
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    config = item.config
    surroundings = item.stash[CHECKED] = Surroundings(
        config.option.conform_profile, config.stash[SEED]
    )
    surroundings.keep_going = config.option.conform_keep_going
    if config.option.conform_report:
        surroundings.failure_folder = _run(config).failure_folder
    token = SURROUNDINGS.set(surroundings)
    try:
        return (yield)
    finally:
        SURROUNDINGS.reset(token)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, pytest.TestReport]:
    """Adds what the test's calls of `check` found."""
    report = yield
    checked = item.stash[CHECKED].reports if report.when == "call" and CHECKED in item.stash else []
    if checked and item.config.option.conform_report:
        from .items import parcel_of

        report.conform_checks = [parcel_of(result) for x in checked for result in x.results]
    if report.passed and (lines := [line for x in checked if x for line in x._shortfalls()]):
        report.conform_shortfalls = lines
    if report.failed and hasattr(report.longrepr, "addsection"):
        for failed in (x for x in checked if not x):
            report.longrepr.addsection("opconform.check", repr(failed))  # pytest shortens a repr.
    checked.clear()
    return report


class _Receiver:
    """Takes what tests send. An xdist controller learns of a suite from its first result."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._shortfalls: dict[str, list[str]] = {}

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._shortfalls:
            terminalreporter.section("opconform.check: passed on less than its whole plan")
        for test, lines in sorted(self._shortfalls.items()):
            terminalreporter.line("\n  ".join([test, *lines]))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if lines := getattr(report, "conform_shortfalls", None):
            self._shortfalls[report.nodeid] = lines
        for parcel in getattr(report, "conform_checks", ()):
            _run(self._config).receive(parcel, report.nodeid)
        if record := getattr(report, "conform", None):
            _run(self._config).receive(record)
        elif report.failed and (run := self._config.pluginmanager.get_plugin(RUN_PLUGIN)):
            run.other_failures.append(report.nodeid)


def _run(config: pytest.Config) -> Run:
    from .run import Run

    run = config.pluginmanager.get_plugin(RUN_PLUGIN)
    if not isinstance(run, Run):
        config.pluginmanager.register(run := Run(config, config.stash[SEED]), RUN_PLUGIN)
    return run
