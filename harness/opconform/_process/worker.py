"""A process to run users' code in, so that a crash or a hang is only the answer to one call."""

import contextlib
import math
import os
import resource
import select
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from opconform._spec.errors import UsageError, describe_error
from opconform._spec.limits import CASE_SECONDS, WORKER_BYTES

from .deadline import require_time
from .errors import OutOfMemory, OverLimit, Raised, WorkerCrash
from .messages import receive, send
from .serving import Compiling, Copy, Handler, NewImports
from .template import Imported, Template, kill, shared_interpreter, try_import

T = TypeVar("T")
Patience = float | Callable[[], float]  # A function is called only for a slow answer.

POLL_MILLISECONDS = 20
SHOWN_BYTES = 3000
LONGEST_COMPILATION = 1800  # In seconds. Past that, it is the compiler that hangs.
COPY_PATIENCE = 15  # For loading a copy, with its weights and libraries.
CANNOT_COPY = (
    "the code under test cannot run in a worker. A fork of this process would not work, since it "
    "has started a device, autograd's threads or a thread pool, and copying the code to a new "
    "interpreter raised {}\nMake that object inside the function, or install the module that has "
    "it, or call opconform earlier. Or pass in_process=True (in pytest, --conform-in-process), and "
    "a crash will then end this process."
)


class Start(Enum):
    """Where a worker's process comes from."""

    FORK = auto()  # It is quick, and has all that the caller had when the Worker was made.
    NEW_INTERPRETER = auto()  # It gets a pickled copy of the handler.
    IN_PROCESS = auto()  # There is none: the caller runs the handler, unprotected.

    @property
    def on_the_cpu(self) -> "Start":
        """For code that needs no device, autograd or threads of the caller's, a fork will do."""
        return Start.FORK if self is Start.NEW_INTERPRETER else self


class Worker:
    """A child process that answers calls with `handler`. One that dies is replaced.

    Workers that come from a new interpreter share it if they have the same `runtime`.
    """

    def __init__(self, handler: Handler, start: Start = Start.FORK, runtime: str = "torch") -> None:
        self.start, self._handler = start, handler
        self._process: tuple[int, Connection] | None = None
        self._ahead: Sequence[Any] | None = None
        self._imports: dict[str, Imported] = {}
        self._needed_later: list[Sequence[str]] = []
        self._copy = _copy_of(handler) if start is Start.NEW_INTERPRETER else None
        # Runtimes print much on invalid input. Only what a failing call prints is shown.
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        if start is not Start.IN_PROCESS:
            self._template = shared_interpreter(runtime) if self._copy else Template(handler)
        if self._copy:
            ours = [name for name in sys.modules if name.startswith(("opconform._", "ml_dtypes"))]
            self._template.preload([runtime] * (runtime in sys.modules) + ours)

    @property
    def is_importing(self) -> bool:
        """Whether a call would have to wait."""
        return self.start is not Start.IN_PROCESS and not self._process and self._template.is_busy

    def load(self, module: str) -> Imported:
        """Imports a module for all later calls."""
        if module not in self._imports:
            self.replace()
            is_here = self.start is Start.IN_PROCESS
            self._imports[module] = try_import(module) if is_here else self._template.load(module)
        return self._imports[module]

    def preload(self, groups: Iterable[Sequence[str]]) -> None:
        """Imports in the background: the first group now, and one more as each process starts."""
        if self.start is not Start.IN_PROCESS:
            self._needed_later = list(groups)
            self._preload_next()

    def send_ahead(self, *request: Any) -> None:
        """Lets it start on the next `call`, which must have these very objects to be spared."""
        if self._process and self._ahead is None:
            with contextlib.suppress(OSError):  # The call will find what is wrong.
                self._send(request)
                self._ahead = request

    def call(self, *request: Any, patience: Patience = 1, memory: float | None = None) -> Any:
        """The handler's answer. Raises Raised, WorkerCrash or OutOfTime.

        `patience` multiplies the limit on time, and `memory` replaces that on bytes.
        """
        require_time()
        if self.start is Start.IN_PROCESS:
            answer = self._answer_here(request)
        else:
            answer = self._answer_there(request, patience, memory or WORKER_BYTES.value)
        if not isinstance(answer, Raised):
            return answer
        if answer.spoils_device:
            self.replace()
        if answer.is_device_crash:
            raise WorkerCrash(f"crashed on the GPU: {answer}".splitlines()[0])
        raise answer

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
            with contextlib.suppress(WorkerCrash):
                self._template.reap(pid)
        if self.start is Start.FORK:
            self._template.stop()
        self._output.close()

    def _answer_here(self, request: Sequence[Any]) -> Any:
        try:
            return self._handler(*request)
        except Exception as error:
            return Raised.of(error)

    def _answer_there(self, request: Sequence[Any], patience: Patience, memory: float) -> Any:
        ahead, self._ahead = self._ahead, None
        is_sent = ahead is not None and list(map(id, ahead)) == list(map(id, request))
        if ahead is not None and not is_sent:
            self.replace()
        pid, connection = self._process or self._start_process()
        try:
            if not is_sent:
                self._send(request)
            return self._await_answer(pid, connection, patience, memory)
        except (EOFError, OSError):
            if self._template.finish_preloading():
                raise WorkerCrash(f"crashed: the process {_ending(self.replace())}") from None
            self._end_process()  # An import crashed, and this call is not to blame.
            return self._answer_there(request, patience, memory)
        except BaseException:
            self.replace()
            raise

    def _send(self, request: Sequence[Any]) -> None:
        assert self._process is not None
        self._output.truncate(self._output.seek(0))
        send(self._process[1], request)

    def _start_process(self) -> tuple[int, Connection]:
        self._process = process = self._template.fork(self._output.fileno())
        self._bytes_at_start = 0
        if self._copy:
            try:
                self.call(self._copy, patience=COPY_PATIENCE, memory=math.inf)
            except (Raised, WorkerCrash) as error:
                self.replace()
                raise UsageError(CANNOT_COPY.format(error)) from None
        self._bytes_at_start = _own_bytes(process[0])
        self._preload_next()
        return process

    def _end_process(self) -> int | None:
        if self._process is None:
            return None
        (pid, connection), self._process, self._ahead = self._process, None, None
        kill(pid)
        connection.close()
        return pid

    def _preload_next(self) -> None:
        if self._needed_later:
            self._template.preload(self._needed_later.pop(0))

    def _await_answer(
        self, pid: int, connection: Connection, patience: Patience, memory: float
    ) -> Any:
        """The time counts from when the call was last seen compiling."""
        start = since = time.monotonic()
        readable = select.poll()
        readable.register(connection, select.POLLIN)
        while True:
            has_message = readable.poll(POLL_MILLISECONDS)
            # After quick calls too, which may each leak a little.
            if _own_bytes(pid) - self._bytes_at_start > memory:
                raise OutOfMemory(f"ran out of memory: it went over {WORKER_BYTES.scaled(memory)}")
            if has_message:
                if isinstance(answer := receive(connection), NewImports):
                    self._template.wanted += answer
                elif not isinstance(answer, Compiling):
                    return answer
                since = min(time.monotonic(), start + LONGEST_COMPILATION)
            require_time()
            seconds = CASE_SECONDS.value * (patience() if callable(patience) else patience)
            if time.monotonic() > since + seconds:
                raise OverLimit(f"hung: it timed out at {CASE_SECONDS.scaled(seconds)}")


def in_a_worker(function: Callable[[], T], start: Start, **limits: float) -> T:
    """Calls the function once, in a worker of its own. Its UsageError is raised here."""

    def answer() -> T | UsageError:
        try:
            return function()
        except UsageError as error:
            return error

    with contextlib.closing(Worker(answer, start)) as worker:
        found: T | UsageError = worker.call(**limits)
    if isinstance(found, UsageError):
        raise found
    return found


def _copy_of(handler: Handler) -> Copy:
    from .pickling import pickled_by_value

    try:
        pickled = pickled_by_value(handler)
    except Exception as error:
        raise UsageError(CANNOT_COPY.format(describe_error(error))) from error
    return Copy(pickled, dict(os.environ), list(map(str, sys.path)), str(Path.cwd()))


def _own_bytes(pid: int) -> int:
    """Its resident memory less mapped files, such as CUDA's libraries. Zero without /proc."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:  # noqa: PTH123  It is hot.
            _, resident, mapped, *_ = file.read(256).split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(mapped)) * resource.getpagesize()


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for want of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)}){hint}"
