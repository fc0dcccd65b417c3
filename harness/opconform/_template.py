"""What runs on the far side of a Worker.

A template process imports the runtime once and forks each worker, which makes replacing one cheap.
"""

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
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from ._errors import describe_error

PR_SET_PDEATHSIG = 1

Handler = Callable[..., Any]


def fork(serve: Callable[[], None], parent_end: Connection) -> int:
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
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        serve()
    finally:
        os._exit(0)  # Destructors of inherited objects may hang, and are the parent's to run.


def serve_template(connection: Connection, handler: Handler, output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="replace")  # noqa: SIM115
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    warnings.simplefilter("ignore")  # The caller's filters could turn them into failures.
    gc.disable()  # Imports make little garbage, and searching for it is a third of their time.
    imported = functools.cache(try_import)
    while True:
        verb, argument = connection.recv()
        if verb == "preload":
            imported(argument)
        elif verb == "import":
            connection.send(imported(argument))
        elif verb == "reap":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            with Connection(reduction.recv_handle(connection)) as theirs:
                pid = fork(lambda: _serve_calls(theirs, handler), connection)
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
            answer = False, describe_error(error)
        _flush()
        connection.send(answer)


def try_import(module: str) -> tuple[str | None, str]:
    try:
        return None, str(getattr(importlib.import_module(module), "__version__", ""))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            return f"{error.name} is not installed", ""
        return f"importing {module} raised {describe_error(error)}", ""


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(ValueError, OSError):
            stream.flush()
