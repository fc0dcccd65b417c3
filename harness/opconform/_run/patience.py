"""How long a call may take before it counts as hung. No case is chosen or spared by this."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

from opconform._spec import Case
from opconform._spec.limits import CASE_SECONDS

ELEMENTS_PER_LIMIT = 2**20  # A case gets the usual limit once more for each so many.
COMPILING = 6  # Times the limit, for shapes that a kernel may still have to compile for.
MARGIN = 4  # Times what the kernel's own pace suggests.
KEPT_CALLS = 64

Shapes = dict[str, tuple[int, ...]]


class Patience:
    """The times of one kernel's latest calls, which start with its example."""

    def __init__(self) -> None:
        self._calls = deque[tuple[Shapes, bool, float]](maxlen=KEPT_CALLS)

    def note(self, case: Case, seconds: float) -> None:
        self._calls.append((_shapes(case), case.cotangent is not None, seconds))

    def for_case(self, case: Case, may_compile: bool) -> float:
        """As a multiple of the limit on one case."""
        steps = (*case.history, case)
        counted = 1 + sum(step.size for step in steps) / ELEMENTS_PER_LIMIT
        paced = MARGIN * sum(map(self._expected_seconds, steps)) / CASE_SECONDS.value
        return counted + (COMPILING - 1) * may_compile + paced

    def _expected_seconds(self, case: Case) -> float:
        """If the kernel loops over every axis that has grown. A backward pass has its own pace."""
        alike = [x for x in self._calls if x[1] == (case.cotangent is not None)] or self._calls
        shapes = _shapes(case)
        return min(
            (
                seconds * max((_growth(old.get(n, ()), x) for n, x in shapes.items()), default=1)
                for old, _, seconds in alike
            ),
            default=0,
        )


def _shapes(case: Case) -> Shapes:
    return {name: x.shape for name, x in case.inputs.items()}


def _growth(old: Sequence[int], new: Sequence[int]) -> float:
    pairs = zip_longest(reversed(old), reversed(new), fillvalue=1)
    return math.prod(max(after / max(before, 1), 1) for before, after in pairs)
