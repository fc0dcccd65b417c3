"""Workers that descend from a fresh interpreter, for a caller whose forks would not work."""

import functools
import io
import marshal
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType
from typing import Any

from opconform._spec.errors import describe_error

from .gpus import is_cuda_error
from .template import Handler, Template, die_with_parent, serve_template
from .worker import InProcess, Raised, Worker, WorkerType

ENTRY = "import sys; sys.path[:] = sys.argv[1:]; from {0} import main; main()"
CONNECTION = 0  # The file descriptor on which the fresh interpreter is reached.


class SpawnedWorker(Worker):
    """Runs a pickled copy of the handler, or `fallback` where a copy does not do what it does."""

    def __init__(self, handler: Handler, fallback: WorkerType = InProcess) -> None:
        self._fallback_type, self._handler = fallback, handler
        self._fallback: Worker | None = None
        self._genuine_errors: set[str] = set()
        try:
            self._pickled = _pickled(handler)
        except Exception as error:
            self._fall_back(fallback(handler), f"it cannot be pickled ({describe_error(error)})")
        else:
            super().__init__(handler)

    @property
    def is_importing(self) -> bool:
        return not self._fallback and super().is_importing

    def load(self, module: str) -> tuple[str | None, str]:
        return (self._fallback or super()).load(module)

    def preload(self, groups: Iterable[Sequence[str]]) -> None:
        if not self._fallback:
            super().preload(groups)

    def printed(self) -> str:
        return (self._fallback or super()).printed()

    def replace(self) -> int:
        return (self._fallback or super()).replace()

    def close(self) -> None:
        (self._fallback or super()).close()

    def call(self, *request: Any, patience: float = 1) -> Any:
        if self._fallback:
            return self._fallback.call(*request, patience=patience)
        try:
            return super().call(*request, patience=patience)
        except Raised as error:
            kind = str(error).partition(":")[0]
            if kind in self._genuine_errors or is_cuda_error(str(error)):
                raise
            self._genuine_errors.add(kind)
            reason = f"a copy of it raised {error}".splitlines()[0]
        # The copy may lack what the caller has loaded or registered, so the original decides.
        original = self._fallback_type(self._handler)
        try:
            answer = original.call(*request, patience=patience)
        except BaseException:
            original.close()
            raise
        super().close()
        self._fall_back(original, reason)
        return answer

    def _fall_back(self, fallback: Worker, reason: str) -> None:
        self._fallback = fallback
        self.warning = f"{fallback.warning}: a fork would not work, and {reason}"

    def _new_template(self, output: int) -> Template:
        return _SpawnedTemplate(functools.partial(_call_pickled, self._pickled), output)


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


def _pickled(handler: Handler) -> bytes:
    """The user's own modules go by value: an import would undo what the caller has set in them."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle drops the file name that Triton reads.
                return marshal.loads, (marshal.dumps(value),)
            return _reduce_triton_kernel(value) or super().reducer_override(value)

    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered and _is_users_own(name, module)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(file := io.BytesIO()).dump(handler)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _is_users_own(name: str, module: Any) -> bool:
    found = getattr(module, "__dict__", {})
    file = str(found.get("__file__"))
    if found.get("__name__") != name or name.split(".")[0] in ("opconform", "ops_ref"):
        return False
    return file.endswith(".py") and Path(file).is_absolute() and not file.startswith(_installed())


@functools.cache
def _installed() -> tuple[str, ...]:
    on_path = (folder for folder in map(str, sys.path) if folder.endswith("-packages"))
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), *on_path)


def _reduce_triton_kernel(value: Any) -> Any:
    """One holds locks and compiled code, so it is made again from its function."""
    triton = sys.modules.get("triton")
    if triton is None or type(value) is not triton.JITFunction:
        return None
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = {name: getattr(value, name) for name in names}
    return functools.partial(triton.JITFunction, **options), (value.fn,)
