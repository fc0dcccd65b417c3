"""Sampling a region of a map in bins."""

from dataclasses import dataclass

import numpy as np

from opconform import Array, require, rounded, slack

from ._bilinear import edge_extended

MOST_SAMPLES_PER_BIN = 2**20


def require_valid_pooling(
    input: Array, rois: Array, columns: int, height: int, width: int, scale: float
) -> None:
    require(input.ndim == 4, "input must be [N, C, H, W]")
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

    def positions(self) -> Array:
        """The samples, [bins, samples per bin]."""
        count = self.count(rounded(self.extent, self.magnitude))
        count = max(int(count), 1 if self.extent > 0 else 0)
        fractions = np.arange(self.bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
        exact = self.start + fractions.astype(self.start.dtype) * self.extent / self.bins
        return rounded(exact, self.magnitude)


def require_samples(rows: Span, columns: Span, takes_max: bool) -> None:
    samples = rows.count(rows.extent) * columns.count(columns.extent)
    require(samples <= MOST_SAMPLES_PER_BIN, "a region has more than 2^20 samples per bin")
    require(samples > 0 or not takes_max, "a maximum needs at least one sample")


class UprightRegion:
    """E is separable here, so a region is a matrix on the rows and one on the columns."""

    def __init__(self, rows: Span, columns: Span, map_shape: tuple[int, ...], takes_max: bool):
        require_samples(rows, columns, takes_max)
        self.takes_max = takes_max
        self.rows = edge_extended(rows.positions(), map_shape[-2])  # [Ph, Gh, H]
        self.columns = edge_extended(columns.positions(), map_shape[-1])  # [Pw, Gw, W]

    def pool(self, image: Array) -> Array:
        if self.takes_max:
            return self._samples(image).max(axis=-1)
        return _bin_means(self.rows) @ image @ _bin_means(self.columns).T

    def unpool(self, image: Array, cotangent: Array) -> Array:
        """The gradient of `pool`."""
        if not self.takes_max:
            return _bin_means(self.rows).T @ cotangent @ _bin_means(self.columns)
        samples = self._samples(image)
        first = np.arange(samples.shape[-1]) == samples.argmax(axis=-1)[..., None]
        gradient = self._spread(first * cotangent[..., None])
        return np.where(self._spread(self._rivals(image, samples)) > 0, np.nan, gradient)

    def _samples(self, image: Array) -> Array:
        """[C, Ph, Pw, Gh * Gw]"""
        by_row = self.rows @ image[:, None]
        samples = by_row[:, :, None] @ self.columns.swapaxes(1, 2)
        return samples.reshape(*samples.shape[:3], self.rows.shape[1] * self.columns.shape[1])

    def _spread(self, amounts: Array) -> Array:
        """The transpose of `_samples`."""
        per_sample = amounts.reshape(*amounts.shape[:3], self.rows.shape[1], self.columns.shape[1])
        return (self.rows.swapaxes(1, 2) @ (per_sample @ self.columns).sum(axis=2)).sum(axis=1)

    def _rivals(self, image: Array, samples: Array) -> Array:
        """Different samples so close to a bin's maximum that rounding picks among them."""
        margin = slack(np.abs(image).max(axis=(1, 2), initial=0))[:, None, None, None]
        distinct = _is_new(self.rows)[:, None, :, None] & _is_new(self.columns)[None, :, None, :]
        close = samples.max(axis=-1, keepdims=True) - samples < margin
        close &= distinct.reshape(samples.shape[1:])
        return close & (close.sum(axis=-1, keepdims=True) > 1)


def _bin_means(weights: Array) -> Array:
    return weights.sum(axis=1) / max(weights.shape[1], 1)


def _is_new(weights: Array) -> Array:
    """False for a sample that the rim clamps to the same place as the one before."""
    return np.abs(np.diff(weights, axis=1, prepend=-1)).sum(axis=-1) > 0
