"""Memory for engines and plugins, from torch."""

import contextlib
import ctypes
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from opconform._spec import Array

POISON = 0xFF  # NaN in every float dtype, so an element that is never written shows.


class Block:
    """A piece of memory for one of an engine's tensors.

    Its address is never null, even when it is empty.
    """

    def __init__(self, size: int, device: str, alignment: int = 256) -> None:
        whole = torch.full((size + 2 * alignment,), POISON, dtype=torch.uint8, device=device)
        start = -whole.data_ptr() % alignment
        self.address = whole.data_ptr() + start
        self._bytes = whole[start : start + size]

    @classmethod
    def holding(cls, array: Array, device: str) -> "Block":
        block = cls(array.nbytes, device)
        block._bytes.copy_(torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy()))
        return block

    def read(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """The block may be larger than the tensor."""
        data = self._bytes[: math.prod(shape) * dtype.itemsize].cpu().numpy().tobytes()
        return np.frombuffer(data, dtype).reshape(shape).copy()


def on_stream(stream: int, device: str) -> contextlib.AbstractContextManager[Any]:
    """Orders torch's allocations and writes with the work on a stream of TensorRT's."""
    if device == "cpu":
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream))


def write_int64(address: int, value: int, device: str) -> None:
    if device == "cpu":
        ctypes.c_int64.from_address(address).value = value
    else:
        interface = {"shape": (1,), "typestr": "<i8", "data": (address, False), "version": 2}
        torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface)).fill_(value)
