"""DFT and STFT as products with a matrix, whose steps the bound can follow."""

from typing import Any

import numpy as np

from opconform._spec import Array, require
from opconform._verdict.rounding import rounded

LONGEST = 1100


def _transformed(x: Array, length: int, bins: int, sign: int) -> Array:
    """Along the last axis but one. The last holds the real part, and any imaginary one."""
    require(x.shape[-1] in (1, 2) and 0 < length <= LONGEST, "the signal does not fit")
    x = x[..., :length, :]
    turns = np.arange(x.shape[-2])[:, None] * np.arange(bins) % length / length
    # A kernel rounds its angles, and every bin shares the errors of a fast transform's stages.
    cos, sin = (rounded(f(sign * 2 * np.pi * turns), 1).astype(x.dtype) for f in (np.cos, np.sin))
    real, imaginary = x[..., 0], x[..., -1] * (x.shape[-1] - 1)
    return np.stack([real @ cos - imaginary @ sin, real @ sin + imaginary @ cos], -1)


def dft(x: Array, *, inverse: bool, onesided: bool, **attrs: Any) -> Array:
    axis = range(x.ndim)[-2 if attrs["axis"] is None else attrs["axis"]]
    require(axis < x.ndim - 1 and (not onesided or x.shape[-1] == 1 + inverse), "x does not fit")
    x, is_half = np.moveaxis(x, axis, -2), inverse and onesided
    if (length := attrs.get("dft_length")) is None:
        length = 2 * (x.shape[-2] - 1) if is_half else x.shape[-2]
    if is_half:  # Each bin but the ends stands for its mirror image too.
        x = x[..., : length // 2 + 1, :]
        x = x * np.where(2 * np.arange(x.shape[-2])[:, None] % length, 2, 1).astype(x.dtype)
    if inverse:
        return np.moveaxis(
            _transformed(x, length, length, 1)[..., : 2 - is_half] / length, -2, axis
        )
    return np.moveaxis(
        _transformed(x, length, length // 2 + 1 if onesided else length, -1), -2, axis
    )


def stft(signal: Array, window: Any, *, frame_step: int, onesided: bool, **attrs: Any) -> Array:
    length = attrs["frame_length"] if window is None else len(window)
    require(attrs["frame_length"] in (None, length) and frame_step > 0, "the frames do not fit")
    require(signal.ndim == 3 and not (onesided and signal.shape[2] == 2), "the signal does not fit")
    starts = np.arange(0, signal.shape[1] - length + 1, frame_step)
    require(len(starts) > 0, "the signal is shorter than a frame")
    frames = signal[:, starts[:, None] + np.arange(length)]
    frames = frames if window is None else frames * window[:, None]
    return _transformed(frames, length, length // 2 + 1 if onesided else length, -1)
