"""What a worker does: it answers calls, and says so while one of them is compiling."""

import ctypes
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from .errors import Raised
from .messages import receive, send

Handler = Callable[..., Any]

WATCH_SECONDS, SLOW_SECONDS = 0.2, 0.05
# A call with a frame in one of these files is busy compiling or importing, and does not hang.
COMPILERS = (
    "<frozen importlib",
    "/cupy/cuda/compiler.py",
    "/jax/_src/compiler.py",
    "/numba/core/compiler.py",
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/async_compile.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/utils/cpp_extension.py",
    "/triton/compiler/",
    "/triton/runtime/build.py",
)


class Compiling:
    """Sent now and then before the answer, for as long as a compiler runs."""


class NewImports(list[str]):
    """The slow modules that a worker has imported, so that the next one can inherit them.

    The first call of a custom operator imports the compiler, which takes seconds.
    """

    def find_spec(self, name: str, *_: object) -> None:
        if name.startswith(("torch.", "ml_dtypes")):
            self.append(name)


class Copy(NamedTuple):
    """A pickled handler, and the caller's surroundings, for a worker that has inherited neither."""

    handler: bytes
    environment: dict[str, str]
    path: list[str]
    folder: str

    def restored(self) -> Any:
        from .pickling import unpickled

        os.environ.clear()
        os.environ.update(self.environment)
        sys.path[:] = self.path
        os.chdir(self.folder)
        return unpickled(self.handler)


def serve_calls(connection: Connection, handler: Handler | None) -> None:
    """Without a handler, the first request is a Copy of it."""
    gc.freeze()  # Or each collection would visit, and so copy, all that was inherited.
    gc.enable()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Or it hangs in the thread pool that it inherited.
    sending, is_busy, imports = threading.Lock(), threading.Event(), NewImports()
    sys.meta_path.insert(0, imports)

    def tell(message: object) -> None:
        if count := len(imports):
            send(connection, NewImports(imports[:count]))
            del imports[:count]
        send(connection, message)

    def watch() -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            with sending:
                if is_busy.is_set() and _is_compiling():
                    tell(Compiling())

    libc = ctypes.CDLL(None)
    threading.Thread(target=watch, daemon=True).start()
    while True:
        request, answer = receive(connection), None
        is_busy.set()
        start = time.monotonic()
        try:
            if handler is None:
                handler = request[0].restored()
            else:
                answer = handler(*request)
        except BaseException as error:
            answer = Raised.of(error)
        flush_output()
        with sending:
            is_busy.clear()
            tell(answer)
        del request, answer  # They may be large, and the next call may be long in coming.
        if time.monotonic() - start > SLOW_SECONDS and hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)  # Or glibc would keep what a large case has freed.


def _is_compiling() -> bool:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    files = {frame.f_code.co_filename for stack in stacks for frame, _ in stack}
    return any(part in file for file in files for part in COMPILERS)


def flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        if not getattr(stream, "closed", False):
            stream.flush()
