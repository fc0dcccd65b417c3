"""What an input of wide integers means: indices, lengths, offsets, a mask or packed bits."""

import functools
import itertools
import math
from collections.abc import Collection

import numpy as np

from opconform._cases.signatures.integers import Bits, Integers, Parts
from opconform._cases.signatures.masks import Mask
from opconform._cases.signatures.sizes import Limit, Size
from opconform._cases.signatures.values import Values
from opconform._spec import Array, cast, dtype_name

from .example import Example, Hints
from .probes import Prober
from .reference import same_results
from .uses import Uses

SENTINELS = (-100, -1)
BY_CHANCE = 0.05  # What is less likely than this was meant.
LARGEST_INDEX = 2**24


def is_binary(array: Array) -> bool:
    zeros, ones = array == 0, array == 1
    return bool(array.size > 3 and zeros.any() and ones.any() and (zeros | ones).all())


class Inquiry:
    """Fills one input with a single value after another, to see how the reference answers."""

    def __init__(self, name: str, prober: Prober, uses: Uses, hints: Hints) -> None:
        self._name, self._prober, self._uses, self._hints = name, prober, uses, hints
        self._call, self._array = prober.example, prober.example.present[name]
        self._results = functools.cache(lambda value: prober.reference.results(self._filled(value)))
        self._sizes = sorted(set(self._call.sizes.values()))
        negatives = np.unique(self._array[self._array < 0]).tolist()
        self._given_sentinels = negatives if len(negatives) == 1 else []
        usual = self._array[~np.isin(self._array, self._given_sentinels)]
        self._low, self._high = (int(usual.min()), int(usual.max())) if usual.size else (0, 0)
        self._far = (
            max([self._high, *self._sizes]) + min(max(self._sizes, default=0) ** 2, 4096) + 7
        )
        self._rises = self._high > self._low and bool((np.diff(self._array) >= 0).all())
        self.has_hidden_limit = False  # Which may fall if any axis shrinks.

    def values(self) -> Values:
        if self._is_packed():
            return Bits(name=self._name)
        limit, reaches = self._limit()
        is_index = limit is not None and self._results(self._far) is None
        if is_binary(self._array) and not is_index:
            return Mask(name=self._name)
        return self._parts(limit, is_index) or self._integers(limit, reaches)

    def _filled(self, value: int) -> Example:
        filled = cast(np.full(self._array.shape, value), dtype_name(self._array))
        return self._call.with_inputs({self._name: filled})

    def _is_packed(self) -> bool:
        """An index may be shifted and masked too, but has a limit."""
        is_unpacked = self._name in (*self._uses.unpacked, *self._hints.packed)
        if not (is_unpacked or max(self._high, -self._low) > LARGEST_INDEX):
            return False
        return all(self._prober.is_valid(self._filled(x)) for x in (2**31 - 2, 1 - 2**31))

    def _parts(self, limit: int | None, is_index: bool) -> Parts | None:
        if self._array.ndim != 1 or self._array.size < 2 or self._low < 0:
            return None
        ends, total = map(self._others_of_size, (self._high, int(self._array.sum())))
        if ends and self._rises and self._high > 1 and (self._low == 0 or limit is None):
            return Parts(ends, cumulative=True, from_zero=self._low == 0, name=self._name)
        if total and not (ends or is_index) and limit in (None, self._array.sum()):
            return Parts(total, name=self._name)
        return None

    def _integers(self, limit: int | None, reaches: bool) -> Integers:
        array, low, distinct, length = self._array, self._low, None, self._array.shape[-1:]
        orders = array.size / length[0] * math.lgamma(length[0] + 1) if length else 0
        is_sorted = self._rises and orders > -math.log(BY_CHANCE)
        if (
            length > (1,)
            and limit in (None, *length)
            and (np.sort(array) == np.arange(*length)).all()
        ):
            limit, reaches = length[0], False
            # Positions from arange point into a table that could as well be longer.
            is_arange = is_sorted and self._others_of_size(limit)
            distinct = "in each row" if is_arange else "as a permutation"
        high: Limit = (Size(self._high),)
        if limit is None:
            self.has_hidden_limit = self._are_alike(self._far, self._far + 1)
        else:
            low = 0 if self._low <= 0 or self._takes_zero() else 1
            sizes = self._others_of_size(limit) + self._products(limit) or self._of_size(limit)
            sizes = sizes or (Size(limit),)  # It is a product of the input's own extents.
            high = tuple(size.plus(0 if reaches or low == 1 else -1) for size in sizes)
        also = self._sentinels(limit)
        writes = bool(self._hints.updated) or self._uses.writes_at_indices
        distinct = distinct or _distinctness(array, also, (limit or self._high + 1) - low, writes)
        return Integers(high, low, tuple(also), is_sorted, distinct, name=self._name)

    def _takes_zero(self) -> bool:
        """Not by accident, as a softmax over nothing does."""
        results = self._results(0)
        is_finite = results is not None and all(np.isfinite(x).all() for x in results)
        return is_finite and not self._prober.reference.uses(self._filled(0)).normalises_nothing

    def _limit(self) -> tuple[int | None, bool]:
        """The size from which on all values are alike or refused, and whether it may be reached."""
        far = self._far
        if not self._are_alike(far, far + 1):
            return None, False
        products = {a * b for a, b in itertools.combinations(self._call.sizes.values(), 2)}
        for sizes, shift in itertools.product((self._sizes, sorted(products)), (0, 1, -1)):
            for size in (x for x in sizes if self._high <= x < far and x + shift > 0):
                if self._are_alike(size + shift, far) and not self._are_alike(
                    size + shift - 1, far
                ):
                    # A length is cut off at its limit. An index is refused there, or ignored.
                    is_cut = self._results(far) is not None and not self._are_alike(far, -2)
                    return size, shift == 1 or self._high == size or (is_cut and not shift)
        return None, False

    def _sentinels(self, limit: int | None) -> list[int]:
        """Values outside the range that the reference means to treat apart."""
        if self._low < 0:
            return []
        attrs = [value for value in self._call.attrs.values() if type(value) is int and value < 0]
        named = [*self._uses.compared, *self._hints.reference_constants]
        beyond = [x for x in sorted(named) if x < 0 or (limit and x >= limit)]
        return self._given_sentinels + [
            value
            for value in dict.fromkeys([*SENTINELS, *attrs, *beyond])
            if value not in self._given_sentinels
            and -value not in self._sizes  # That one counts from the end.
            and self._results(value) is not None
            and (self._stands_out(value) or (value == -1 and self._skips_negatives(limit)))
        ]

    def _stands_out(self, value: int) -> bool:
        step = -1 if value < 0 else 1
        if self._are_alike(value, value + step):
            return False
        if self._are_alike(value + step, value + 2 * step):
            return value < 0 or self._are_alike(value + 1, self._far)
        return value < 0 and any(  # Its neighbours count from the end, and it does not.
            self._results(value - 1) is not None
            and self._are_alike(value - 1, size + value - 1)
            and not self._are_alike(value, size + value)
            for size in self._sizes
            if size + value > 0
        )

    def _skips_negatives(self, limit: int | None) -> bool:
        """On purpose: not by wrapping them, clamping them, or finding no index that equals them."""
        if limit is None or not self._are_alike(-1, -2) or self._are_alike(-1, 0):
            return False
        return -1 in self._uses.compared or not self._are_alike(-1, self._far)

    def _are_alike(self, value: int, other: int) -> bool:
        return same_results(self._results(value), self._results(other))

    def _of_size(self, size: int, besides: str = "") -> Limit:
        call = self._call
        places = (x for x, n in call.sizes.items() if n == size and x.name != besides)
        return tuple(Size(1, (call.symbols[place],)) for place in places)

    def _others_of_size(self, size: int) -> Limit:
        return self._of_size(size, besides=self._name)

    def _products(self, size: int) -> Limit:
        """Such as a table's slots times the size of a page."""
        call = self._call
        others = [(call.symbols[x], n) for x, n in call.sizes.items() if x.name != self._name]
        pairs = itertools.combinations([pair for pair in others if pair[1] > 1], 2)
        return tuple(Size(1, (a, b)) for (a, m), (b, n) in pairs if m * n == size)


def _distinctness(array: Array, sentinels: Collection[int], count: int, writes: bool) -> str | None:
    def are_distinct(values: Array) -> bool:
        usual = values[~np.isin(values, list(sentinels))]
        return len(np.unique(usual)) == usual.size

    if are_distinct(array):
        chance = np.prod(np.maximum(1 - np.arange(array.size) / max(count, 1), 0))
        return "throughout" if array.ndim and (writes or chance < BY_CHANCE / 2) else None
    rows = array.reshape(-1, array.shape[-1])
    return "in each row" if rows.shape[1] > 1 and all(map(are_distinct, rows[:256])) else None
