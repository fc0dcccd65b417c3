"""Showing the whole message of a fault once, and not for each of its dtypes and checks."""

from collections.abc import Generator

import pytest

from opconform._report.faults import faults


class HiddenRepeats:
    """A pytest plugin that shows a fault once, and not for each of its results.

    It hides them only while pytest prints its section of failures, and not with -v.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._all: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_hide(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        failed = terminalreporter.stats.get("failed", [])
        self._all = list(failed)
        records = [x.conform["record"] for x in failed if "record" in _parcel(x)]
        repeats = [record for group in faults(records) for record in group[1:]]
        if self._config.get_verbosity() <= 0:
            failed[:] = [x for x in failed if _parcel(x).get("record") not in repeats]
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        failed = terminalreporter.stats.get("failed", [])
        if hidden := len(self._all) - len(failed):
            terminalreporter.line(f"{hidden} more fail like those above. -v shows them in full.")
        failed[:] = self._all


def _parcel(report: pytest.TestReport) -> dict[str, object]:
    return getattr(report, "conform", None) or {}
