"""The TensorRT module, and its log, which is where it explains a failure."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from opconform._spec import describe_error
from opconform._spec.dtypes import TABLE

from . import MODULE

trt: Any = importlib.import_module(MODULE)

TYPES = {row.name: getattr(trt, row.tensorrt) for row in TABLE if row.tensorrt}
# These are never the dtype under test, but a model may have them.
TYPES |= {"bool": trt.bool, "int8": trt.int8, "uint8": trt.uint8, "float8_e4m3fn": trt.fp8}
TYPE_NAMES = {kind: name for name, kind in TYPES.items()}


class _Log(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.lines: list[str] = []
        # What our callbacks raised. An exception cannot pass through TensorRT.
        self.raised: list[Exception] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            self.lines.append(f"{severity.name}: {message.strip()}")


LOG = _Log()  # TensorRT keeps the first logger that a process gives it.


class Refused(Exception):
    """TensorRT answered False or None."""


def granted(answer: Any, what: str) -> Any:
    if answer is None or answer is False:
        raise Refused(f"{what} failed")
    return answer


@contextlib.contextmanager
def stage(task: str) -> Iterator[None]:
    """Names the task in any error, and adds what TensorRT logged meanwhile."""
    LOG.lines.clear()
    LOG.raised.clear()
    try:
        yield
        if LOG.raised:
            raise LOG.raised[0]
    except Exception as error:
        cause = LOG.raised[0] if LOG.raised else error
        problem = str(cause) if isinstance(cause, Refused) else describe_error(cause)
        head = f"{MODULE} {trt.__version__} could not {task}: {problem}"
        raise RuntimeError("\n".join([head, *dict.fromkeys(LOG.lines)])) from cause


@contextlib.contextmanager
def callback() -> Iterator[None]:
    """Keeps an exception for the stage in which TensorRT called us."""
    try:
        yield
    except Exception as error:
        LOG.raised.append(error)
        raise
