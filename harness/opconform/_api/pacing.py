"""The time limit of one call of `check`, and its progress on a terminal."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator

from opconform._spec import Case


class Clock:
    """Shares the time that is left among the parts of a run, and notes those that it cuts short."""

    def __init__(self, seconds: float, counts_the_kernel: bool) -> None:
        self.seconds, self._counts_the_kernel = seconds, counts_the_kernel
        self.kernel_seconds: Callable[[], float] = lambda: 0.0
        self.cut: list[str] = []
        self._start = time.monotonic()

    @property
    def _used(self) -> float:
        excused = 0.0 if self._counts_the_kernel else self.kernel_seconds()
        return time.monotonic() - self._start - excused

    def share(self, fraction: float, part: str) -> Callable[[], bool]:
        """Gives this fraction of what is left to a part. The result tells if that is used up."""
        deadline = self._used + fraction * (self.seconds - self._used)

        def is_late() -> bool:
            late = self.seconds < math.inf and self._used > deadline
            if late and part not in self.cut:
                self.cut.append(part)
            return late

        return is_late

    def notes(self) -> Iterator[str]:
        if self.cut:
            limit = f"{self.seconds:g} seconds (raise time_limit)"
            yield f"cut short at the limit of {limit}: {'; '.join(self.cut)}"


def until(is_late: Callable[[], bool], cases: Iterable[Case]) -> Iterator[Case]:
    """The first case always runs."""
    for number, case in enumerate(cases):
        if number and is_late():
            return
        yield case


def with_progress(label: str, cases: Iterable[Case]) -> Iterator[Case]:
    """Counts on one line, which is erased at the end. A progress bar's thread would spoil forks."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from cases
        return
    try:
        for number, case in enumerate(cases, 1):
            print(f"\r{label}: case {number}\x1b[K", end="", file=sys.stderr, flush=True)
            yield case
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
