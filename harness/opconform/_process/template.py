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
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from opconform._spec.errors import describe_error

from .errors import WorkerCrash
from .gpus import cuda_is_started, keep_cuda_unstarted
from .serving import Handler, flush_output, serve_calls

IMPORT_SECONDS = 300
PR_SET_PDEATHSIG = 1
ENTRY = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"
READ_ON_IMPORT = ("CUDA", "LD_", "OMP_", "PYTHONPATH", "TORCH", "TRITON")
CONNECTION = 0  # The file descriptor on which a new interpreter is reached.

_of_this_thread = threading.local()  # A template dies with the thread that started it.


class Imported(NamedTuple):
    """What came of importing a module."""

    problem: str | None
    version: str = ""
    is_absent: bool = False  # With any other problem it is installed, but broken.


class Template:
    """The process that workers are forked from. If it dies, the next request starts another.

    With a handler it is a fork of the caller, and its workers inherit that. Without one it is a new
    interpreter.
    """

    def __init__(self, handler: Handler | None) -> None:
        self._handler = handler
        self._imported: dict[str, None] = {}
        self._process: tuple[int, Connection] | None = None
        self._is_preloading = False
        self.wanted: list[str] = []  # Modules to import before the next fork.
        self._started()

    @property
    def is_busy(self) -> bool:
        return self._is_preloading and not self._started()[1].poll()

    def load(self, module: str) -> Imported:
        try:
            imported: Imported = self._ask("import", module)
        except WorkerCrash:
            return Imported(f"importing {module} crashes or hangs")
        if imported.problem is None:
            self._imported[module] = None
        return imported

    def preload(self, modules: Sequence[str]) -> None:
        """Starts on these and returns at once, so that a later `load` is quick."""
        self.finish_preloading()
        with contextlib.suppress(OSError):
            self._started()[1].send(("preload", modules, self._path))
            self._is_preloading = True

    def finish_preloading(self) -> bool:
        """False if that ended the template, and its worker with it. `load` will find the module."""
        if self._is_preloading:
            self._is_preloading = False
            try:
                with self._talking() as connection:
                    _receive(connection)
            except WorkerCrash:
                return False
        return True

    def fork(self, output: int) -> tuple[int, Connection]:
        """Starts a worker that prints to this file."""
        if self.wanted:
            self.preload(self.wanted)
            self.wanted = []
        ours, theirs = Pipe()
        with theirs:
            return self._ask("fork", None, theirs.fileno(), output), ours

    def reap(self, pid: int) -> int:
        """The exit code of a worker that has been killed."""
        return int(self._ask("reap", pid)) if self.finish_preloading() and self._process else 0

    def stop(self) -> None:
        self._is_preloading = False
        if self._process is not None:
            (pid, connection), self._process = self._process, None
            kill(pid)
            connection.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    @property
    def _path(self) -> list[str]:
        return list(map(str, sys.path))

    def _started(self) -> tuple[int, Connection]:
        if self._process is None:
            ours, theirs = Pipe()
            with theirs:
                self._process = self._launch(ours, theirs), ours
            for module in self._imported:
                self._ask("import", module)
        return self._process

    def _launch(self, ours: Connection, theirs: Connection) -> int:
        if self._handler:
            return _fork(lambda: _serve_template(theirs, self._handler), ours)
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-c", ENTRY, *self._path],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), CONNECTION)],
            setpgroup=0,
        )

    def _ask(self, verb: str, argument: Any, *files: int) -> Any:
        self.finish_preloading()
        with self._talking() as connection:
            connection.send((verb, argument, self._path))
            for file in files:
                reduction.send_handle(connection, file, self._started()[0])
            return _receive(connection)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[Connection]:
        try:
            yield self._started()[1]
        except BaseException as error:
            self.stop()
            if isinstance(error, EOFError | OSError):
                raise WorkerCrash("crashed: the process that starts workers is gone") from None
            raise


def shared_interpreter(runtime: str) -> Template:
    """It lasts as long as this thread, since importing a runtime takes seconds."""
    templates: dict[object, Template] = vars(_of_this_thread).setdefault("templates", {})
    settings = [item for item in os.environ.items() if item[0].startswith(READ_ON_IMPORT)]
    if (key := (os.getpid(), runtime, *sorted(settings))) not in templates:
        templates[key] = Template(None)
    return templates[key]


def _receive(connection: Connection) -> Any:
    if not connection.poll(IMPORT_SECONDS):
        raise TimeoutError
    return connection.recv()


def kill(pid: int) -> None:
    """With all that it has started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _fork(serve: Callable[[], None], parent_end: Connection) -> int:
    with contextlib.suppress(OSError):
        flush_output()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        # Its own group, so that whatever it starts is killed with it.
        with contextlib.suppress(ProcessLookupError):
            os.setpgid(pid, pid)
        return pid
    try:
        parent_end.close()
        _die_with_parent()
        serve()
    finally:
        os._exit(0)  # Destructors of inherited objects may hang, and are the parent's to run.


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def main() -> None:
    """The program of a new interpreter."""
    _die_with_parent()
    connection = Connection(os.dup(CONNECTION))
    os.dup2(os.open(os.devnull, os.O_RDONLY), CONNECTION)
    try:
        _serve_template(connection, None)
    finally:
        os._exit(0)


def _serve_template(connection: Connection, handler: Handler | None) -> None:
    keep_cuda_unstarted()
    _print_to(os.open(os.devnull, os.O_WRONLY))
    sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="replace")  # noqa: SIM115
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    warnings.simplefilter("ignore")  # The caller's filters could turn them into failures.
    gc.disable()  # Imports make little garbage, and searching for it is a third of their time.
    # A second try at a broken module may find half of it, so the first answer stands.
    imported = functools.cache(lambda module, path: try_import(module))
    had_cuda = cuda_is_started()
    while True:
        verb, argument, sys.path[:] = connection.recv()
        if verb == "preload":
            found = [imported(module, tuple(sys.path)) for module in argument]
            if cuda_is_started() and not had_cuda:
                return  # No fork of it could use CUDA. The next template will do without these.
            connection.send(found)
        elif verb == "import":
            connection.send(imported(argument, tuple(sys.path)))
        elif verb == "reap":
            connection.send(_exit_code(argument))
        else:
            connection.send(_fork_worker(connection, handler))


def _fork_worker(connection: Connection, handler: Handler | None) -> int:
    theirs, output = (reduction.recv_handle(connection) for _ in range(2))

    def serve() -> None:
        _print_to(output)
        serve_calls(Connection(theirs), handler)

    try:
        return _fork(serve, connection)
    finally:
        os.close(theirs)
        os.close(output)


def _print_to(file: int) -> None:
    os.dup2(file, 1)
    os.dup2(file, 2)


def _exit_code(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # It was a worker of an earlier template.
        return 0


def try_import(module: str) -> Imported:
    try:
        return Imported(None, str(getattr(importlib.import_module(module), "__version__", "")))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            return Imported(f"{error.name} is not installed", is_absent=True)
        return Imported(f"importing {module} raised {describe_error(error)}")
