"""A process to run kernels in, so that a crash or a hang is only a failed case."""

import contextlib
import os
import resource
import select
import signal
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from opconform._spec.errors import describe_error, outside_frames
from opconform._spec.limits import CASE_SECONDS, WORKER_BYTES

from .gpus import is_cuda_error
from .pace import Pace
from .template import Died, Handler, Imported, Template, kill, try_import

POLL_MILLISECONDS = 50
SHOWN_BYTES = 3000
COMPILING_PATIENCE = 5


class Raised(Exception):
    """The handler raised."""

    def __init__(self, description: str, frames: str = "") -> None:
        super().__init__(description)
        self.frames = frames


class OverLimit(Died):
    """The worker took too much time or memory, and was killed."""


class Worker:
    """A child process that answers calls with `handler`. One that dies is replaced."""

    warning: str | None = None  # Why the caller is not protected, where it is not.
    seconds = 0.0  # Spent in `timed_call`.
    _first_calls: Mapping[Hashable, float] = {}  # Their seconds, by kind.

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._process: tuple[int, Connection] | None = None
        self._needed_later: list[Sequence[str]] = []
        # Runtimes print much on invalid input. Only what a failing call prints is shown.
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._template = self._new_template(self._output.fileno())

    @cached_property
    def paces(self) -> Mapping[Hashable, Pace]:
        """By the kind of call, since a backward pass may be far slower."""
        return defaultdict(Pace)

    @property
    def is_importing(self) -> bool:
        """Whether a call would have to wait."""
        return self._process is None and self._template.is_busy

    def load(self, module: str) -> Imported:
        """Imports a module for all later calls."""
        if module not in self._template.imports:
            self.replace()
            self._template.load(module)
        return self._template.imports[module]

    def preload(self, groups: Iterable[Sequence[str]]) -> None:
        """Imports in the background: the first group now, and one more as each process starts."""
        self._needed_later = list(groups)
        self._preload_next()

    def call(self, *request: Any, patience: float = 1) -> Any:
        """The handler's answer. `patience` multiplies the time limit."""
        pid, connection = self._process or self._start_process()
        self._output.truncate(self._output.seek(0))
        try:
            connection.send(request)
            self._await_answer(pid, connection, CASE_SECONDS.value * patience)
            succeeded, answer = connection.recv()
        except (EOFError, OSError):
            if self._template.finish_preloading():
                raise Died(f"crashed: the process {_describe_exit(self.replace())}") from None
            self._end_process()  # An import crashed, and this call is not to blame.
            return self.call(*request, patience=patience)
        except BaseException:
            self.replace()
            raise
        if succeeded:
            return answer
        if is_cuda_error(answer[0]):
            self.replace()
        raise _raised(*answer)

    def timed_call(self, *request: Any, patience: float, compiles: Hashable | None) -> Any:
        """As `call`. A kernel may compile itself for each value of `compiles`, unless that is None.

        So the first such call gets more time, and later ones more by twice what the first took.
        """
        start, first = time.monotonic(), self._first_calls.get(compiles)
        if compiles is not None:
            patience += COMPILING_PATIENCE if first is None else 2 * first / CASE_SECONDS.value
        self._first_calls = {compiles: 0.0, **self._first_calls}
        try:
            answer = self.call(*request, patience=patience)
        finally:
            self.seconds += time.monotonic() - start
        if first is None:
            self._first_calls = {**self._first_calls, compiles: time.monotonic() - start}
        return answer

    def printed(self) -> str:
        """The start of what the last call wrote to stdout and stderr."""
        return os.pread(self._output.fileno(), SHOWN_BYTES, 0).decode(errors="replace").strip()

    def replace(self) -> int:
        """Ends the process, if there is one, and gives its exit code. The next call starts anew."""
        pid = self._end_process()
        return self._template.reap(pid) if pid else 0

    def close(self) -> None:
        pid = self._end_process()
        if pid and not self._template.is_busy:
            with contextlib.suppress(Died):
                self._template.reap(pid)
        self._template.stop()
        self._output.close()

    def _new_template(self, output: int) -> Template:
        return Template(self._handler, output)

    def _start_process(self) -> tuple[int, Connection]:
        self._process = self._template.fork()
        self._inherited_bytes = _resident_bytes(self._template.pid)
        self._preload_next()
        return self._process

    def _end_process(self) -> int | None:
        if self._process is None:
            return None
        (pid, connection), self._process = self._process, None
        kill(pid)
        connection.close()
        return pid

    def _preload_next(self) -> None:
        if self._needed_later:
            self._template.preload(self._needed_later.pop(0))

    def _await_answer(self, pid: int, connection: Connection, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        readable = select.poll()
        readable.register(connection, select.POLLIN)
        while True:
            is_answered = readable.poll(POLL_MILLISECONDS)
            # After quick calls too, which may each leak a little.
            if _resident_bytes(pid) - self._inherited_bytes > WORKER_BYTES.value:
                raise OverLimit(f"ran out of memory: it went over {WORKER_BYTES}")
            if is_answered:
                return
            if time.monotonic() > deadline:
                raise OverLimit(f"hung: it timed out at {CASE_SECONDS}")


class InProcess(Worker):
    """Runs the handler in the caller, unprotected, for where a fork cannot work."""

    warning = "the kernel ran in this process, unprotected"

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def printed(self) -> str:
        return ""

    def replace(self) -> int:
        return 0

    def close(self) -> None:
        pass

    def load(self, module: str) -> Imported:
        return try_import(module)

    def call(self, *request: Any, patience: float = 1) -> Any:
        try:
            return self._handler(*request)
        except Exception as error:
            raise _raised(describe_error(error), outside_frames(error)) from error


WorkerType = Callable[[Handler], Worker]


def _raised(description: str, frames: str) -> Raised | Died:
    """A fault on the GPU is a crash. An assertion there is how a kernel refuses its input."""
    if is_cuda_error(description) and "device-side assert" not in description:
        return Died(f"crashed on the GPU: {description}".splitlines()[0])
    return Raised(description, frames)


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
