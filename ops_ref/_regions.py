"""Sampling regions of a map in bins. The first axis of an array, R, is the region."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opconform import Array, require, rounded, slack

from ._bilinear import edge_extended

MOST_SAMPLES_PER_BIN = 2**20


def require_valid_pooling(
    input: Array, rois: Array, columns: int, height: int, width: int, scale: float
) -> None:
    require(input.ndim == 4, "a map must be [N, C, H, W]")
    require(rois.ndim == 2 and rois.shape[1] == columns, f"rois must be [R, {columns}]")
    require(min(height, width) >= 1, "the output size must be at least 1")
    require(scale > 0, "the scale must be positive")
    require(np.isfinite(rois).all(), "region coordinates must be finite")
    n = rois[:, 0]
    require(((n >= 0) & (n < len(input)) & (n % 1 == 0)).all(), "n must be an integer in [0, N)")


@dataclass(frozen=True)
class Spans:
    """One axis of each region, in map coordinates."""

    start: Array
    extent: Array
    magnitude: Array  # Of the terms that start and extent were computed from.
    count: Array  # Of samples in a bin.
    bins: int

    def __getitem__(self, which: Array) -> "Spans":
        arrays = (self.start, self.extent, self.magnitude, self.count)
        start, extent, magnitude, count = (x[which] for x in arrays)
        return Spans(start, extent, magnitude, count, self.bins)

    def positions(self) -> Array:
        """The samples, [R, bins, count], of spans that all have one count."""
        count = int(self.count[0])
        fractions = np.arange(self.bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
        start, extent = self.start[:, None, None], self.extent[:, None, None]
        exact = start + fractions.astype(start.dtype) * extent / self.bins
        return rounded(exact, self.magnitude[:, None, None])

    def samples_within(self, distance: float) -> Array:
        """The most that lie in a stretch of this length."""
        total = self.bins * self.count
        return np.minimum(total, total * distance / np.maximum(self.extent, distance) + 1)


@dataclass(frozen=True)
class UprightRegions:
    """E is separable here, so a region is a matrix on the rows and one on the columns."""

    rows: Spans
    columns: Spans
    takes_max: bool

    def __getitem__(self, which: Array) -> Self:
        return replace(self, rows=self.rows[which], columns=self.columns[which])

    def pool(self, image: Array) -> Array:
        rows, columns = self._weights(image)
        if self.takes_max:
            return _samples(rows, columns, image).max(axis=-1)
        return _bin_means(rows) @ image @ _bin_means(columns).mT

    def unpool(self, image: Array, cotangent: Array) -> Array:
        """The gradient of `pool`."""
        rows, columns = self._weights(image)
        if not self.takes_max:
            return (_bin_means(rows).mT @ cotangent @ _bin_means(columns)).sum(axis=0)
        samples = _samples(rows, columns, image)
        first = np.arange(samples.shape[-1]) == samples.argmax(axis=-1)[..., None]
        gradient = _spread(rows, columns, first * cotangent[..., None])
        undecided = _spread(rows, columns, _rivals(rows, columns, image, samples)) > 0
        return np.where(undecided, np.nan, gradient)

    def _weights(self, image: Array) -> tuple[Array, Array]:
        """[R, Ph, Gh, H] and [R, Pw, Gw, W]"""
        return (
            edge_extended(self.rows.positions(), image.shape[1]),
            edge_extended(self.columns.positions(), image.shape[2]),
        )


@dataclass(frozen=True)
class RotatedRegions:
    """Their spans are about the origin. The samples are turned, then moved to the centre."""

    rows: Spans
    columns: Spans
    centre: Array  # (x, y)
    angle: Array

    def __getitem__(self, which: Array) -> "RotatedRegions":
        spans = self.rows[which], self.columns[which]
        return RotatedRegions(*spans, self.centre[which], self.angle[which])

    def pool(self, image: Array) -> Array:
        return np.tensordot(image, self._weights(image), ((1, 2), (3, 4))).swapaxes(0, 1)

    def unpool(self, image: Array, cotangent: Array) -> Array:
        return np.tensordot(cotangent.swapaxes(0, 1), self._weights(image), 3)

    def _weights(self, image: Array) -> Array:
        """[R, Ph, Pw, H, W]"""
        ly = self.rows.positions()[:, :, None, :, None]
        lx = self.columns.positions()[:, None, :, None, :]
        # An angle that a kernel reduces to one turn is rounded at its full size.
        arm = (self.rows.extent + self.columns.extent) / 2 * (1 + abs(self.angle) / 4)
        cx, cy, angle, arm = np.reshape([*self.centre.T, self.angle, arm], (4, -1, 1, 1, 1, 1))
        cos, sin = np.cos(angle), np.sin(angle)
        y = rounded(cy - lx * sin + ly * cos, abs(cy) + arm + 1)
        x = rounded(cx + lx * cos + ly * sin, abs(cx) + arm + 1)
        shape = (*y.shape[:3], y.shape[3] * y.shape[4])
        on_rows = edge_extended(y.reshape(shape), image.shape[1])
        on_columns = edge_extended(x.reshape(shape), image.shape[2])
        return on_rows.mT @ on_columns / max(shape[3], 1)


@dataclass(frozen=True)
class Sampling:
    """The attributes that turn boxes in image coordinates into regions of a map.

    Corners, centres and sizes are [R, 2], in the order (x, y). A scale is a number or [R, 1].
    """

    output_height: int
    output_width: int
    sampling_ratio: int
    aligned: bool
    pool_mode: str = "avg"
    clockwise: bool = False

    def upright(
        self, corner: Array, size: Array, scale: Array | float, terms: Array
    ) -> UprightRegions:
        """`terms` is the magnitude of what the corner and the size were computed from."""
        start = scale * corner - self.aligned / 2
        extent = np.maximum(scale * size, 0 if self.aligned else 1)
        spans = self._spans(start, extent, scale * terms + 1)
        return UprightRegions(*spans, self.pool_mode == "max")

    def rotated(
        self, centre: Array, size: Array, angle: Array, scale: Array | float, least: int
    ) -> RotatedRegions:
        extent = np.maximum(scale * size, least)
        spans = self._spans(-extent / 2, extent, extent / 2)
        centre = scale * centre - self.aligned / 2
        return RotatedRegions(*spans, centre, -angle if self.clockwise else angle)

    def _spans(self, start: Array, extent: Array, magnitude: Array) -> tuple[Spans, Spans]:
        """The rows and the columns."""
        samples, takes_max = self._count(extent).prod(axis=1), self.pool_mode == "max"
        is_within_limit = (samples <= MOST_SAMPLES_PER_BIN).all()
        require(is_within_limit, "a region has more than 2^20 samples per bin")
        require(samples.all() or not takes_max, "a maximum needs at least one sample")
        count = np.maximum(self._count(rounded(extent, magnitude)), takes_max)
        rows, columns = (
            Spans(start[:, axis], extent[:, axis], magnitude[:, axis], count[:, axis], bins)
            for axis, bins in ((1, self.output_height), (0, self.output_width))
        )
        return rows, columns

    def _count(self, extent: Array) -> Array:
        if self.sampling_ratio > 0:
            return np.full_like(extent, self.sampling_ratio)
        return np.ceil(extent / np.array([self.output_width, self.output_height], extent.dtype))


def _samples(rows: Array, columns: Array, image: Array) -> Array:
    """[R, C, Ph, Pw, Gh * Gw]"""
    (r, ph, gh, _), (_, pw, gw, _) = rows.shape, columns.shape
    grid = _by_sample(rows) @ image @ _by_sample(columns).mT
    by_bin = grid.reshape(r, len(image), ph, gh, pw, gw).swapaxes(3, 4)
    return by_bin.reshape(r, len(image), ph, pw, gh * gw)


def _spread(rows: Array, columns: Array, amounts: Array) -> Array:
    """The transpose of `_samples`."""
    (r, c, ph, pw, _), gh, gw = amounts.shape, rows.shape[2], columns.shape[2]
    grid = amounts.reshape(r, c, ph, pw, gh, gw).swapaxes(3, 4).reshape(r, c, ph * gh, pw * gw)
    return (_by_sample(rows).mT @ grid @ _by_sample(columns)).sum(axis=0)


def _rivals(rows: Array, columns: Array, image: Array, samples: Array) -> Array:
    """Different samples so close to a bin's maximum that rounding picks among them."""
    margin = slack(np.abs(image).max(axis=(1, 2), initial=0))[:, None, None, None]
    distinct = _is_new(rows)[:, :, None, :, None] & _is_new(columns)[:, None, :, None, :]
    close = samples.max(axis=-1, keepdims=True) - samples < margin
    close &= distinct.reshape(len(rows), 1, *samples.shape[2:])
    return close & (close.sum(axis=-1, keepdims=True) > 1)


def _by_sample(weights: Array) -> Array:
    """[R, 1, samples, pixels], where the 1 stands for every channel."""
    r, bins, count, pixels = weights.shape
    return weights.reshape(r, 1, bins * count, pixels)


def _bin_means(weights: Array) -> Array:
    """[R, 1, bins, pixels]"""
    return weights.sum(axis=2)[:, None] / max(weights.shape[2], 1)


def _is_new(weights: Array) -> Array:
    """False for a sample that the rim clamps to the same place as the one before."""
    return np.abs(np.diff(weights, axis=2, prepend=-1)).sum(axis=-1) > 0
