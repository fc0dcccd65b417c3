"""A Triton kernel, checked from one example. Run `pytest` here; it needs no GPU.

Set TRITON_INTERPRET=0 to compile the kernel and run it on a GPU.
"""

import os

IS_INTERPRETED = os.environ.setdefault("TRITON_INTERPRET", "1") == "1"  # Read by the import.

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import opconform  # noqa: E402


@triton.jit
def softmax_kernel(x, y, width, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    row = tl.load(x + at, inside, other=PADDING).to(tl.float32)
    terms = tl.exp(row - tl.max(row))
    tl.store(y + at, terms / tl.sum(terms), inside)


def softmax(x, padding=-float("inf")):
    x, width = x.contiguous(), x.shape[-1]
    y = torch.empty_like(x)
    softmax_kernel[(x.numel() // width,)](x, y, width, padding, triton.next_power_of_2(width))
    return y


def check(kernel):
    example = torch.randn(4, 16, device="cpu" if IS_INTERPRETED else "cuda")
    return opconform.check(lambda x: x.softmax(-1), kernel, examples=[example], gradients=False)


def test_softmax():
    assert check(softmax)


def test_padding_with_zeros_is_found_though_the_example_has_no_padding():
    assert check(lambda x: softmax(x, padding=0.0)).failures
