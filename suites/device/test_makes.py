"""Each usual make of kernel is judged in a worker, though its caller has started the device."""

import pytest

# `kernel` doubles on the CPU, and aborts its process on rows of exactly 13.
JUDGED = """
def judge(kernel, **keywords):
    torch.ones(1).to(DEVICE)
    on_device = lambda x: kernel(x.cpu().contiguous()).to(x.device)
    keywords = {"checks": ["values"], "fixed": ["x"]} | keywords
    for width in (8, 13):
        report = check(double, on_device, torch.randn(4, width).to(DEVICE), **keywords)
        assert report.ok if width == 8 else "SIGABRT" in repr(report), report

def doubled(x):
    return os.abort() if x.shape[-1] == 13 else 2 * x
"""
MAKES = {
    "custom_op": """
@torch.library.custom_op("mine::double", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)

operator.register_autograd(lambda context, cotangent: 2 * cotangent)
judge(operator, checks=["gradients"])
judge(lambda x: torch.ops.mine.double(x))
""",
    "library": """
library = torch.library.Library("mine", "DEF")
library.define("double(Tensor x) -> Tensor")
library.impl("double", doubled, "CPU")
torch.library.register_autograd("mine::double", lambda context, cotangent: 2 * cotangent)
if __name__ == "__main__":
    judge(torch.ops.mine.double, checks=["gradients"])
""",
    "compile": """
def backend(graph, inputs):
    return lambda *inputs: [doubled(x) for x in inputs if torch.is_tensor(x)]

compiled = torch.compile(lambda x: 3 * x, backend=backend)  # It is right only when compiled.
compiled(torch.ones(2, 2))
judge(compiled, gradients=False)
""",
    "ctypes": """
import ctypes, subprocess

source = '''#include <stdlib.h>
void twice(const float* x, float* y, long count, long width) {
  if (width == 13) abort();
  for (long i = 0; i < count; ++i) y[i] = 2 * x[i];
}'''
subprocess.run("cc -shared -fPIC -xc - -o twice.so".split(), input=source.encode(), check=True)
library = ctypes.CDLL("./twice.so")
library.twice.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 2

def kernel(x):
    y = torch.empty_like(x)
    library.twice(x.data_ptr(), y.data_ptr(), x.numel(), x.shape[-1])
    return y

judge(kernel, gradients=False)
""",
    "load_inline": """
from torch.utils.cpp_extension import load_inline

source = '''#include <ATen/core/Tensor.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
at::Tensor twice(at::Tensor x) { if (x.size(-1) == 13) abort(); return x.mul(2); }
TORCH_LIBRARY(mine, m) { m.def("twice", twice); }'''
module = load_inline("inlined", source, functions="twice", build_directory=".",
                     no_implicit_headers=True, with_pytorch_error_handling=False)
judge(module.twice)
judge(lambda x: torch.ops.mine.twice(x))
""",
    "lock": """
import threading

lock = threading.Lock()

def kernel(x):
    with lock:
        return doubled(x)

judge(kernel)
""",
    "triton_in_a_notebook": """
import linecache

cell = '''
import triton, triton.language as tl

@triton.jit
def twice(x, y, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))

@torch.library.triton_op("mine::twice", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    y = doubled(x) * 0
    twice[(1,)](x, y, 32)
    return y
'''
linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
exec(compile(cell, "<cell 1>", "exec"))
judge(operator, gradients=False)
""",
}


@pytest.mark.parametrize("make", MAKES)
def test_a_make_of_kernel(program, make):
    program(JUDGED + MAKES[make], TRITON_INTERPRET="1")


def test_what_cannot_be_copied_is_refused_until_the_user_asks_for_it(program):
    program("""
    numbers = (n for n in range(10**9))

    def kernel(x):
        return 2 * x + 0 * next(numbers)

    try:
        check(double, kernel)
    except opconform.UsageError as error:
        assert "generator" in str(error) and "in_process=True" in str(error), error
    else:
        raise AssertionError("it was not refused")
    assert next(numbers) == 0
    assert (report := check(double, kernel, in_process=True)), report
    """)
