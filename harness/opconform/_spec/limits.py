"""Limits on size, time and memory. Each is an environment variable, so workers inherit it."""

import os
from dataclasses import dataclass

from .errors import UsageError


@dataclass(frozen=True)
class Limit:
    """A number that users can raise through an environment variable."""

    variable: str
    default: float
    unit: str

    @property
    def value(self) -> float:
        text = os.environ.get(self.variable, self.default)
        try:
            if float(text) > 0:
                return float(text)
        except ValueError:
            pass
        raise UsageError(f"{self.variable} must be a positive number of {self.unit}, not {text!r}")

    def __str__(self) -> str:
        return f"the limit of {self.value:,.12g} {self.unit} (set {self.variable} to raise it)"

    def scaled(self, amount: float) -> str:
        """Words for a limit that was derived from this one."""
        if amount == self.value:
            return str(self)
        return f"{amount:,.0f} {self.unit}, which for this call is {self}"

    def enforce(self, amount: float, what: str) -> None:
        if amount > self.value:
            raise UsageError(f"{what} is over {self}")


TENSOR_ELEMENTS = Limit("OPCONFORM_MAX_ELEMENTS", 2**28, "elements")
FILE_BYTES = Limit("OPCONFORM_MAX_FILE_BYTES", 2**30, "bytes")
EXAMPLE_BYTES = Limit("OPCONFORM_MAX_EXAMPLE_BYTES", 2**28, "bytes")
CASE_SECONDS = Limit("OPCONFORM_CASE_SECONDS", 20, "seconds")
WORKER_BYTES = Limit("OPCONFORM_WORKER_BYTES", 2**32, "bytes")
BYTES_PER_ELEMENT = 256  # Some thirty float64 tensors of a case's size, for the reference's steps.
COPIES_OF_WEIGHTS = 4  # A runtime may pack a model's weights, and widen them from 16 bits.


def memory_for(elements: int, weight_bytes: int = 0) -> float:
    """What a worker may take for a call on so many elements."""
    return WORKER_BYTES.value + BYTES_PER_ELEMENT * elements + COPIES_OF_WEIGHTS * weight_bytes


def require_valid_limits() -> None:
    """At the start, since a run may never come to read one."""
    for limit in (TENSOR_ELEMENTS, FILE_BYTES, EXAMPLE_BYTES, CASE_SECONDS, WORKER_BYTES):
        limit.enforce(0, "nothing")
