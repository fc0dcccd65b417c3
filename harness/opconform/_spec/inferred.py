"""An operator that was inferred from a reference and examples, and that no one has described."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from .case import Case
from .dtypes import Array, dtype_name
from .operator import Operator


@dataclass(frozen=True, eq=False, kw_only=True)
class Inferred(Operator):
    """Its generator guesses, so it may miss a corner, and go where the kernel need not follow."""

    # How a case lies beyond the examples, or None.
    novelty: Callable[[Case], str | None] = lambda case: None
    # By output, the dtypes that it may have besides its own, as a statistic may be float32.
    wider_dtypes: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Inputs such as a permutation, whose elements may not be copied over each other.
    structured_inputs: Collection[str] = ()

    def as_returned(self, results: Mapping[str, Array]) -> Operator:
        """With the wider dtypes that these outputs have."""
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
