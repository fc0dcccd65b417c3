"""Following a kernel's own picks, as in a top-k, where each is as good as the reference's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform._spec import Array

from .kinds import Call, is_real

ALONG_AN_AXIS = ("argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "sort", "topk")


class Picks(NamedTuple):
    """An integer output as the reference gives it, and what is to stand in its place."""

    own: Array
    followed: Array


class PickStep:
    """A step whose picks are an output. Its arrays have a row for each line that it picks from."""

    def __init__(self, call: Call, indices: Array, places: Array, picks: Picks) -> None:
        """The output holds these `places` of each row of `indices`."""
        self.picks = picks
        self._axis, self._is_sorted, self._places = call.axis, call.is_sorted, places
        self._shape = _with_extent(call, len(places))
        self._values, self._indices = self._rows(call.operands[0]).copy(), indices
        self._errors = np.zeros(self._values.shape)

    def note_errors(self, errors: Array) -> None:
        self._errors = np.fmax(self._errors, self._rows(errors))

    def results(self, call: Call, results: Sequence[Array]) -> list[Array]:
        """The step's results, had it made the followed picks."""
        wanted = self._rows(self.picks.followed.reshape(self._shape))
        is_taken = (self._indices[:, :, None] == wanted[:, None]).any(axis=2)
        left = np.take_along_axis(self._indices, is_taken.argsort(axis=1, kind="stable"), 1)
        others = np.setdiff1d(np.arange(left.shape[1]), self._places)
        indices = np.empty_like(left)
        indices[:, self._places], indices[:, others] = wanted, left[:, : len(others)]
        values, shape = np.take_along_axis(self._values, indices, 1), _with_extent(call, -1)
        return [self._unrowed(values if is_real(x) else indices, shape, x) for x in results]

    def allowed(self, got: Array, reach: float) -> Array:
        """The kernel's picks in each line where they are allowed, and elsewhere the reference's.

        They are if they are distinct, and their values within `reach` errors of the right ones.
        """
        own, theirs = self._indices[:, self._places], self._rows(got.reshape(self._shape))
        inside = theirs.clip(0, self._values.shape[1] - 1)
        values = [np.take_along_axis(self._values, x, 1) for x in (own, inside)]
        errors = sum(np.take_along_axis(self._errors, x, 1) for x in (own, inside))
        if not self._is_sorted:
            values, errors = [np.sort(x) for x in values], np.max(errors, axis=1, keepdims=True)
        as_good = (values[0] == values[1]) | (np.abs(values[0] - values[1]) <= reach * errors)
        is_allowed = (as_good & (inside == theirs)).all(axis=1) & np.diff(np.sort(inside)).all(
            axis=1
        )
        chosen = np.where(is_allowed[:, None], inside, own)
        return self._unrowed(chosen, self._shape, self.picks.own)

    def _rows(self, array: Array) -> Array:
        return _rows(array, self._axis)

    def _unrowed(self, rows: Array, shape: Sequence[int], like: Array) -> Array:
        if self._axis is not None:
            lines = np.delete(shape, self._axis)
            rows = np.moveaxis(rows.reshape(*lines, rows.shape[1]), -1, self._axis)
        return np.array(rows.reshape(like.shape), like.dtype, order="C")


def find_pick(call: Call, results: Sequence[Array], outputs: Sequence[Picks]) -> PickStep | None:
    """If the step's indices, or those at one end of each line, are one of these outputs."""
    operand, indices = call.operands[0], results[-1]
    if call.name not in ALONG_AN_AXIS or is_real(indices) or not (indices.size and operand.ndim):
        return None
    rows = _rows(indices.reshape(_with_extent(call, -1)), call.axis)
    for picks in outputs:
        count, rest = divmod(picks.own.size, len(rows))
        if rest or not 0 < count <= rows.shape[1]:
            continue
        own = _rows(picks.own.reshape(_with_extent(call, count)), call.axis)
        every = np.arange(rows.shape[1])
        for places in (every[:count], every[::-1][:count], every[-count:]):
            if np.array_equal(rows[:, places], own):
                return PickStep(call, rows, places, picks)
    return None


def _with_extent(call: Call, extent: int) -> list[int]:
    """The operand's shape, with another extent along the axis."""
    if call.axis is None:
        return [extent]
    shape = list(call.operands[0].shape)
    shape[call.axis] = extent
    return shape


def _rows(array: Array, axis: int | None) -> Array:
    if axis is None:
        return array.reshape(1, -1)
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
