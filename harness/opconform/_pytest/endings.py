"""Keeping a pytest run that ends badly from leaving files that show a pass."""

import signal
import threading
from collections.abc import Sequence

import pytest

from opconform._report.folder import set_junit_aside


def interrupt_on_sigterm(config: pytest.Config) -> None:
    """CI systems stop a job with it, and pytest would die with nothing written."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(_restore_sigterm)


def _restore_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def clear_junit(config: pytest.Config) -> None:
    if path := getattr(config.option, "xmlpath", None):
        set_junit_aside(config.invocation_params.dir / path)


def fail_junit(config: pytest.Config, problems: Sequence[str]) -> None:
    """Adds an error to the JUnit file, in which every test may have passed."""
    for plugin in config.pluginmanager.get_plugins():
        if problems and type(plugin).__name__ == "LogXML":  # pytest does not export the class.
            plugin.pytest_internalerror("\n".join(problems))
