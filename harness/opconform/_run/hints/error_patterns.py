"""What the wrong values of a failure look like, beside the expected ones."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from opconform._spec import Array, cast, widen
from opconform._spec.dtypes import FLOATS, unit_roundoff

from .bench import Failed, Hint

TELLING_VALUES = 3  # Fewer distinct wrong values would fit almost any pattern.
ROUNDED_CASES = 4
ROUNDINGS = {"float32": "float32", "float16": "float16 or TF32", "bfloat16": "bfloat16"}


class Mismatch(NamedTuple):
    """The wrong tensor of one failed case, in float64."""

    got: Array
    want: Array
    bounds: Array
    wrong: Array

    @classmethod
    def of(cls, failed: Failed) -> Self | None:
        x = failed.verdict
        if x.got is None or x.expected is None or x.bounds is None or x.shares is None:
            return None
        got, want = (np.atleast_1d(widen(tensor) * 1.0) for tensor in (x.got, x.expected))
        return cls(got, want, np.atleast_1d(x.bounds), np.atleast_1d(x.shares > 1))

    def matches(self, other: Array, slack: float = 1) -> Array:
        """By element, whether the result is `other` within the bounds, or is undecided."""
        near = np.abs(self.got - other) <= 2 * slack * self.bounds + 1e-6 * np.abs(other)
        return near | (self.got == other) | np.isnan(other)

    def equals(self, other: Array) -> bool:
        """For a tensor whose elements have other bounds than their places."""
        most = self.bounds.max(initial=0, where=np.isfinite(self.bounds))
        loose = self._replace(bounds=np.minimum(most, np.abs(self.got - self.want).max() / 20))
        return other.shape == self.got.shape and bool(loose.matches(other).all())

    @property
    def is_discriminating(self) -> bool:
        return len(np.unique(np.abs(self.want[self.wrong]))) >= TELLING_VALUES


def value_hint(name: str, dtype: str, seen: Sequence[Mismatch]) -> Hint | None:
    """The first pattern that all of them show, one of them beyond chance."""
    # A tiny case may be too small to show the pattern, such as a shift.
    seen = [x for x in seen if x.is_discriminating] or seen
    for look in (_constant, _factor, _offset, _moved, _reordered, _rounding(dtype)):
        shown = [set(look(x)) for x in seen]
        if (common := set.intersection(*shown)) and (
            look is _constant or any(x.is_discriminating for x in seen)
        ):
            text = min(common, key=lambda text: (len(text), text))
            # Any small error is the size of some rounding, but a real one spoils most cases.
            if "the size of" in text and len(seen) < ROUNDED_CASES:
                continue
            if look is _constant and sum(x.wrong.sum() for x in seen) < 2 and "NaN" not in text:
                continue

            def fits(failed: Failed, look: Look = look, text: str = text) -> bool:
                other = Mismatch.of(failed)
                return other is not None and (text in look(other) or not other.is_discriminating)

            return Hint(text.format(name), fits)
    if all(any(_factor(x)) for x in seen) and any(x.is_discriminating for x in seen):
        return Hint(f"the wrong elements of {name} are off by one factor, which differs by case")
    return None


def factor_hint(name: str, seen: Sequence[Mismatch]) -> Hint | None:
    """The one pattern that a single case can show beyond doubt."""
    is_whole = all(any(x.startswith("{} is") for x in _factor(mismatch)) for mismatch in seen)
    return (
        value_hint(name, "", seen) if is_whole and any(x.is_discriminating for x in seen) else None
    )


Look = Callable[[Mismatch], Iterator[str]]


def _constant(x: Mismatch) -> Iterator[str]:
    got = x.got[x.wrong]
    if np.isnan(got).all():
        yield "the wrong elements of {} are NaN, which is also what unwritten memory holds here"
    elif np.isinf(got).all():
        yield "the wrong elements of {} are infinite"
    elif (got == 0).all():
        yield "the wrong elements of {} are 0"
    elif (x.want[x.wrong] == 0).all():
        yield "{} is wrong only where it should be 0"


def _factor(x: Mismatch) -> Iterator[str]:
    weights = np.where(x.wrong, np.abs(x.want) / (x.bounds + 1e-300), 0)
    best = np.unravel_index(np.nan_to_num(weights).argmax(), weights.shape)
    factor = x.got[best] / x.want[best]
    if 1e-4 < abs(factor) < 1e4 and abs(factor - 1) > 1e-6 and weights[best] > 1:
        fits = x.matches(factor * x.want, max(abs(factor), 1))
        # Enough digits to tell it from 1, and no more than the bound supports.
        digits = int(np.clip(2 - np.floor(np.log10(abs(factor - 1) + 1e-12)), 3, 12))
        digits = min(digits, max(int(np.log10(min(weights[best], 1e12))) + 1, 2))
        words = f"{factor:.{digits}g} times the expected value"
        if words.startswith("1 times"):  # The bound supports no digit that tells it from 1.
            return
        if fits.all():
            yield "{} is " + words
        if fits[x.wrong].all():
            yield "the wrong elements of {} are " + words


def _offset(x: Mismatch) -> Iterator[str]:
    offset = np.median((x.got - x.want)[x.wrong])
    if np.isfinite(offset) and x.matches(x.want + offset)[x.wrong].all():
        yield f"the wrong elements of {{}} are off by {offset:+.3g}"


def _moved(x: Mismatch) -> Iterator[str]:
    shape, axes = x.got.shape, range(x.got.ndim)
    for axis, step in itertools.product(axes, (1, -1)):
        inner = np.arange(shape[axis])[1:] if step > 0 else np.arange(shape[axis])[:-1]
        part = Mismatch(*(tensor.take(inner, axis) for tensor in x))
        if inner.size and part.equals(x.want.take(inner - step, axis)):
            direction = "later" if step > 0 else "earlier"
            yield f"{{}} is shifted by one element, {direction} along {_axis(axis, shape)}"
    for axis in axes:
        if x.equals(np.flip(x.want, axis)):
            yield f"{{}} is reversed along {_axis(axis, shape)}"
    for one, other in itertools.combinations(axes, 2):
        if x.equals(x.want.swapaxes(one, other).reshape(shape)):
            yield f"{{}} has {_axis(one, shape)} and {_axis(other, shape)} swapped"


def _reordered(x: Mismatch) -> Iterator[str]:
    moved = np.empty(x.want.size)
    moved[x.got.argsort(None)] = np.sort(x.want, None)
    if x.equals(moved.reshape(x.want.shape)):
        yield "{} has the expected values, in another order"


def _axis(axis: int, shape: Sequence[int]) -> str:
    """From the end, so that it means the same in cases of other ranks."""
    return f"axis {axis - len(shape)}"


def _rounding(dtype: str) -> Look:
    def look(x: Mismatch) -> Iterator[str]:
        finite = np.isfinite(x.want) & np.isfinite(x.got)
        error, size = (np.abs(y[finite]).max(initial=0) for y in (x.got - x.want, x.want))
        # Rounding spoils many elements, and makes some larger and others smaller.
        larger = (np.abs(x.got) > np.abs(x.want))[x.wrong]
        is_noise = x.wrong.mean() > 0.3 and (larger.size < 8 or 0.1 < larger.mean() < 0.9)
        for narrow, words in ROUNDINGS.items():
            unit = unit_roundoff(narrow) * size
            if (
                dtype in FLOATS
                and unit_roundoff(narrow) > unit_roundoff(dtype)
                and error <= 2 * unit
            ):
                if (cast(x.want, narrow) == x.got)[x.wrong].mean() > 0.9:
                    yield f"{{}} is rounded to {narrow}"
                if is_noise and error > unit / 16:
                    yield f"the error of {{}} is the size of {words} rounding"

    return look
