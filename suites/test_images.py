import numpy as np
import pytest

import opconform
from ops_ref.grid_sample import grid_sample
from ops_ref.interpolate import interpolate, is_specified

test_conformance = opconform.suite("interpolate")


@pytest.mark.operator("interpolate")
class TestInterpolate:
    def test_a_constant_map_stays_constant(self, samples):
        for (image,), attrs in samples(interpolate):
            np.testing.assert_allclose(interpolate.reference(0 * image + 3, **attrs), 3, rtol=1e-13)

    def test_the_same_size_gives_the_input(self, samples):
        for (image,), attrs in samples(interpolate):
            attrs |= {"size": image.shape[2:], "scale_factor": None}
            np.testing.assert_array_equal(interpolate.reference(image, **attrs), image)

    def test_nearest_with_whole_factors_repeats_each_pixel(self, samples):
        attrs = {"size": None, "scale_factor": [3, 2], "mode": "nearest", "align_corners": False}
        for (image,), _ in samples(interpolate):
            expected = image.repeat(3, axis=2).repeat(2, axis=3)
            np.testing.assert_array_equal(interpolate.reference(image, **attrs), expected)

    @pytest.mark.parametrize("align_corners", [False, True])
    def test_bilinear_is_grid_sampling_with_a_border(self, samples, align_corners):
        attrs = {"mode": "bilinear", "align_corners": align_corners}
        ends = {n: 1 if align_corners else 1 - 1 / n for n in (7, 5)}
        grid = np.stack(np.meshgrid(*(np.linspace(-end, end, n) for n, end in ends.items())), -1)
        for (image,), _ in samples(interpolate):
            grids = np.broadcast_to(grid, (len(image), *grid.shape))
            expected = grid_sample.reference(image, grids, padding_mode="border", **attrs)
            output = interpolate.reference(image, size=[5, 7], scale_factor=None, **attrs)
            np.testing.assert_allclose(output, expected, atol=1e-12 * np.abs(image).max(initial=0))

    def test_bicubic_overshoots_a_step_by_three_32nds(self, kernel):
        attrs = {"size": [1, 7], "mode": "bicubic", "align_corners": True}
        output = kernel("interpolate", [[[[0, 0, 32, 32]]]], **attrs)
        assert output == [[[[0, -3, 0, 16, 32, 35, 32]]]]

    def test_a_factor_and_not_the_sizes_gives_the_step(self, kernel):
        ramp = [[[[0, 1, 2, 3, 4]]]]
        assert kernel("interpolate", ramp, scale_factor=[1, 0.5], mode="bilinear") == [
            [[[0.5, 2.5]]]
        ]
        assert kernel("interpolate", ramp, size=[1, 2], mode="bilinear") == [[[[0.75, 3.25]]]]

    @pytest.mark.parametrize(("extent", "size"), [(14, 46), (26, 22), (14, 2), (70001, 65537)])
    def test_nearest_takes_the_exact_quotient(self, kernel, extent, size):
        output = kernel("interpolate", [[[list(range(extent))]]], size=[1, size])
        assert output == [[[[d * extent // size for d in range(size)]]]]

    def test_nearest_floors_a_position_just_short_of_a_pixel(self, kernel):
        import torch

        ramp = torch.arange(11, dtype=torch.float64).reshape(1, 1, 1, 11)
        output = kernel("interpolate", ramp, scale_factor=[1, float(np.float32(1.1))])
        assert output == [[[[0, *range(10), 9]]]]

    @pytest.mark.parametrize("factor", [float("nan"), float("inf"), 1e300])
    def test_a_wild_factor_is_rejected(self, kernel, factor):
        with pytest.raises(ValueError, match="scale_factor is out of range"):
            kernel("interpolate", [[[[1]]]], scale_factor=[1, factor])

    def test_only_unspecified_factors_are_left_out(self, samples):
        reached = set()
        for (image,), attrs in samples(interpolate, 400):
            for extent, factor in zip(image.shape[2:], attrs["scale_factor"] or ()):
                assert is_specified(extent, factor, attrs["mode"])
                multiple = int(extent * factor) / extent
                if multiple in (1, 2):
                    leaves_a_fraction = not (extent * factor).is_integer()
                    reached.add((attrs["mode"] == "nearest", multiple, leaves_a_fraction))
        whole = {(nearest, multiple, False) for nearest in (False, True) for multiple in (1, 2)}
        assert reached == whole | {(False, 2, True)}
