"""A user's limit on the time of a whole run. Workers enforce it, since all slow work is theirs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """The run's time limit has passed. Like an interruption, it is no error of the code it ends."""


@contextmanager
def time_limited(seconds: float | None) -> Iterator[None]:
    token = _DEADLINE.set(time.monotonic() + (seconds or math.inf))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def require_time() -> None:
    if time.monotonic() > _DEADLINE.get():
        raise OutOfTime
