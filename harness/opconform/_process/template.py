"""A process that imports a runtime once and forks each worker, so that replacing one is cheap."""

import contextlib
import ctypes
import faulthandler
import functools
import gc
import importlib
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from opconform._spec.errors import describe_error, outside_frames

from .gpus import keep_cuda_unstarted

IMPORT_SECONDS = 300
PR_SET_PDEATHSIG = 1

Handler = Callable[..., Any]


class Imported(NamedTuple):
    """What came of importing a module."""

    problem: str | None
    version: str = ""
    is_absent: bool = False  # With any other problem it is installed, but broken.


class Died(Exception):
    """The worker crashed, and is gone."""


class Template:
    """The process that workers are forked from. If it dies, the next request starts another."""

    def __init__(self, handler: Handler, output: int) -> None:
        self._handler, self._output = handler, output
        self.imports: dict[str, Imported] = {}
        self._process: tuple[int, Connection] | None = None
        self._is_preloading = False
        self._started()

    @property
    def pid(self) -> int:
        return self._started()[0]

    @property
    def is_busy(self) -> bool:
        return self._is_preloading and not self._started()[1].poll()

    def load(self, module: str) -> None:
        """Notes in `imports` what came of it."""
        try:
            self.imports[module] = self._ask("import", module)
        except Died:
            self.imports[module] = Imported(f"importing {module} crashes or hangs")

    def preload(self, modules: Sequence[str]) -> None:
        """Starts on these and returns at once, so that a later `load` is quick."""
        self.finish_preloading()
        with contextlib.suppress(OSError):
            self._started()[1].send(("preload", modules))
            self._is_preloading = True

    def finish_preloading(self) -> bool:
        """False if that ended the template, and its worker with it. `load` will find the module."""
        if self._is_preloading:
            self._is_preloading = False
            try:
                with self._talking() as connection:
                    _receive(connection)
            except Died:
                return False
        return True

    def fork(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        with theirs:
            return self._ask("fork", None, theirs), ours

    def reap(self, pid: int) -> int:
        """The exit code of a worker that has been killed."""
        return int(self._ask("reap", pid)) if self.finish_preloading() else 0

    def stop(self) -> None:
        self._is_preloading = False
        if self._process is not None:
            (pid, connection), self._process = self._process, None
            kill(pid)
            connection.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _started(self) -> tuple[int, Connection]:
        if self._process is None:
            ours, theirs = Pipe()
            with theirs:
                self._process = self._launch(ours, theirs), ours
            for module, imported in self.imports.items():
                if imported.problem is None:
                    self._ask("import", module)
        return self._process

    def _launch(self, ours: Connection, theirs: Connection) -> int:
        return _fork(lambda: serve_template(theirs, self._handler, self._output), ours)

    def _ask(self, verb: str, argument: Any, handle: Connection | None = None) -> Any:
        self.finish_preloading()
        with self._talking() as connection:
            connection.send((verb, argument))
            if handle:
                reduction.send_handle(connection, handle.fileno(), self.pid)
            return _receive(connection)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[Connection]:
        try:
            yield self._started()[1]
        except BaseException as error:
            self.stop()
            if isinstance(error, EOFError | OSError):
                raise Died("crashed: the process that starts workers is gone") from None
            raise


def _receive(connection: Connection) -> Any:
    if not connection.poll(IMPORT_SECONDS):
        raise TimeoutError
    return connection.recv()


def kill(pid: int) -> None:
    """With all that it has started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _fork(serve: Callable[[], None], parent_end: Connection) -> int:
    _flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        # Its own group, so that whatever it starts is killed with it.
        with contextlib.suppress(ProcessLookupError):
            os.setpgid(pid, pid)
        return pid
    try:
        parent_end.close()
        die_with_parent()
        serve()
    finally:
        os._exit(0)  # Destructors of inherited objects may hang, and are the parent's to run.


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def serve_template(connection: Connection, handler: Handler, output: int) -> None:
    keep_cuda_unstarted()
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="replace")  # noqa: SIM115
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    warnings.simplefilter("ignore")  # The caller's filters could turn them into failures.
    gc.disable()  # Imports make little garbage, and searching for it is a third of their time.
    imported = functools.cache(try_import)
    while True:
        verb, argument = connection.recv()
        if verb == "preload":
            connection.send(list(map(imported, argument)))
        elif verb == "import":
            connection.send(imported(argument))
        elif verb == "reap":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            with Connection(reduction.recv_handle(connection)) as theirs:
                pid = _fork(lambda: _serve_calls(theirs, handler), connection)
            connection.send(pid)


def _serve_calls(connection: Connection, handler: Handler) -> None:
    gc.freeze()  # Or each collection would visit, and so copy, all that was inherited.
    gc.enable()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Or it hangs in the thread pool that it inherited.
    while True:
        request = connection.recv()
        try:
            answer = True, handler(*request)
        except BaseException as error:
            answer = False, (describe_error(error), outside_frames(error))
        _flush()
        connection.send(answer)


def try_import(module: str) -> Imported:
    try:
        return Imported(None, str(getattr(importlib.import_module(module), "__version__", "")))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            return Imported(f"{error.name} is not installed", is_absent=True)
        return Imported(f"importing {module} raised {describe_error(error)}")


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(ValueError, OSError):
            stream.flush()
