"""Small Triton kernels, for the tests of what is seen inside them."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh


@triton.jit
def double(x, y, n, LOADED: tl.constexpr, STORED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n + LOADED), at < n + STORED)


@triton.jit
def copy_block(x, y, rows, CHECKED: tl.constexpr):
    source = tl.make_block_ptr(x, (rows, 4), (4, 1), (0, 0), (4, 4), (1, 0))
    target = tl.make_block_ptr(y, (rows, 4), (4, 1), (0, 0), (4, 4), (1, 0))
    block = tl.load(source, boundary_check=(0,)) if CHECKED else tl.load(source)
    tl.store(target, block, boundary_check=(0,))


@triton.jit
def copy_by_descriptor(x, y, rows):
    source = tl.make_tensor_descriptor(x, [rows, 4], [4, 1], [4, 4])
    tl.store(y + tl.arange(0, 4), tl.sum(source.load([0, 0]), 0))


@triton.jit
def share(total, lock, parts, HOW: tl.constexpr):
    program = tl.program_id(0)
    if HOW == "plain sum":
        tl.store(total, tl.load(total) + 1)
    elif HOW == "other values":
        tl.store(total, program)
    elif HOW == "atomic and plain":
        tl.atomic_add(total, tl.load(total) + 1)
    elif HOW == "neighbour's result":
        tl.store(parts + program, 7)
        tl.store(total + program, tl.load(parts + program - 1, program > 0))
    elif HOW == "store after the lock":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        seen = tl.load(total)
        tl.atomic_xchg(lock, 0)
        tl.store(total, seen + 1)
    elif HOW == "atomic sum":
        tl.atomic_add(total, 1)
    elif HOW == "one value":
        tl.store(total, 7)
        tl.store(parts + program, tl.load(total))
    elif HOW == "lock":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)
    elif HOW == "last one sums":
        tl.store(parts + program, program)
        if tl.atomic_add(lock, 1) == 3:
            tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 4))))


@triton.jit
def row_sums(x, y, width, stride, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    start = row.to(tl.int64) * stride if WIDE else row * stride
    tl.store(y + row, tl.load(x + start + at, at < width, other=0.0).to(tl.float32).sum())


def sum_rows(x, wide):
    assert x.ndim == 2
    x, width = x if x.stride(1) == 1 else x.contiguous(), x.shape[1]
    y = x.new_empty(len(x))
    row_sums[(len(x),)](x, y, width, x.stride(0), wide, triton.next_power_of_2(width))
    return y


@triton.jit
def add_to(x, y, n, BLOCK: tl.constexpr, SKIPPED: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = (at < n) & (at != SKIPPED)
    tl.store(y + at, tl.load(y + at, live) + tl.load(x + at, live), live)


def tuned_copy(blocks, skipped=None, **options):
    """With the config of the block `skipped`, it leaves out the element after the first block."""
    configs = [triton.Config({"BLOCK": n, "SKIPPED": n if n == skipped else -1}) for n in blocks]
    tuned = triton.autotune(configs, key=["n"], **options)(add_to)

    def copy(x):
        y = torch.zeros(x.shape)
        tuned[lambda meta: [triton.cdiv(x.numel(), meta["BLOCK"])]](x.contiguous(), y, x.numel())
        return y

    return copy


@triton.jit
def mended(x, y, scale, HOW: tl.constexpr):
    at = tl.arange(0, 8)
    values = tl.load(x + at)
    if HOW == "arithmetic":
        values = tl.maximum(-values * values + 1.5, values)
    elif HOW == "sum":
        values = values + tl.sum(values)
    elif HOW == "libdevice":
        values = tanh(values) + libdevice.pow(values, 2.0) + libdevice.fast_expf(values)
    elif HOW == "loop":
        for step in range(3):
            values += step.to(tl.float32) * scale.to(tl.float32)
    elif HOW == "float8":
        values = (100 * values).to(tl.float8e4nv).to(tl.float32)
    elif HOW == "assembly":
        values = tl.inline_asm_elementwise("", "=r,r", [values], tl.float32, True, 1)
    elif HOW == "waiting":
        while tl.atomic_add(y, 0.0) == 0:
            pass
    tl.store(y + at, values)
