"""Showing up a CUDA kernel that does not run on the caller's stream."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from opconform._torch_private import keep_stream_busy

DELAY_CYCLES = 50_000_000  # About 30 ms, which is long enough for the kernel to be launched.


@contextmanager
def behind_a_slow_producer(buffers: Sequence[torch.Tensor]) -> Iterator[None]:
    """The body runs on a side stream. Work that it puts on any other finds zeros in the buffers."""
    if not buffers:  # All of the inputs are updated in place.
        yield
        return
    contents = [buffer.clone() for buffer in buffers]
    for buffer in buffers:
        buffer.zero_()
    device = buffers[0].device
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(_side_stream(device)):
            keep_stream_busy(DELAY_CYCLES)
            for buffer, content in zip(buffers, contents):
                buffer.copy_(content)
            yield
    finally:
        torch.cuda.synchronize(device)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since autograd runs a backward pass on its forward pass's stream."""
    return torch.cuda.Stream(device)
