"""What an integer input means, as far as the example and the reference show."""

import functools
import math
from collections.abc import Collection

import numpy as np

from opconform._spec import Array, widen

from .contents import Contents, Mask, is_binary
from .example import Example, Place
from .integers import Indices, Quantised, Segments
from .reference import Reference, same_results

SPECIAL_VALUES = (-100, -1)
BY_CHANCE = 0.05  # What is less likely than this was meant.


def integer_contents(name: str, call: Example, reference: Reference, writes: bool) -> Contents:
    """`writes`: whether the reference writes at indices, where a repeat would be a race."""
    array = call.present[name]
    if not array.size:
        return (Mask if array.dtype == bool else Contents)(name, array)
    if array.itemsize < 4:
        return (Mask if is_binary(widen(array)) else Quantised)(name, array)
    return _Inquiry(name, call, reference).contents(writes)


class _Inquiry:
    """Fills one input with a single value after another, to see how the reference answers."""

    def __init__(self, name: str, call: Example, reference: Reference) -> None:
        self._name, self._call, self._array = name, call, call.present[name]
        self._results = functools.cache(
            lambda value: reference.results(
                call.with_inputs({name: np.full_like(self._array, value)})
            )
        )
        self._sizes = sorted(set(call.sizes.values()))
        self._specials = self._special_values()
        usual = self._array[~np.isin(self._array, self._specials)]
        self._low, self._high = (int(usual.min()), int(usual.max())) if usual.size else (0, 0)
        self._far = max([self._high, *self._sizes]) + min(math.prod(self._sizes[-2:]), 4096) + 7
        self._rises = self._high > self._low and bool((np.diff(self._array) >= 0).all())

    def contents(self, writes: bool) -> Contents:
        limit, reaches = self._limit()
        is_index = limit is not None and self._results(self._far) is None
        if is_binary(self._array) and not is_index:
            return Mask(self._name, self._array)
        return self._segments(limit, is_index) or self._indices(limit, reaches, writes)

    def _segments(self, limit: int | None, is_index: bool) -> Segments | None:
        if self._array.ndim != 1 or self._array.size < 2 or self._low < 0:
            return None
        ends, total = map(self._others_of_size, (self._high, int(self._array.sum())))
        if ends and self._rises and self._high > 1 and (self._low == 0 or limit is None):
            return Segments(
                self._name, self._array, ends, self._call.label(ends), is_cumulative=True
            )
        if total and not (ends or is_index) and limit in (None, self._array.sum()):
            return Segments(
                self._name, self._array, total, self._call.label(total), is_cumulative=False
            )
        return None

    def _indices(self, limit: int | None, reaches: bool, writes: bool) -> Indices:
        array = self._array
        found, length = (
            Indices(self._name, array, self._low, specials=self._specials),
            array.shape[-1:],
        )
        if array.ndim:
            found.is_sorted = self._rises and array.size / length[0] * math.lgamma(
                length[0] + 1
            ) > -math.log(BY_CHANCE)
        if (
            length > (1,)
            and limit in (None, *length)
            and (np.sort(array) == np.arange(*length)).all()
        ):
            limit, reaches = length[0], False
            # Positions from arange point into a table that could as well be longer.
            is_arange = found.is_sorted and self._others_of_size(limit)
            found.distinct = "in each row" if is_arange else "a permutation"
        if limit is None:
            found.has_hidden_limit = self._are_alike(self._far, self._far + 1)
        else:
            found.limit = self._others_of_size(limit) or self._of_size(limit)
            found.label = self._call.label(found.limit)
            at_zero = self._results(0)
            takes_zero = at_zero is not None and all(np.isfinite(x).all() for x in at_zero)
            found.low = 0 if takes_zero or self._low <= 0 else 1
            found.reaches_limit = reaches or found.low == 1
        count = (limit or self._high + 1) - found.low
        found.distinct = found.distinct or _distinctness(array, self._specials, count, writes)
        return found

    def _limit(self) -> tuple[int | None, bool]:
        """The size from which on all values are alike or refused, and whether it may be reached."""
        for shift in (0, 1, -1):
            for size in (size for size in self._sizes if size >= self._high and size + shift > 0):
                first = size + shift
                if self._are_alike(first, self._far) and not self._are_alike(first - 1, self._far):
                    return size, shift == 1 or self._high == size
        return None, False

    def _special_values(self) -> list[int]:
        """Negative values that the reference treats unlike their neighbours."""
        negatives = np.unique(self._array[self._array < 0]).tolist()
        if len(negatives) > 1:
            return []
        attrs = [value for value in self._call.attrs.values() if type(value) is int and value < 0]
        return negatives + [
            value
            for value in dict.fromkeys([*SPECIAL_VALUES, *attrs])
            if value not in negatives
            and -value not in self._sizes  # That one counts from the end.
            and self._results(value) is not None
            and not self._are_alike(value, value - 1)
            and (self._are_alike(value - 1, value - 2) or self._alone_does_not_wrap(value))
        ]

    def _alone_does_not_wrap(self, value: int) -> bool:
        return self._results(value - 1) is not None and any(
            self._are_alike(value - 1, size + value - 1)
            and not self._are_alike(value, size + value)
            for size in self._sizes
            if size + value > 0
        )

    def _are_alike(self, value: int, other: int) -> bool:
        return same_results(self._results(value), self._results(other))

    def _of_size(self, size: int) -> list[Place]:
        return [place for place, n in self._call.sizes.items() if n == size]

    def _others_of_size(self, size: int) -> list[Place]:
        return [place for place in self._of_size(size) if place.name != self._name]


def _distinctness(array: Array, specials: Collection[int], count: int, writes: bool) -> str | None:
    def are_distinct(values: Array) -> bool:
        usual = values[~np.isin(values, list(specials))]
        return len(np.unique(usual)) == usual.size

    if are_distinct(array):
        chance = np.prod(np.maximum(1 - np.arange(array.size) / max(count, 1), 0))
        return "throughout" if array.ndim and (writes or chance < BY_CHANCE / 2) else None
    rows = array.reshape(-1, array.shape[-1])
    return "in each row" if rows.shape[1] > 1 and all(map(are_distinct, rows[:256])) else None
