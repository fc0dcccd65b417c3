"""A planted fault gives a shrunk case, the worst element and a way to replay it."""

import ctypes
import re
import subprocess

import pytest

import opconform
from subjects.planted import with_gradient_of

pytestmark = pytest.mark.slow

PLUGIN = """
import ctypes
import opconform
from opconform._backends.torch.adapter import TorchAdapter

def add(name, kernel):
    opconform.register(
        opconform.Backend(name, TorchAdapter(), [name]),
        opconform.Implementation(name, "roi_align", kernel),
    )

def right(*inputs, **attrs):
    return opconform.torch_function("roi_align")(*inputs, **attrs)

def wrong_gradient(input, rois, **attrs):
    output = right(input, rois, **attrs)
    if output.requires_grad:
        output.register_hook(lambda cotangent: cotangent.flip(-1))
    return output

def half_pixel(input, rois, **attrs):
    return right(input, rois + rois.new_tensor([0, 0.5, 0, 0.5, 0]), **attrs)

def segfault(input, rois, **attrs):
    return ctypes.string_at(8) if len(rois) > 1 else right(input, rois, **attrs)

for kernel in (half_pixel, wrong_gradient, segfault):
    add(kernel.__name__, kernel)
"""
WORST_ELEMENT = r"\[[\d, ]+\]: got \S+, expected \S+, bound \S+"


def test_a_run_reports_each_kind_and_goes_on(cli, tmp_path, read_results):
    (tmp_path / "wrong.py").write_text(PLUGIN)
    backends = [
        f"--backend={name}" for name in ("half_pixel", "wrong_gradient", "segfault", "torch")
    ]
    options = ["--dtype=float32", "--check=gradients", "--profile=quick", "--report=out"]
    done = cli("run", "roi_align", "--plugin=wrong", *backends, *options)
    assert done.returncode == 1
    results = {result["backend"]: result for result in read_results(tmp_path / "out")}
    assert results.pop("torch")["status"] == "passed"
    assert re.search("output" + WORST_ELEMENT, results["half_pixel"]["message"])
    assert re.search("grad_input" + WORST_ELEMENT, results["wrong_gradient"]["message"])
    assert "SIGSEGV" in results["segfault"]["message"]
    assert all("case shrunk" in result["message"] for result in results.values())

    saved = tmp_path / "out" / "failures" / results["wrong_gradient"]["failure"]["file"]
    assert f"opconform replay {saved}" in results["wrong_gradient"]["message"]
    replayed = cli("replay", saved, "--plugin=wrong", *backends[1::2])
    assert replayed.returncode == 1
    assert replayed.stdout.endswith("1 passed, 1 failed, 0 skipped\n")


@pytest.fixture(scope="module")
def through_ctypes(tmp_path_factory):
    """Gives a function that passes a tensor through C, which adds `shift` or crashes."""
    import torch

    folder = tmp_path_factory.mktemp("c")
    (folder / "add.cpp").write_text(
        'extern "C" void add(float* x, long n, double shift) { while (n--) x[n] += shift; }'
    )
    subprocess.run(["c++", "-shared", "-fPIC", "-o", "add.so", "add.cpp"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "add.so"))

    def add(tensor, shift, crash=False):
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        address = ctypes.c_void_p(8 if crash else copy.data_ptr())
        library.add(address, ctypes.c_long(copy.numel()), ctypes.c_double(shift))
        return with_gradient_of(copy, tensor)

    return add


@pytest.fixture(scope="module")
def through_torch_ops(through_ctypes):
    import torch

    library = torch.library.Library("planted", "FRAGMENT")
    library.define("add(Tensor x, float shift, bool crash) -> Tensor")
    library.impl("add", through_ctypes, "CPU")
    yield lambda x, shift, crash=False: with_gradient_of(
        torch.ops.planted.add(x.detach(), shift, crash), x
    )
    library._destroy()


@pytest.mark.parametrize("route", ["through_ctypes", "through_torch_ops"])
@pytest.mark.parametrize(
    ("fault", "check", "pattern"),
    [
        ("half pixel", "values", "output" + WORST_ELEMENT),
        ("gradient", "gradients", "grad_grid" + WORST_ELEMENT),
        ("segfault", "values", "crashed.*SIGSEGV"),
    ],
)
def test_check_does_the_same_for_a_closure(
    request, monkeypatch, tmp_path, route, fault, check, pattern
):
    monkeypatch.chdir(tmp_path)
    add, right = request.getfixturevalue(route), opconform.torch_function("grid_sample")

    def kernel(input, grid, **attrs):
        if fault == "gradient":
            return right(input, with_gradient_of(add(grid, 0), grid * 1.01), **attrs)
        shift = 1 / input.shape[3] if fault == "half pixel" else 0
        return right(input, add(grid, shift, fault == "segfault"), **attrs)

    report = opconform.check("grid_sample", kernel, checks=[check])
    (failure,) = report.failures
    assert not report.ok
    assert failure.check == check
    assert re.match(pattern, failure.message)
    assert failure.case.size <= 12
    assert str(failure.path) in failure.message
    assert not opconform.check("grid_sample", kernel, cases=[failure.path]).ok
    assert opconform.check("grid_sample", right, cases=[failure.path]).ok
