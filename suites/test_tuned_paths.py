"""The paths through our kernels that the conformance suites do not take.

Those run the tuned CPU paths, on one thread and small inputs. Here the harness judges the portable
paths, which are the code that a GPU runs, and both kinds on inputs that reach threads and blocks.
"""

import time

import numpy as np
import pytest

import opconform
from opconform._backends.torch.forking import safest_start
from opconform._cases.corpus import Corpus
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Registry
from ops_ref._paths import LIBRARY

pytestmark = pytest.mark.slow

THREADS = 3  # Divides none of the counts below, so the last share is short.


def regions(rng, **attrs):
    """19 channels are two blocks of float32 and a part of a third."""
    corners = rng.uniform(-3, 28, (24, 2))
    rois = np.c_[rng.integers(0, 2, 24), corners, corners + rng.uniform(1, 16, (24, 2))]
    input = rng.standard_normal((2, 19, 30, 41))
    return {"input": input, "rois": rois, "output_height": 4, "output_width": 5, **attrs}


def boxes(rng):
    """Over 128 are kept, which is two blocks."""
    corners = rng.uniform(0, 200, (400, 2))
    boxes = np.c_[corners, corners + rng.uniform(10, 40, (400, 2))]
    return {"boxes": boxes, "scores": rng.random(400), "iou_threshold": 0.25}


def warp(rng, **attrs):
    """Each image has several blocks of points, and one share of each pass spans both images."""
    grid = rng.uniform(-1.2, 1.2, (2, 90, 81, 2))
    return {"input": rng.standard_normal((2, 7, 10, 13)), "grid": grid, **attrs}


def convolution(rng):
    """Two tiles and a part of a third. Shares, groups and deform groups end at other channels."""
    shapes = {"input": (2, 68, 13, 14), "offset": (2, 72, 13, 14), "weight": (38, 34, 3, 3)}
    tensors = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    return {**tensors, "padding": [1, 1], "groups": 2, "deform_groups": 4}


def modulated_convolution(rng):
    mask, bias = rng.standard_normal((2, 36, 13, 14)), rng.standard_normal(38)
    return {**convolution(rng), "mask": mask, "bias": bias}


def planes(rng):
    """A plane is two runs of float32 vectors, a part of a third, and three elements more."""
    input = rng.standard_normal((20, 37, 29, 39)) + rng.choice((0, 300), (20, 37, 1, 1))
    return {"input": input, "weight": rng.standard_normal(37), "bias": rng.standard_normal(37)}


def tiles(rng, bias_shape, **attrs):
    """Two blocks of queries, and two tiles of keys and a part of a third, in groups of heads."""
    shapes = {"query": (2, 4, 70, 21), "key": (2, 2, 200, 21), "value": (2, 2, 200, 35)}
    tensors = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    return {**tensors, "bias": bias_shape and rng.standard_normal(bias_shape), **attrs}


def rows(rng):
    """Several batches of rows, the last of them short."""
    input, residual = rng.standard_normal((2, 530, 523))
    return {"input": input, "weight": rng.standard_normal(523), "residual": residual}


def tokens(rng):
    cos, sin = rng.standard_normal((2, 50, 19))
    input, positions = rng.standard_normal((2, 5, 700, 41)), rng.integers(0, 50, (2, 700))
    return {"input": input, "cos": cos, "sin": sin, "positions": positions}


def logits(rng):
    target = np.where(rng.random(100) < 0.2, -100, rng.integers(0, 2701, 100))
    tensors = {"logits": rng.standard_normal((100, 2701)), "weight": rng.random(2701)}
    return {**tensors, "target": target, "label_smoothing": 0.125}


def grid(rng, input):
    """Tiles that divide neither extent, and are longer than one piece of a sum."""
    zero_point = rng.integers(-9, 9, (2, 3), np.int8)
    return {
        "input": input,
        "scale": rng.uniform(1, 2, (2, 3)),
        "zero_point": zero_point,
        "block": [128, 600],
    }


LARGE = {
    "roi_align": [regions, lambda rng: regions(rng, pool_mode="max", sampling_ratio=2)],
    "roi_pool": [regions],
    "nms": [boxes],
    "grid_sample": [warp, lambda rng: warp(rng, mode="nearest", padding_mode="reflection")],
    "deform_conv2d": [convolution],
    "modulated_deform_conv2d": [modulated_convolution],
    "instance_norm": [planes],
    "attention": [
        lambda rng: tiles(rng, None),
        lambda rng: tiles(rng, (2, 1, 70, 200), causal="bottom_right", window=150, softcap=3.0),
        lambda rng: tiles(rng, (1, 4, 1, 200), causal="top_left"),
    ],
    "rms_norm": [rows],
    "rotary_embedding": [tokens],
    "cross_entropy": [logits],
    "quantize_linear": [lambda rng: grid(rng, rng.uniform(-250, 250, (200, 1400)))],
    "dequantize_linear": [lambda rng: grid(rng, rng.integers(-128, 128, (200, 1400), np.int8))],
}
LIBRARIES = {
    "portable": opconform.NativeLibrary(LIBRARY, portable=True, threads=THREADS),
    "tuned": opconform.NativeLibrary(LIBRARY, threads=THREADS),
}


def each_operator(names):
    marked = [pytest.param(name, marks=pytest.mark.operator(name)) for name in names]
    return pytest.mark.parametrize("name", marked)


@pytest.fixture(scope="module")
def session():
    """With a torch backend for each of the libraries, named as it is."""
    catalogue = load_registry()
    registry = Registry().add(*map(catalogue.operator, LARGE), catalogue.backends["reference"])
    for path, library in LIBRARIES.items():
        registry.add(
            opconform.Backend(path, catalogue.backends["torch"].adapter, [path], own_code=True),
            *(opconform.Implementation(path, name, library) for name in LARGE),
        )
    with Session(registry, Settings(count=25), safest_start("cpu")) as session:
        yield session


def assert_passes(session, op, path, dtype, check, cases=None):
    result = session.result(op, session.registry.backends[path], dtype, check, cases)
    assert result.status == "passed", result.message
    return result


@each_operator(LARGE)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_portable_path_conforms(session, name, dtype):
    op = session.registry.operator(name)
    checks = ["gradients" if op.has_gradient(dtype) else "values"]  # Either judges the outputs.
    for check in checks + ["golden", "memory", "invalid"] * (dtype == "float32"):
        assert_passes(session, op, "portable", dtype, check)


@each_operator(LARGE)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_both_paths_conform_on_large_inputs(session, name, dtype):
    op = session.registry.operator(name)
    cases = [op.case(dtype, **make(np.random.default_rng(0))) for make in LARGE[name]]
    check = "values"
    if op.has_gradient(dtype):
        cases, check = list(map(Corpus(op, dtype, 0, 0).with_cotangent, cases)), "gradients"
    for path in LIBRARIES:
        result = assert_passes(session, op, path, dtype, check, cases)
        assert result.cases == len(cases)
        assert result.undecided < result.elements / 100


@each_operator(name for name in LARGE if name != "nms")
def test_the_large_inputs_reach_the_threads(name):
    import torch

    from opconform._backends.torch.library import native_function

    op = load_registry().operator(name)
    case = op.case("float32", **LARGE[name][0](np.random.default_rng(0)))
    inputs = op.arguments({name: torch.tensor(x) for name, x in case.inputs.items()})
    kernel = native_function(op, LIBRARIES["tuned"])
    kernel(*inputs, **case.attrs)
    # The process's clock also counts the threads that have ended.
    own, whole = time.thread_time(), time.process_time()
    kernel(*inputs, **case.attrs)
    assert time.process_time() - whole > time.thread_time() - own


@pytest.mark.operator("nms")
def test_the_large_nms_input_keeps_over_two_blocks_and_drops_boxes():
    op = load_registry().operator("nms")
    case = op.case("float64", **boxes(np.random.default_rng(0)))
    _, kept = op.reference(*case.inputs.values(), **case.attrs)
    assert 128 < len(kept) < 300


@pytest.mark.operator("instance_norm")
@pytest.mark.parametrize("path", LIBRARIES)
def test_a_large_mean_costs_instance_norm_no_digits(path):
    """The verdict lets a kernel lose digits to the mean, as torch does. Ours must not."""
    import torch

    from opconform._backends.torch.library import native_function

    op, rng = load_registry().operator("instance_norm"), np.random.default_rng(0)
    spread = rng.integers(-2, 3, (1, 3, 20011)) * (rng.random((1, 3, 20011)) < [[1], [1e-3], [0]])
    input, cotangent = 1e7 + spread, rng.integers(-9, 10, spread.shape) * 1.0
    ones, zeros = np.ones(3), np.zeros(3)
    leaves = [torch.tensor(x).float().requires_grad_() for x in (input, ones, zeros)]
    output = native_function(op, LIBRARIES[path])(*leaves)
    output.backward(torch.tensor(cotangent).float())
    expected = [op.reference(spread * 1.0, ones, zeros, eps=1e-5)]
    expected += op.gradient(cotangent, spread * 1.0, ones, zeros, eps=1e-5)
    for got, want in zip([output.detach(), *(leaf.grad for leaf in leaves)], expected):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())
