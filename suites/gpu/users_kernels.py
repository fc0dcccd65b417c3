"""Kernels as users write them for a GPU. Each function is a program for a process of its own."""

import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import opconform


@triton.jit
def _double(x, y, count, OVERRUN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at + OVERRUN, 2 * tl.load(x + at, at < count), at < count)


def double(x, overrun=0):
    x = x.contiguous()
    y = torch.empty_like(x)
    _double[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), overrun, 128)
    return y


def check_double(kernel, **keywords):
    examples = [torch.randn(3, 8, device="cpu" if "device" in keywords else "cuda")]
    keywords |= {"examples": examples, "gradients": False, "effort": 0.2}
    return opconform.check(lambda x: 2 * x, kernel, **keywords)


def triton_kernel_that_has_already_run():
    double(torch.ones(3, device="cuda"))
    report = check_double(double)
    assert report.ok, report


def asking_for_cuda_first():
    assert torch.cuda.is_available()
    report = check_double(double, device="cuda", checks=["values"])
    assert report.ok, report


def illegal_access_spares_the_caller():
    report = check_double(lambda x: double(x, 2**40 * (x.numel() > 30)), shrink=False)
    assert "crashed on the GPU" in report.failures[0].message, report
    assert not report.failures[0].intermittent
    assert double(torch.ones(3, device="cuda")).tolist() == [2, 2, 2]


def small_overrun():
    report = check_double(lambda x: double(x, 1), checks=["memory"], shrink=False)
    assert "wrote past the end" in report.failures[0].message, report


def wrong_stream():
    def on_the_default_stream(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return double(x)

    assert check_double(double, checks=["stream"]).ok
    assert check_double(on_the_default_stream, checks=["stream"], shrink=False).failures


def tf32_only_where_declared():
    torch.backends.cuda.matmul.allow_tf32 = True
    keywords = {"examples": [(torch.randn(64, 96), torch.randn(96, 32))], "device": "cuda"}
    keywords |= {"checks": ["gradients"], "shrink": False, "effort": 0.2}
    plain = opconform.check(torch.mm, torch.mm, **keywords)
    declared = opconform.check(torch.mm, torch.mm, arithmetic="tf32", **keywords)
    assert plain.ok and declared.ok, (plain, declared)

    def with_tf32(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    assert "arithmetic='tf32'" in repr(opconform.check(torch.mm, with_tf32, **keywords))


def reference_written_for_the_gpu():
    weight = torch.randn(8, device="cuda")

    def reference(x):
        return F.silu(x) * weight + torch.arange(8, device="cuda")

    examples = [torch.randn(3, 8, device="cuda")]
    report = opconform.check(reference, reference, examples=examples, effort=0.2)
    assert report.ok, report


def operator_registered_by_the_caller():
    torch.library.custom_op("own::double", double, mutates_args=(), schema="(Tensor x) -> Tensor")
    report = check_double(lambda x: torch.ops.own.double(x), checks=["values"])
    assert report.ok, report


def model_then_kernel():
    report = opconform.check_model(torch.nn.Linear(8, 4), torch.randn(3, 8))
    assert report.ok and not opconform._process.cuda_is_started(), report
    report = opconform.check_model(torch.nn.Linear(8, 4).cuda(), torch.randn(3, 8).cuda())
    assert report.ok, report


if __name__ == "__main__":
    globals()[sys.argv[1]]()
