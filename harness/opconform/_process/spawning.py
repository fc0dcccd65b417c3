"""Workers that descend from a fresh interpreter, for a caller whose forks would not work."""

import functools
import os
import pickle
import sys
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from opconform._spec.errors import describe_error

from .gpus import is_cuda_error
from .pickling import pickled_by_value
from .template import Handler, Imported, Template, die_with_parent, serve_template
from .worker import InProcess, Raised, Worker, WorkerType

ENTRY = "import sys; sys.path[:] = sys.argv[1:]; from {0} import main; main()"
CONNECTION = 0  # The file descriptor on which the fresh interpreter is reached.


class SpawnedWorker(Worker):
    """Runs a pickled copy of the handler, or `fallback` where a copy does not do what it does."""

    def __init__(self, handler: Handler, fallback: WorkerType = InProcess) -> None:
        self._original = functools.partial(fallback, handler)
        self._genuine_errors: set[str] = set()
        try:
            pickled = pickled_by_value(handler)
        except Exception as error:
            self._use(self._original(), f"it cannot be pickled ({describe_error(error)})")
        else:
            self._worker: Worker = _CopyWorker(functools.partial(_call_pickled, pickled))

    @property
    def is_importing(self) -> bool:
        return isinstance(self._worker, _CopyWorker) and self._worker.is_importing

    def load(self, module: str) -> Imported:
        return self._worker.load(module)

    def preload(self, groups: Iterable[Sequence[str]]) -> None:
        if isinstance(self._worker, _CopyWorker):
            self._worker.preload(groups)

    def printed(self) -> str:
        return self._worker.printed()

    def replace(self) -> int:
        return self._worker.replace()

    def close(self) -> None:
        self._worker.close()

    def call(self, *request: Any, patience: float = 1) -> Any:
        try:
            return self._worker.call(*request, patience=patience)
        except Raised as error:
            kind = str(error).partition(":")[0]
            if self.warning or kind in self._genuine_errors or is_cuda_error(str(error)):
                raise
            self._genuine_errors.add(kind)
            reason = f"a copy of it raised {error}".splitlines()[0]
        # The copy may lack what the caller has loaded or registered, so the original decides.
        original = self._original()
        try:
            answer = original.call(*request, patience=patience)
        except BaseException:
            original.close()
            raise
        self._worker.close()
        self._use(original, reason)
        return answer

    def _use(self, fallback: Worker, reason: str) -> None:
        self._worker = fallback
        self.warning = f"{fallback.warning}: a fork would not work, and {reason}"


class _CopyWorker(Worker):
    def _new_template(self, output: int) -> Template:
        return _SpawnedTemplate(self._handler, output)


class _SpawnedTemplate(Template):
    def _launch(self, ours: Connection, theirs: Connection) -> int:
        files = {CONNECTION: theirs.fileno(), 1: self._output, 2: self._output}
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-c", ENTRY.format(__name__), *map(str, sys.path)],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, old, new) for new, old in files.items()],
            setpgroup=0,
        )
        theirs.close()  # So that the send fails, and does not wait, if the interpreter dies.
        ours.send(self._handler)
        return pid


def main() -> None:
    die_with_parent()
    connection = Connection(os.dup(CONNECTION))
    os.dup2(os.open(os.devnull, os.O_RDONLY), CONNECTION)
    serve_template(connection, connection.recv(), 1)


_unpickled = functools.cache(pickle.loads)


def _call_pickled(handler: bytes, *request: Any) -> Any:
    """Unpickling may start CUDA, so it waits for the worker and is not done in the template."""
    return _unpickled(handler)(*request)
