"""The kinds of arithmetic that a backend may declare, and what each may cost in error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .dtypes import finfo, unit_roundoff

ARITHMETICS = ("float32", "tf32", "16bit_intermediates", "16bit_throughout")
FLOAT32_ROUNDOFF = 2.0**-24


@dataclass(frozen=True)
class Precision:
    """How exactly a kernel computes. docs/verdict.md has the figures for each arithmetic.

    Attributes:
        roundoff: The largest relative error of rounding one step's result.
        sum_roundoff: The same inside a step, as for the partial sums of a matmul.
        underflow: The largest absolute error of a result near zero.
        overflow: The largest result of a step.
        error_limit: How many error scales any one element may be off.
        rms_limit: How many the elements of a tensor may be off in the root mean square.
        slack: Multiplies both limits.
        logit_size: The largest logit, by a rounding of which a gradient may be off, relatively.
        log_gates: The inputs whose gradient may be a difference of cotangents times outputs.
        holds_ties: Whether the inputs are exact, so that only a step can cross a threshold.
    """

    roundoff: float
    sum_roundoff: float
    underflow: float
    overflow: float
    error_limit: float = 32
    rms_limit: float = 8
    slack: float = 1
    logit_size: float = 0
    log_gates: tuple[str, ...] = ()
    holds_ties: bool = False

    @property
    def coarse(self) -> bool:
        return self.roundoff > FLOAT32_ROUNDOFF

    @property
    def coarse_sums(self) -> bool:
        return self.sum_roundoff > FLOAT32_ROUNDOFF

    @property
    def step(self) -> float:
        """How far a right kernel's value may be from a threshold, relatively, and yet cross it."""
        return self.roundoff * (2 if self.coarse else 32)

    def summation_error(self, terms: int) -> float:
        """The relative error of a serial sum of equal terms, which all round the same way."""
        return max(math.sqrt(terms), terms / 4) * self.sum_roundoff


def precision(arithmetic: str, dtype: str) -> Precision:
    """The Precision of a named arithmetic on a dtype. A name affects only its own dtypes."""
    inner = "float64" if dtype == "float64" else "float32"
    roundoff, info = unit_roundoff(inner), finfo(inner)
    # Subnormal numbers may be flushed to zero.
    fine = Precision(roundoff, roundoff, float(info.smallest_normal), float(info.max))
    if dtype == "float32" and arithmetic == "tf32":
        # Ten fraction bits. The hardware may truncate, and then all errors have one sign.
        return replace(fine, roundoff=2.0**-10, error_limit=8, rms_limit=2)
    if dtype not in ("float16", "bfloat16") or not arithmetic.startswith("16bit"):
        return fine
    roundoff, info = unit_roundoff(dtype), finfo(dtype)
    underflow = max(float(info.smallest_subnormal), fine.underflow)
    coarse = Precision(roundoff, fine.sum_roundoff, underflow, float(info.max), 8, 0.8)
    if arithmetic == "16bit_intermediates":
        return coarse
    return replace(coarse, sum_roundoff=roundoff, rms_limit=1.5)


def default_precisions(dtype: str, may_overflow: bool) -> dict[str, Precision]:
    """What a kernel may use where no arithmetic is named, the finest first."""
    fine, coarse = (precision(name, dtype) for name in ("float32", "16bit_intermediates"))
    coarse = coarse if may_overflow else replace(coarse, overflow=fine.overflow)
    return {"float32": fine} | ({"16bit_intermediates": coarse} if coarse != fine else {})


def coarser_arithmetics(current: Precision, dtype: str) -> list[str]:
    """The names that allow more than this on the dtype, the finest first."""

    def allowed(x: Precision) -> tuple[float, float]:
        return x.roundoff + x.sum_roundoff, -x.overflow

    return [name for name in ARITHMETICS if allowed(precision(name, dtype)) > allowed(current)]


def coarsest(names: Iterable[str | None]) -> str | None:
    return max(filter(None, names), key=ARITHMETICS.index, default=None)
