"""Tensors as ncnn Mats, which hold one to four axes of untyped elements."""

import ncnn
import numpy as np

from opconform._backends.buffers import poison
from opconform._spec import Array, numpy_dtype
from opconform._spec.errors import Violation


def _word(itemsize: int) -> str:
    """The binding crashes on 8-byte elements, so each travels as two words along the last axis."""
    return {1: "int8", 2: "float16"}.get(itemsize, "float32")


def to_mat(tensor: Array) -> ncnn.Mat:
    """A copy in ncnn's own layout, with padded channels. A scalar becomes one element."""
    words = np.ascontiguousarray(tensor).view(_word(tensor.itemsize))
    mat = ncnn.Mat(words.shape[::-1], elemsize=words.itemsize)
    if words.size:
        mat.numpy()[...] = words
    return mat


def from_mat(mat: ncnn.Mat, dtype: str, *, scalar: bool = False) -> Array:
    element = numpy_dtype(dtype)
    shapes = {1: [mat.w], 2: [mat.h, mat.w], 3: [mat.c, mat.h, mat.w]}
    words = np.empty(shapes.get(mat.dims, [mat.c, mat.d, mat.h, mat.w]), _word(element.itemsize))
    if words.size:
        np.copyto(words, mat.numpy(), casting="no")
    return words.view(element).reshape(()) if scalar else words.view(element)


class GuardedMat:
    """A map of words between channels of poison. The padding after each channel is poison too."""

    def __init__(self, tensor: Array, guard: str) -> None:
        channels, *plane = tensor.shape
        margin = 4  # A stray read by a few rows must not get past it, even on a one-row map.
        self._whole = ncnn.Mat((*plane[::-1], channels + 2 * margin))
        self._whole.fill(poison("float32", guard))
        self._whole.numpy()[margin:-margin] = tensor.view("float32")
        self._before = self._whole.numpy().tobytes()
        self.mat = self._whole.channel_range(margin, channels)

    def require_untouched(self) -> None:
        if self._whole.numpy().tobytes() != self._before:
            raise Violation("wrote to an input, or beside it")
