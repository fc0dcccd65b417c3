"""A process to run kernels in, so that a crash or a hang is only a failed case."""

import contextlib
import os
import resource
import select
import signal
import tempfile
import time
from collections.abc import Iterable, Sequence
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ._errors import describe_error
from ._limits import CASE_SECONDS, WORKER_BYTES
from ._template import Handler, fork, serve_template, try_import

IMPORT_SECONDS = 300
POLL_MILLISECONDS = 50
SHOWN_BYTES = 3000


class Raised(Exception):
    """The handler raised. The worker still runs."""


class Died(Exception):
    """The worker crashed, and is gone."""


class OverLimit(Died):
    """The worker took too much time or memory, and was killed."""


class Worker:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._imports: dict[str, tuple[str | None, str]] = {}
        self._process: tuple[int, Connection] | None = None
        self._template: tuple[int, Connection] | None = None
        self._preloading = False
        # Runtimes print much on invalid input. Only what a failing call prints is shown.
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._start_template()

    def load(self, module: str) -> tuple[str | None, str]:
        """Imports a module for all later calls. Gives why that failed, or None, and its version."""
        if module not in self._imports:
            self.replace()
            self._finish_preloading()
            try:
                self._imports[module] = self._ask_template("import", module)
            except Died:
                self._imports[module] = (f"importing {module} crashes or hangs", "")
        return self._imports[module]

    def preload(self, modules: Iterable[str]) -> None:
        """Has the template import these while the caller goes on, so that `load` is quick."""
        _, connection = self._template or self._start_template()
        with contextlib.suppress(OSError):
            for module in modules:
                self._preloading = True
                connection.send(("preload", module))

    def call(self, *request: Any, patience: float = 1) -> Any:
        """The handler's answer. `patience` multiplies the time limit."""
        pid, connection = self._process or self._start_process()
        self._output.truncate(self._output.seek(0))
        try:
            connection.send(request)
            self._await_answer(pid, connection, CASE_SECONDS.value * patience)
            succeeded, answer = connection.recv()
        except (EOFError, OSError):
            if not self._finish_preloading():
                return self.call(*request, patience=patience)
            raise Died(f"crashed: the process {_describe_exit(self.replace())}") from None
        except BaseException:
            self.replace()
            raise
        if not succeeded:
            raise Raised(answer)
        return answer

    def printed(self) -> str:
        """The start of what the last call wrote to stdout and stderr."""
        return os.pread(self._output.fileno(), SHOWN_BYTES, 0).decode(errors="replace").strip()

    def replace(self) -> int:
        """Ends the process, if there is one, and gives its exit code. The next call starts anew."""
        pid = self._end_process()
        return int(self._ask_template("reap", pid)) if pid and self._finish_preloading() else 0

    def close(self) -> None:
        if not self._preloading:
            with contextlib.suppress(Died):
                self.replace()
        self._stop_template()
        self._output.close()

    def _finish_preloading(self) -> bool:
        """False if an import ended the template. `load` will say which, and no case is to blame."""
        if self._preloading:
            self._preloading = False
            try:
                self._ask_template("import", "sys")
            except Died:
                return False
        return True

    def _end_process(self) -> int | None:
        if self._process is None:
            return None
        (pid, connection), self._process = self._process, None
        _kill(pid)
        connection.close()
        return pid

    def _await_answer(self, pid: int, connection: Connection, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        readable = select.poll()
        readable.register(connection, select.POLLIN)
        while not readable.poll(POLL_MILLISECONDS):
            if _resident_bytes(pid) - self._inherited_bytes > WORKER_BYTES.value:
                raise OverLimit(f"ran out of memory: it went over {WORKER_BYTES}")
            if time.monotonic() > deadline:
                raise OverLimit(f"hung: it timed out at {CASE_SECONDS}")

    def _start_template(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        output = self._output.fileno()
        self._template = fork(lambda: serve_template(theirs, self._handler, output), ours), ours
        theirs.close()
        for module, (problem, _) in self._imports.items():
            if problem is None:
                self._ask_template("import", module)
        return self._template

    def _stop_template(self) -> None:
        self._preloading = False
        self._end_process()
        if self._template is not None:
            (pid, connection), self._template = self._template, None
            _kill(pid)
            connection.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _start_process(self) -> tuple[int, Connection]:
        self._finish_preloading()
        ours, theirs = Pipe()
        with theirs:
            self._process = self._ask_template("fork", None, theirs), ours
        assert self._template is not None
        self._inherited_bytes = _resident_bytes(self._template[0])
        return self._process

    def _ask_template(self, verb: str, argument: Any, handle: Connection | None = None) -> Any:
        pid, connection = self._template or self._start_template()
        try:
            connection.send((verb, argument))
            if handle:
                reduction.send_handle(connection, handle.fileno(), pid)
            if not connection.poll(IMPORT_SECONDS):
                raise TimeoutError
            return connection.recv()
        except BaseException as error:
            self._stop_template()
            if isinstance(error, EOFError | OSError):
                raise Died("crashed: the process that starts workers is gone") from None
            raise


class InProcess(Worker):
    """Runs the handler in the caller, unprotected, for where a fork cannot work."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def printed(self) -> str:
        return ""

    def replace(self) -> int:
        return 0

    def close(self) -> None:
        pass

    def preload(self, modules: Iterable[str]) -> None:
        pass

    def load(self, module: str) -> tuple[str | None, str]:
        return try_import(module)

    def call(self, *request: Any, patience: float = 1) -> Any:
        try:
            return self._handler(*request)
        except Exception as error:
            raise Raised(describe_error(error)) from error


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _resident_bytes(pid: int) -> int:
    """Zero where there is no /proc."""
    try:
        fields: Sequence[str] = Path(f"/proc/{pid}/statm").read_text().split()
    except OSError:
        return 0
    return int(fields[1]) * resource.getpagesize()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for want of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)}){hint}"
