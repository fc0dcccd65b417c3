"""The way from arrays to ncnn's Mats and layers, and the right values of ncnn's pinned faults."""

import numpy as np
import pytest

import opconform
from opconform._backends.ncnn.adapter import KernelAdapter
from opconform._run.registry import load_registry
from opconform._spec import cast
from ops_ref._paths import LIBRARY
from ops_ref.roi_pool import pixel_spans, roi_pool


@pytest.fixture(autouse=True)
def ncnn():
    return pytest.importorskip("ncnn")


def run(backend_name, op_name, case=None, /, **values):
    registry = load_registry()
    backend, op = registry.backend(backend_name), registry.operator(op_name)
    case = case or op.case("float32", **values)
    runner = backend.adapter.prepare(registry.implementation(backend, op).call, op, case)
    return runner if isinstance(runner, opconform.NotRun) else list(runner(case))


@pytest.mark.parametrize("dtype", KernelAdapter.dtypes)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 3, 5), (2, 3, 1, 5), (0,), (2, 0, 3)])
def test_a_mat_carries_every_bit(dtype, shape):
    from opconform._backends.ncnn.mats import from_mat, to_mat

    tensor = cast(np.zeros(shape), dtype)
    tensor = np.frombuffer(np.random.default_rng(0).bytes(tensor.nbytes), tensor.dtype)
    back = from_mat(to_mat(tensor.reshape(shape)), dtype, scalar=not shape)
    assert (back.shape, back.dtype, back.tobytes()) == (shape, tensor.dtype, tensor.tobytes())


def test_our_layer_runs_between_layers_of_ncnn():
    from opconform._backends.ncnn import kernel_layer
    from opconform._backends.ncnn.mats import from_mat, to_mat
    from opconform._backends.ncnn.net import Net, param_text

    # Eight channels, which ncnn packs for its own layers.
    image = np.random.default_rng(0).standard_normal((8, 3, 5), np.float32)
    kernel = {"library": str(LIBRARY), "name": "roll", "attributes": '{"shifts":[1],"dims":[0]}'}
    params = {0: kernel_layer.describe(kernel, [image])}
    ours = param_text(kernel_layer.TYPE, params, 1, 1).splitlines()[-1]
    layers = ["Input x 0 1 x", "ReLU before 1 1 x in0", ours, "UnaryOp negate 1 1 out0 y 0=1"]
    (output,) = Net("\n".join(["7767517", "4 4", *layers, ""])).run([to_mat(image)])
    np.testing.assert_array_equal(from_mat(output, "float32"), -np.roll(image.clip(0), 1, 0))


def test_five_axes_are_declined_in_an_input_and_in_an_output():
    declined = opconform.NotRun("unsupported", "a Mat has at most four axes")
    assert run("ncnn", "shape", input=np.ones((1,) * 5)) == declined
    assert run("ncnn", "gather", input=np.ones((1,) * 4), indices=[[0]]) == declined


def test_an_error_inside_the_layer_comes_out_as_that_error():
    with pytest.raises(ValueError, match="gather"):
        run("ncnn", "gather", input=[1, 2], indices=[2])


def test_a_layer_that_ncnn_lacks_is_an_error():
    from opconform._backends.ncnn.net import Net, param_text

    with pytest.raises(RuntimeError, match="load_param"):
        Net(param_text("NoSuchLayer", {}, 1, 1))


def test_a_parameter_is_never_cut_to_32_bits():
    from opconform._backends.ncnn.net import param_text

    with pytest.raises(ValueError, match="32 bits"):
        param_text("Interp", {3: 2**32 + 1}, 1, 1)


def test_a_float_parameter_arrives_exactly():
    from opconform._backends.ncnn.mats import from_mat, to_mat
    from opconform._backends.ncnn.net import Net, param_text

    rng = np.random.default_rng(0)
    for value in (rng.standard_normal(200) * 10.0 ** rng.integers(-9, 9, 200)).astype(np.float32):
        times_value = Net(param_text("BinaryOp", {0: 2, 1: 1, 2: float(value)}, 1, 1))
        (output,) = times_value.run([to_mat(np.ones(1, np.float32))])
        assert from_mat(output, "float32") == value


def test_a_layer_that_reads_past_a_guarded_map_gets_poison():
    from opconform._backends.ncnn.mats import GuardedMat, from_mat

    guarded = GuardedMat(np.ones((1, 1, 3), np.float32), "nan")
    guarded.mat.w = 8
    assert np.isnan(from_mat(guarded.mat, "float32")).ravel().tolist() == [0] * 3 + [1] * 5


def test_roi_pooling_errs_only_by_one_pixel_at_an_edge():
    """Its known failure excuses many cases, so this holds them to what the fault explains."""

    def choices(first, length, bins, index):
        begin, end = first + index * length / bins, first + (index + 1) * length / bins
        begins, ends = {np.floor(begin), np.ceil(begin) - 1}, {np.ceil(end), np.floor(end) + 1}
        return [slice(max(int(b), 0), max(int(e), 0)) for b in begins for e in ends]

    from opconform._cases.generate import generate

    cases = [case for case in generate(roi_pool, "float32", seed=0, count=60) if len(case["rois"])]
    for case in cases:
        (output,) = run("ncnn_builtin", "roi_pool", case)
        (firsts, lengths), (ph, pw) = (
            pixel_spans(case["rois"], case["spatial_scale"]),
            output.shape[2:],
        )
        for r, p, q in np.ndindex(len(output), ph, pw):
            image = case["input"][int(case["rois"][r, 0])]
            windows = [
                image[:, rows, columns]
                for rows in choices(firsts[r, 1], lengths[r, 1], ph, p)
                for columns in choices(firsts[r, 0], lengths[r, 0], pw, q)
            ]
            maxima = [window.max(axis=(1, 2)) if window.size else 0 for window in windows]
            assert any((output[r, :, p, q] == maximum).all() for maximum in maxima), str(case)


class TestOurKernelsGiveTheRightValues:
    def test_a_half_goes_to_the_even_pixel(self):
        grid = [[[[0, 0]]]]
        (output,) = run("ncnn", "grid_sample", input=[[[[1, 2]]]], grid=grid, mode="nearest")
        assert output.item() == 1

    def test_nearest_reaches_a_whole_position(self):
        (output,) = run("ncnn", "interpolate", input=[[[range(26)]]], size=[1, 22])
        assert output[0, 0, 0, 11] == 13

    def test_each_of_28_bins_lies_within_one_of_4_pixels(self):
        image, size = np.array([[[[1, 2, 3, 4]], [[4, 3, 2, 1]]]]), {"output_width": 28}
        rois = [[0, 0, 0, 3, 0]]
        (output,) = run("ncnn", "roi_pool", input=image, rois=rois, output_height=1, **size)
        np.testing.assert_array_equal(output, image.repeat(7, axis=-1))
