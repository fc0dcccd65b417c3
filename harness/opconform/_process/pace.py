"""How long a call may be expected to take, from those that have finished."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import zip_longest

Shapes = Mapping[str, Sequence[int]]  # Of a call's inputs, by name.

KEPT_CALLS, FEWEST_CALLS = 64, 2
OVERHEAD_SECONDS = 0.005  # Of the pipe and the wrappers, which does not grow with the case.


class Pace:
    """The times of a kernel's latest calls."""

    def __init__(self) -> None:
        self._calls = deque[tuple[Shapes, float]](maxlen=KEPT_CALLS)

    def note(self, shapes: Shapes, seconds: float) -> None:
        self._calls.append((shapes, max(seconds - OVERHEAD_SECONDS, 0)))

    def expected_seconds(self, shapes: Shapes) -> float:
        """If it loops over every axis that has grown. It is 0 for a kernel that was quick."""
        if len(self._calls) < FEWEST_CALLS:  # The first may have compiled it.
            return 0
        return min(
            seconds
            * max((_growth(earlier.get(name, ()), x) for name, x in shapes.items()), default=1)
            for earlier, seconds in self._calls
        )


def _growth(old: Sequence[int], new: Sequence[int]) -> float:
    pairs = zip_longest(reversed(old), reversed(new), fillvalue=1)
    return math.prod(max(after / max(before, 1), 1) for before, after in pairs)
