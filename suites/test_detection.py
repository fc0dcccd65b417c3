import numpy as np
import pytest

import opconform
from ops_ref.corner_pool import corner_pool
from ops_ref.grid_priors import grid_priors

test_conformance = opconform.suite("corner_pool", "grid_priors")


@pytest.mark.operator("corner_pool")
class TestCornerPool:
    def test_top_and_bottom_together_see_the_whole_column(self, samples):
        for (x,), _ in samples(corner_pool):
            top, bottom = (corner_pool.reference(x, mode=mode) for mode in ("top", "bottom"))
            assert (np.maximum(top, bottom) == x.max(2, keepdims=True, initial=-np.inf)).all()
            np.testing.assert_array_equal(top[:, :, -1:], x[:, :, -1:])

    @pytest.mark.parametrize(("across", "down"), [("left", "top"), ("right", "bottom")])
    def test_rows_pool_as_the_columns_of_the_transpose(self, samples, across, down):
        for (x,), _ in samples(corner_pool):
            columns = corner_pool.reference(x.swapaxes(2, 3), mode=down)
            np.testing.assert_array_equal(
                corner_pool.reference(x, mode=across), columns.swapaxes(2, 3)
            )

    @pytest.mark.parametrize(
        ("mode", "expected"), [("right", [11, 0, 1100, 0]), ("left", [1, 0, 110, 1000])]
    )
    def test_the_gradient_goes_to_the_nearest_of_equals(self, mode, expected):
        import torch

        row = torch.tensor([[[[5.0, 1, 5, 2]]]], requires_grad=True)
        pooled = opconform.torch_function("corner_pool")(row, mode=mode)
        pooled.backward(torch.tensor([[[[1.0, 10, 100, 1000]]]]))
        assert row.grad.flatten().tolist() == expected


@pytest.mark.operator("grid_priors")
class TestGridPriors:
    def test_the_first_cell_is_the_base_and_neighbours_lie_one_stride_apart(self):
        base = np.random.default_rng(0).integers(-20, 20, (2, 4)).astype(float)
        priors = grid_priors.reference(base, feat_h=3, feat_w=5, stride_h=7, stride_w=4)
        cells = priors.reshape(3, 5, 2, 4)
        np.testing.assert_array_equal(cells[0, 0], base)
        assert (np.diff(cells, axis=0) == [0, 7, 0, 7]).all()
        assert (np.diff(cells, axis=1) == [4, 0, 4, 0]).all()

    def test_a_kernel_may_round_the_shift_before_adding(self):
        import torch

        def rounds_first(base, *, feat_h, feat_w, stride_h, stride_w):
            ys, xs = torch.arange(feat_h) * stride_h, torch.arange(feat_w) * stride_w
            y, x = torch.meshgrid(ys.to(base.dtype), xs.to(base.dtype), indexing="ij")
            return (torch.stack([x, y, x, y], -1)[:, :, None] + base).reshape(-1, 4)

        dtypes = ["float32", "float16", "bfloat16"]
        report = opconform.check("grid_priors", rounds_first, dtypes=dtypes, checks=["values"])
        assert report.ok, report
