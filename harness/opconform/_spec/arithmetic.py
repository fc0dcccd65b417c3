"""The kinds of arithmetic that a backend may declare, and what each may cost in error."""

import math
from dataclasses import dataclass

from .dtypes import finfo, unit_roundoff

ARITHMETICS = ("float32", "tf32", "16bit_intermediates", "16bit_throughout")
FLOAT32_ROUNDOFF = 2.0**-24
FINE_STEP = 32
COARSE_STEP = 2


@dataclass(frozen=True)
class Precision:
    """How exactly a kernel computes.

    Attributes:
        roundoff: The largest relative error of one rounding.
        coarse_sums: Whether partial sums are rounded to that too, and not kept in float32.
        underflow: The smallest step of a 16-bit intermediate value.
    """

    roundoff: float
    coarse_sums: bool = False
    underflow: float = 0.0

    @property
    def coarse(self) -> bool:
        return self.roundoff > FLOAT32_ROUNDOFF

    @property
    def step(self) -> float:
        """The relative distance by which inputs are moved."""
        return self.roundoff * (COARSE_STEP if self.coarse else FINE_STEP)

    def summation_error(self, terms: int) -> float:
        """Relative to the largest result, for sums of this many terms."""
        if self.coarse_sums:
            # Equal terms all round the same way, so a long sum's error grows with its length.
            return (4 + max(math.sqrt(terms), terms / 4)) * self.roundoff
        if self.coarse:
            return 4 * self.roundoff + (32 + terms / 4) * FLOAT32_ROUNDOFF
        return (32 + terms / 4) * self.roundoff


def precision(arithmetic: str, dtype: str) -> Precision:
    """The Precision of a named arithmetic on a dtype. A name affects only its own dtypes."""
    if dtype == "float64":
        return Precision(unit_roundoff(dtype))
    if dtype == "float32" and arithmetic == "tf32":
        return Precision(2.0**-10)  # Ten fraction bits, and the hardware may truncate.
    if dtype in ("float16", "bfloat16") and arithmetic.startswith("16bit"):
        underflow = float(finfo(dtype).smallest_subnormal)
        return Precision(unit_roundoff(dtype), arithmetic == "16bit_throughout", underflow)
    return Precision(FLOAT32_ROUNDOFF)
