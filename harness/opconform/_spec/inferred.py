"""An operator that was inferred from a reference and examples, and that no one has described."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .dtypes import Array, dtype_name
from .guesses import Guesses
from .operator import Operator


@dataclass(frozen=True, eq=False, kw_only=True)
class Inferred(Operator):
    """An operator that was inferred from a reference and examples.

    Its generator may guess, and its outputs may have more than one right dtype.
    """

    is_from_examples = True
    # Makes a function that is called as the examples are into one that an Implementation takes.
    as_kernel: Callable[[Any], Callable[..., Any]]
    guesses: Guesses | None = None  # None if the user's own function draws the cases.
    # By output, the dtypes that it may have besides its own, as a statistic may be float32.
    wider_dtypes: Mapping[str, Collection[str]] = field(default_factory=dict)
    structured_inputs: Collection[str] = ()
    gradient_gaps: Collection[str] = ()
    holds_ties: bool = False
    may_overflow: bool = False

    def __getstate__(self) -> dict[str, object]:
        """A worker draws no case, and could not share the generator's own worker."""
        return vars(self) | {"generator": dict, "guesses": None}

    def _as_returned(self, results: Mapping[str, Array]) -> Operator:
        wider = tuple(
            (name, dtype_name(results[name]))
            for name, allowed in self.wider_dtypes.items()
            if dtype_name(results[name]) in allowed
        )
        return _with_output_dtypes(self, wider) if wider else self


@functools.lru_cache(8)
def _with_output_dtypes(op: Inferred, dtypes: tuple[tuple[str, str], ...]) -> Operator:
    outputs = [replace(x, dtype=dict(dtypes).get(x.name, x.dtype)) for x in op.outputs]
    return replace(op, outputs=outputs, wider_dtypes={})
