"""Faults in C++: the right kernel, with one tensor passed through a broken copy loop."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from . import fault, with_gradient_of


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "libbroken.so"), Path(__file__).with_name("broken.cpp")
        subprocess.run(["c++", "-shared", "-fPIC", "-o", built, source], check=True)
        return ctypes.CDLL(str(built))


def copied_by(name, tensor):
    import torch

    source = tensor.detach().contiguous()
    target = torch.empty_like(source)
    pointers = [ctypes.c_void_p(x.data_ptr()) for x in (source, target)]
    getattr(library(), name)(*pointers, ctypes.c_int64(source.numel()))
    return with_gradient_of(target, tensor)


@fault("roi_align", "out of bounds", "memory")
def write_past_the_end(right, *inputs, **attrs):
    return copied_by("write_past_the_end", right(*inputs, **attrs))


@fault("grid_sample", "out of bounds", "memory")
def read_before_the_start(right, input, grid, **attrs):
    return right(copied_by("read_before_the_start", input), grid, **attrs)


@fault("instance_norm", "unwritten output")
def unwritten_tail(right, *inputs, **attrs):
    return copied_by("unwritten_tail", right(*inputs, **attrs))


@fault("roi_align", "unwritten output")
def unwritten_zeros(right, *inputs, **attrs):
    return copied_by("unwritten_zeros", right(*inputs, **attrs))


@fault("deform_conv2d", "crash or hang")
def segfault(right, *inputs, **attrs):
    return copied_by("segfault", right(*inputs, **attrs))


@fault("modulated_deform_conv2d", "crash or hang")
def endless_loop(right, *inputs, **attrs):
    return copied_by("endless_loop", right(*inputs, **attrs))
