"""What quantize_linear and dequantize_linear share: their dtypes, and which scale serves where."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opconform import Array, Case, require


class Format(NamedTuple):
    """A one-byte dtype. A float8 one has fraction bits, and is subnormal below 2^least_exponent."""

    low: int
    high: int
    fraction_bits: int = 0
    least_exponent: int = 0

    @property
    def is_integer(self) -> bool:
        return not self.fraction_bits

    def spacing(self, values: Array) -> Array | float:
        """The distance between its numbers around each of the values."""
        if self.is_integer:
            return 1.0
        exponents = np.maximum(np.frexp(np.asarray(values))[1] - 1, self.least_exponent)
        return np.ldexp(1.0, exponents - self.fraction_bits)


FORMATS = {
    "int8": Format(-128, 127),
    "uint8": Format(0, 255),
    "float8_e4m3fn": Format(-448, 448, 3, -6),
    "float8_e5m2": Format(-57344, 57344, 2, -14),
}
INTEGERS = ("int8", "uint8")


def scale_shape(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-n // b) if b else 1 for n, b in zip(shape, block))


def scale_index(shape: Sequence[int], block: Sequence[int]) -> tuple[Array, ...]:
    """Indexes a scale or a zero point so that it has one entry for each element."""
    return np.ix_(*(np.arange(n) // b if b else np.zeros(n, int) for n, b in zip(shape, block)))


def require_valid(
    input: Array, scale: Array, zero_point: Array | None, block: Sequence[int], dtype: str
) -> None:
    require(len(block) == input.ndim > 0, "block must have one entry for each of at least one axis")
    require(min(block) >= 0, "a block must not be negative")
    require(scale.shape == scale_shape(input.shape, block), "scale must have one entry per block")
    if zero_point is not None:
        require(zero_point.dtype.name == dtype, "zero_point must be of the quantised integer dtype")
        require(zero_point.shape == scale.shape, "zero_point must be shaped as scale")


def _last_block(case: Case, size: int) -> dict[str, Any]:
    return {"block": [*case["block"][:-1], size]}


INVALID = {
    "negative_block": lambda case: _last_block(case, -1),
    "block_of_another_size": lambda case: _last_block(case, 1 - min(case["block"][-1], 1)),
    "too_few_blocks": lambda case: {"block": case["block"][:-1]},
    "too_many_blocks": lambda case: {"block": [*case["block"], 0]},
    "rank_zero": lambda case: {**dict.fromkeys(case.inputs, 1), "block": []},
}
