"""Sampling a region of a map in bins."""

from dataclasses import dataclass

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
class Span:
    """One axis of a region, in map coordinates."""

    start: Array
    extent: Array
    bins: int
    sampling_ratio: int
    magnitude: Array  # Of the terms that start and extent were computed from.

    def count(self, extent: Array) -> Array | int:
        return self.sampling_ratio if self.sampling_ratio > 0 else np.ceil(extent / self.bins)

    def positions(self, least: int = 0) -> Array:
        """The samples, [bins, samples per bin]."""
        count = max(int(self.count(rounded(self.extent, self.magnitude))), least)
        fractions = np.arange(self.bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
        exact = self.start + fractions.astype(self.start.dtype) * self.extent / self.bins
        return rounded(exact, self.magnitude)

    def samples_within(self, distance: float) -> float:
        """The most that lie in a stretch of this length."""
        total = self.bins * float(self.count(self.extent))
        return min(total, total * distance / max(float(self.extent), distance) + 1)


@dataclass(frozen=True)
class UprightRegion:
    """E is separable here, so a region is a matrix on the rows and one on the columns."""

    rows: Span
    columns: Span
    takes_max: bool

    def pool(self, image: Array) -> Array:
        rows, columns = self._weights(image)
        if self.takes_max:
            return _samples(rows, columns, image).max(axis=-1)
        return _bin_means(rows) @ image @ _bin_means(columns).T

    def unpool(self, image: Array, cotangent: Array) -> Array:
        """The gradient of `pool`."""
        rows, columns = self._weights(image)
        if not self.takes_max:
            return _bin_means(rows).T @ cotangent @ _bin_means(columns)
        samples = _samples(rows, columns, image)
        first = np.arange(samples.shape[-1]) == samples.argmax(axis=-1)[..., None]
        gradient = _spread(rows, columns, first * cotangent[..., None])
        undecided = _spread(rows, columns, _rivals(rows, columns, image, samples)) > 0
        return np.where(undecided, np.nan, gradient)

    def _weights(self, image: Array) -> tuple[Array, Array]:
        """[Ph, Gh, H] and [Pw, Gw, W]"""
        return (
            edge_extended(self.rows.positions(least=self.takes_max), image.shape[1]),
            edge_extended(self.columns.positions(least=self.takes_max), image.shape[2]),
        )


@dataclass(frozen=True)
class RotatedRegion:
    """Its spans are about the origin. Their samples are turned, then moved to the centre."""

    rows: Span
    columns: Span
    centre_y: Array
    centre_x: Array
    angle: Array

    def pool(self, image: Array) -> Array:
        return np.tensordot(image, self._weights(image), ((1, 2), (2, 3)))

    def unpool(self, image: Array, cotangent: Array) -> Array:
        return np.tensordot(cotangent, self._weights(image))

    def _weights(self, image: Array) -> Array:
        """[Ph, Pw, H, W]"""
        ly, lx = self.rows.positions()[:, None, :, None], self.columns.positions()[:, None]
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        # An angle that a kernel reduces to one turn is rounded at its full size.
        arm = (self.rows.extent + self.columns.extent) / 2 * (1 + abs(self.angle) / 4)
        shape = (self.rows.bins, self.columns.bins, ly.shape[2] * lx.shape[2])
        y = rounded(self.centre_y - lx * sin + ly * cos, abs(self.centre_y) + arm + 1)
        x = rounded(self.centre_x + lx * cos + ly * sin, abs(self.centre_x) + arm + 1)
        on_rows = edge_extended(y.reshape(shape), image.shape[1])
        on_columns = edge_extended(x.reshape(shape), image.shape[2])
        return on_rows.swapaxes(2, 3) @ on_columns / max(shape[2], 1)


@dataclass(frozen=True)
class Sampling:
    """The attributes that turn a box in image coordinates into a region of a map."""

    output_height: int
    output_width: int
    sampling_ratio: int
    aligned: bool
    pool_mode: str = "avg"
    clockwise: bool = False

    def upright(self, corner: Array, size: Array, scale: float, terms: Array) -> UprightRegion:
        """Each array is (x, y). `terms` is the magnitude of what the others were computed from."""
        start = scale * corner - self.aligned / 2
        extent = np.maximum(scale * size, 0 if self.aligned else 1)
        return UprightRegion(
            *self._spans(start, extent, scale * terms + 1), self.pool_mode == "max"
        )

    def rotated(
        self, centre: Array, size: Array, angle: Array, scale: float, least: int
    ) -> RotatedRegion:
        x, y = scale * centre - self.aligned / 2
        extent = np.maximum(scale * size, least)
        rows, columns = self._spans(-extent / 2, extent, extent / 2)
        return RotatedRegion(rows, columns, y, x, -angle if self.clockwise else angle)

    def _spans(self, start: Array, extent: Array, magnitude: Array) -> tuple[Span, Span]:
        rows = Span(start[1], extent[1], self.output_height, self.sampling_ratio, magnitude[1])
        columns = Span(start[0], extent[0], self.output_width, self.sampling_ratio, magnitude[0])
        samples = samples_per_bin(rows, columns)
        require(samples <= MOST_SAMPLES_PER_BIN, "a region has more than 2^20 samples per bin")
        require(samples > 0 or self.pool_mode != "max", "a maximum needs at least one sample")
        return rows, columns


def samples_per_bin(rows: Span, columns: Span) -> float:
    return float(rows.count(rows.extent) * columns.count(columns.extent))


def _samples(rows: Array, columns: Array, image: Array) -> Array:
    """[C, Ph, Pw, Gh * Gw]"""
    samples = (rows @ image[:, None])[:, :, None] @ columns.swapaxes(1, 2)
    return samples.reshape(*samples.shape[:3], rows.shape[1] * columns.shape[1])


def _spread(rows: Array, columns: Array, amounts: Array) -> Array:
    """The transpose of `_samples`."""
    per_sample = amounts.reshape(*amounts.shape[:3], rows.shape[1], columns.shape[1])
    return (rows.swapaxes(1, 2) @ (per_sample @ columns).sum(axis=2)).sum(axis=1)


def _rivals(rows: Array, columns: Array, image: Array, samples: Array) -> Array:
    """Different samples so close to a bin's maximum that rounding picks among them."""
    margin = slack(np.abs(image).max(axis=(1, 2), initial=0))[:, None, None, None]
    distinct = _is_new(rows)[:, None, :, None] & _is_new(columns)[None, :, None, :]
    close = samples.max(axis=-1, keepdims=True) - samples < margin
    close &= distinct.reshape(samples.shape[1:])
    return close & (close.sum(axis=-1, keepdims=True) > 1)


def _bin_means(weights: Array) -> Array:
    return weights.sum(axis=1) / max(weights.shape[1], 1)


def _is_new(weights: Array) -> Array:
    """False for a sample that the rim clamps to the same place as the one before."""
    return np.abs(np.diff(weights, axis=1, prepend=-1)).sum(axis=-1) > 0
