import numpy as np
import pytest

import opconform
from ops_ref.multi_level_roi_align import multi_level_roi_align, multi_level_rotated_roi_align
from ops_ref.roi_align import roi_align
from ops_ref.roi_align_rotated import roi_align_rotated
from ops_ref.roi_pool import roi_pool

test_conformance = opconform.suite(
    roi_align, roi_align_rotated, roi_pool, multi_level_roi_align, multi_level_rotated_roi_align
)

ONE_BIN = {"output_height": 1, "output_width": 1}
ONES = [[[[1, 1], [1, 1]]]]
WILD_REGIONS = pytest.mark.parametrize(
    ("roi", "message"), [([0, np.nan, 0, 1, 1], "not finite"), ([1e6, 0, 0, 1, 1], "image index")]
)


def reference(op, *inputs, **attrs):
    return op.reference(*(np.array(x, float) for x in inputs), **op.complete_attrs(attrs))


@pytest.fixture(params=["reference", "kernel"])
def compute(request):
    """Holds the reference and our kernel to the same value."""
    if request.param == "reference":
        return reference
    kernel = request.getfixturevalue("kernel")
    return lambda op, *inputs, **attrs: np.array(
        kernel(op.name, *(np.array(x).tolist() for x in inputs), **attrs)
    )


def ramp(height, width, per_row, per_column):
    y, x = np.indices((height, width))
    return (per_row * y + per_column * x)[None, None]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, id=op.name, marks=pytest.mark.operator(op.name))
        for op in test_conformance.operators
    ],
)
def test_a_region_gives_the_same_alone_as_among_others(op, samples):
    at = [spec.name for spec in op.inputs].index("rois")
    for inputs, attrs in samples(op, count=5):
        together = op.reference(*inputs, **attrs)
        for roi, expected in list(zip(inputs[at], together))[-40:]:
            (alone,) = op.reference(*inputs[:at], roi[None], *inputs[at + 1 :], **attrs)
            np.testing.assert_allclose(alone, expected, atol=1e-12 * np.abs(expected).max())


@pytest.mark.operator("roi_align")
class TestRoiAlign:
    def test_a_ramp_gives_the_centres_of_the_bins(self):
        bins = {"output_height": 2, "output_width": 3}
        output = reference(roi_align, ramp(9, 11, 3, 0.5), [[0, 2, 1, 8, 6]], **bins)
        assert_close(output[0, 0], 3 * np.c_[[1.75, 4.25]] + 0.5 * np.r_[2.5, 4.5, 6.5])

    def test_the_mean_never_exceeds_the_maximum(self, samples):
        for (image, rois), attrs in samples(roi_align):
            attrs["sampling_ratio"] = 2
            mean = roi_align.reference(image, rois, **attrs | {"pool_mode": "avg"})
            top = roi_align.reference(image, rois, **attrs | {"pool_mode": "max"})
            assert (mean <= top + 1e-12 * np.abs(image).max()).all()

    def test_the_maximum_of_ones_is_one(self, kernel):
        attrs = ONE_BIN | {"sampling_ratio": 1, "pool_mode": "max"}
        assert kernel("roi_align", ONES, [[0, 0, 0, 2, 2]], **attrs) == [[[[1]]]]

    @WILD_REGIONS
    def test_a_wild_region_is_an_error(self, kernel, roi, message):
        with pytest.raises(ValueError, match=message):
            kernel("roi_align", ONES, [roi], **ONE_BIN)

    def test_the_mean_of_4096_ones_is_one_in_float16(self, kernel):
        import torch

        attrs = ONE_BIN | {"sampling_ratio": 64, "dtype": torch.float16}
        assert kernel("roi_align", [[[[1]]]], [[0, 0, 0, 1, 1]], **attrs) == [[[[1]]]]

    def test_every_sample_clamped_to_one_pixel_counts_as_a_term(self):
        attrs = {"output_height": 7, "output_width": 7, "sampling_ratio": 5}
        case = roi_align.case("float16", input=ONES, rois=[[0, -0.5, -0.5, 1.5, 1.5]] * 3, **attrs)
        assert roi_align.accumulation(case) >= 3 * 7 * 7 * 5 * 5


@pytest.mark.operator("roi_align_rotated")
class TestRoiAlignRotated:
    @pytest.mark.parametrize("sampling_ratio", [0, 3])
    @pytest.mark.parametrize("aligned", [False, True])
    def test_angle_zero_is_the_upright_region(self, aligned, sampling_ratio):
        rng, image = np.random.default_rng(1), noise(2, 3, 7, 9)
        n, low, size = np.arange(20) % 2, rng.uniform(-6, 16, (20, 2)), rng.uniform(2, 19, (20, 2))
        attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        attrs |= {"aligned": aligned, "sampling_ratio": sampling_ratio}
        assert_close(
            reference(roi_align_rotated, image, np.c_[n, low + size / 2, size, 0 * n], **attrs),
            reference(roi_align, image, np.c_[n, low, low + size], **attrs),
        )

    @pytest.mark.parametrize(("clockwise", "turns"), [(False, -1), (True, 1)])
    def test_a_quarter_turn_turns_the_output(self, compute, clockwise, turns):
        image, attrs = noise(1, 1, 4, 4), {"output_height": 4, "output_width": 4}
        rois = [[0, 2, 2, 4, 4, np.pi / 2]]
        output = compute(roi_align_rotated, image, rois, clockwise=clockwise, **attrs)
        assert_close(output, np.rot90(image, turns, axes=(2, 3)))

    def test_an_unaligned_region_grows_to_one_cell_about_its_centre(self, compute):
        attrs = {"output_height": 1, "output_width": 2, "aligned": False}
        output = compute(roi_align_rotated, ramp(5, 5, 0, 1), [[0, 2, 2, -3, 0.1, 0]], **attrs)
        assert_close(output.ravel(), [1.75, 2.25])


@pytest.mark.operator("roi_pool")
class TestRoiPool:
    def test_bins_that_divide_the_map_are_max_pooling(self):
        image = noise(1, 2, 6, 12)
        output = reference(roi_pool, image, [[0, 0, 0, 11, 5]], output_height=2, output_width=3)
        assert (output == image.reshape(1, 2, 2, 3, 3, 4).max(axis=(3, 5))).all()

    def test_the_bins_together_cover_the_region(self, samples):
        for (image, rois), attrs in samples(roi_pool):
            binned = roi_pool.reference(np.abs(image), rois, **attrs)
            whole = roi_pool.reference(np.abs(image), rois, **attrs | ONE_BIN)
            assert (binned.max(axis=(2, 3), keepdims=True) == whole).all()

    @pytest.mark.parametrize(("length", "bins"), [(57, 7), (29, 11), (7, 13)])
    def test_the_last_bin_ends_with_the_region(self, compute, length, bins):
        attrs = {"output_height": 1, "output_width": bins}
        output = compute(roi_pool, ramp(1, 64, 0, 1), [[0, 0, 0, length - 1, 0]], **attrs)
        assert output.ravel().tolist() == [-(-(p + 1) * length // bins) - 1 for p in range(bins)]

    def test_halves_round_away_from_zero(self, compute):
        rois = [[0, 0, 0, 2.5, 0], [0, -0.5, 0, -0.5, 0], [0, 2.5, 0, 0, 0]]
        output = compute(roi_pool, ramp(1, 5, 0, 1) + 10, rois, **ONE_BIN)
        assert output.ravel().tolist() == [13, 0, 13]

    def test_a_region_past_32_bits_still_covers_the_map(self, compute):
        assert compute(roi_pool, ramp(2, 2, 2, 1), [[0, -3e9, 0, 3e9, 1e30]], **ONE_BIN) == 3

    def test_a_maximum_may_lie_below_the_range_of_float32(self, kernel):
        import torch

        output = kernel("roi_pool", [[[[-1e39]]]], [[0] * 5], dtype=torch.float64, **ONE_BIN)
        assert output == [[[[-1e39]]]]

    @WILD_REGIONS
    def test_a_wild_region_is_an_error(self, kernel, roi, message):
        with pytest.raises(ValueError, match=message):
            kernel("roi_pool", ONES, [roi], **ONE_BIN)


def numbered_levels(count):
    """Maps that hold their level's number, with strides that keep every sample on them."""
    maps = [np.full((1, 1, 1, 1), level) for level in range(count)]
    return maps, ONE_BIN | {"featmap_strides": [1e6] * count}


SIDES_AND_LEVELS = {(0, 900): 0, (111.9, 112): 0, (112, 112): 1, (56, 224): 1, (223, 224): 1}
SIDES_AND_LEVELS |= {(224, 224): 2, (448, 448): 3, (9000, 9000): 3}


def as_one_level(attrs):
    single = {name: value for name, value in attrs.items() if name != "spatial_scale"}
    return single | {"featmap_strides": [1 / attrs["spatial_scale"]]}


@pytest.mark.operator("multi_level_roi_align")
class TestMultiLevelRoiAlign:
    @pytest.mark.parametrize("pool_mode", ["avg", "max"])
    @pytest.mark.parametrize("aligned", [False, True])
    def test_one_level_is_roi_align(self, aligned, pool_mode):
        rng, image = np.random.default_rng(1), noise(2, 3, 7, 9)
        low = rng.uniform(-12, 32, (20, 2))
        rois = np.c_[np.arange(20) % 2, low, low + rng.uniform(0, 30, (20, 2))]
        attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.25}
        attrs |= {"sampling_ratio": 0, "aligned": aligned, "pool_mode": pool_mode}
        assert_close(
            reference(multi_level_roi_align, rois, image, **as_one_level(attrs)),
            reference(roi_align, image, rois, **attrs),
        )

    @pytest.mark.parametrize("factor", [-1, 0.25, 3])
    def test_each_level_begins_at_twice_the_last_whatever_the_factor(self, compute, factor):
        maps, attrs = numbered_levels(4)
        rois = [[0, 0, 0, *sides] for sides in SIDES_AND_LEVELS]
        output = compute(multi_level_roi_align, rois, *maps, roi_scale_factor=factor, **attrs)
        assert output.ravel().tolist() == list(SIDES_AND_LEVELS.values())

    @pytest.mark.parametrize(
        ("factor", "centres"), [(2, [7.25, 9.75]), (0.5, [8.375, 8.625]), (0.25, [8.625, 8.625])]
    )
    def test_resizing_counts_both_end_pixels(self, compute, factor, centres):
        attrs = {"output_height": 1, "output_width": 2, "aligned": True, "pool_mode": "avg"}
        attrs |= {"featmap_strides": [1], "roi_scale_factor": factor}
        output = compute(multi_level_roi_align, [[0, 8, 1, 10, 3]], ramp(5, 20, 0, 1), **attrs)
        assert_close(output.ravel(), centres)


@pytest.mark.operator("multi_level_rotated_roi_align")
class TestMultiLevelRotatedRoiAlign:
    @pytest.mark.parametrize("clockwise", [False, True])
    @pytest.mark.parametrize("aligned", [False, True])
    def test_one_level_is_roi_align_rotated_on_resized_regions(self, aligned, clockwise):
        rng, image = np.random.default_rng(1), noise(2, 3, 7, 9)
        rois = np.c_[np.arange(20) % 2, rng.uniform(4, 30, (20, 4)), rng.uniform(-4, 4, 20)]
        attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.25}
        attrs |= {"sampling_ratio": 0, "aligned": aligned, "clockwise": clockwise}
        one_level = as_one_level(attrs) | {"roi_scale_factor": 1.5}
        assert_close(
            reference(multi_level_rotated_roi_align, rois, image, **one_level),
            reference(roi_align_rotated, image, rois * [1, 1, 1, 1.5, 1.5, 1], **attrs),
        )

    @pytest.mark.parametrize("factor", [-1, 0.25, 3])
    def test_the_level_ignores_the_angle_and_the_factor(self, compute, factor):
        maps, attrs = numbered_levels(4)
        rois = [[0, 0, 0, *sides, 0.7] for sides in SIDES_AND_LEVELS]
        attrs["roi_scale_factor"] = factor
        output = compute(multi_level_rotated_roi_align, rois, *maps, **attrs)
        assert_close(output.ravel(), list(SIDES_AND_LEVELS.values()))

    def test_an_aligned_region_is_at_least_one_cell_wide(self, compute):
        attrs = {"output_height": 1, "output_width": 2, "aligned": True, "featmap_strides": [2]}
        rois = [[0, 5, 5, 0.2, 4, 0]]
        output = compute(multi_level_rotated_roi_align, rois, ramp(5, 5, 0, 1), **attrs)
        assert_close(output.ravel(), [1.75, 2.25])
