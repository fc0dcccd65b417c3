"""The errors of steps that are too many to record, as those of a whole model are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform._spec import Array, Precision

from .kinds import Call, Kind
from .numpy_steps import follow_numpy
from .runs import Run, shared_errors
from .sizes import error_sizes

Sizes = Sequence[Array | None]


class LiveRun(Run):
    """Adds an imagined error to each step as it comes. Decisions go as those errors turn them."""

    def __init__(self, precision: Precision, dtype: str, number: int, reach: float = 1) -> None:
        """`number` fixes the errors, and `reach` multiplies them."""
        super().__init__(precision, exact=False, follows=True)
        self._dtype, self._reach, self._number = dtype, reach, number
        self._rng = np.random.default_rng([number, 15])
        self._marks = np.random.default_rng([number // 2, 16])
        self.steps_seen = 0

    def take(self, call: Call) -> list[Array]:
        self.steps_seen += 1
        results = call.compute(call.operands)
        return self.with_errors(results, self.sizes(call, results))

    def sizes(self, call: Call, results: Sequence[Array]) -> Sizes:
        return error_sizes(call, results, self.precision, self._dtype)

    def with_errors(self, results: Sequence[Array], sizes: Sizes) -> list[Array]:
        return [
            x
            if size is None
            else np.asarray(x + self._error(size) * (1 + 1j if x.dtype.kind == "c" else 1))
            for x, size in zip(results, sizes)
        ]

    def after(self, kind: Kind, x: Array, operands: Sequence[Array] = ()) -> Array:
        """For a result that one step of this kind has given."""
        return self.take(Call("", kind, operands, lambda _: [x]))[0]

    def followed(self, x: Array) -> Any:
        return follow_numpy(x, self.take)

    def rounded(self, x: Any, extent: Any) -> Any:
        """Runs come in mirrored pairs, so that two of them show both sides of a tie."""
        x = np.asarray(x)
        size = np.nan_to_num(np.abs(x) + np.asarray(extent), posinf=0) * self._marked_roundoff()
        shift = self._marks.uniform(-2, 2, size.shape) * size * (-1) ** self._number
        return self.followed(np.asarray(x + shift * self._reach))

    def _error(self, size: Array) -> Array:
        return shared_errors(self._rng, self.precision, size, self._reach)
