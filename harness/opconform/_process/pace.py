"""How long a call may be expected to take, from those that have finished."""

from collections import deque
from collections.abc import Sequence

KEPT_CALLS, FEWEST_CALLS = 64, 3
OVERHEAD_SECONDS = 0.005  # Of the pipe and the wrappers, which does not grow with the case.


class Pace:
    """The times of a kernel's latest calls. A size is a few numbers, such as an element count."""

    def __init__(self) -> None:
        self._calls = deque[tuple[Sequence[int], float]](maxlen=KEPT_CALLS)

    def note(self, size: Sequence[int], seconds: float) -> None:
        self._calls.append((size, max(seconds - OVERHEAD_SECONDS, 0)))

    def expected_seconds(self, size: Sequence[int]) -> float:
        """If time grows with whichever number grows most. It is 0 for a kernel that was quick."""
        if len(self._calls) < FEWEST_CALLS:
            return 0
        return min(
            seconds * max(new / max(old, 1) for new, old in zip(size, earlier))
            for earlier, seconds in self._calls
        )
