"""A tensor whose last rows lie over 2^31 elements from its first. Only the rows take memory."""

import math
import mmap

import torch

from opconform._spec import Array
from opconform._spec.torch_arrays import to_torch

INT32_LIMIT = 2**31
ALIGNMENT = 256
MAP_NORESERVE = 0x4000  # Linux's. Python names it only from 3.13.
HEADROOM = 1.25


def why_no_room(array: Array, device: str) -> str | None:
    """A device has no memory that is only addresses, so there all of it must be free."""
    needed = _span(array) * array.itemsize
    if device == "cpu":
        try:
            _address_space(array).close()
        except OSError as error:
            return f"{needed / 1e9:.0f} GB of address space could not be mapped ({error})"
        return None
    ask = getattr(torch.get_device_module(torch.device(device)), "mem_get_info", None)
    cached = getattr(torch.get_device_module(torch.device(device)), "empty_cache", lambda: None)
    cached()
    if ask is None or ask(device)[0] < HEADROOM * needed:
        return f"it needs {HEADROOM * needed / 1e9:.0f} GB that are known to be free on {device}"
    return None


def with_far_rows(array: Array, device: str) -> torch.Tensor:
    source = to_torch(array.copy())
    if device == "cpu":
        start = INT32_LIMIT * array.itemsize
        flat = torch.frombuffer(_address_space(array), dtype=source.dtype, offset=start)
    else:
        flat = torch.empty(_span(array), dtype=source.dtype, device=device)
    return flat.as_strided(source.shape, (_stride(array), *source.stride()[1:])).copy_(source)


def _stride(array: Array) -> int:
    """It fits 32 bits itself, or a compiler would widen the product for it."""
    return math.ceil(INT32_LIMIT / (len(array) - 2) / ALIGNMENT) * ALIGNMENT


def _span(array: Array) -> int:
    return _stride(array) * (len(array) - 1) + array[0].size


def _address_space(array: Array) -> mmap.mmap:
    """With room in front, so that an offset which wraps reads zeros and harms nothing."""
    size = (INT32_LIMIT + _span(array)) * array.itemsize
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
