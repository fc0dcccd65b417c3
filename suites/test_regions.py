import numpy as np
import pytest
import torch

import opconform
from ops_ref.roi_align import roi_align

test_conformance = opconform.suite("roi_align")


@pytest.mark.operator("roi_align")
class TestRoiAlign:
    def test_a_ramp_gives_the_centres_of_the_bins(self):
        y, x = np.indices((9, 11))
        image = (3.0 * y + 0.5 * x)[None, None]
        attrs = roi_align.complete_attrs({"output_height": 2, "output_width": 3})
        output = roi_align.reference(image, np.array([[0, 2, 1, 8, 6.0]]), **attrs)
        np.testing.assert_allclose(
            output[0, 0], 3 * np.c_[[1.75, 4.25]] + 0.5 * np.r_[2.5, 4.5, 6.5]
        )

    def test_the_mean_never_exceeds_the_maximum(self, samples):
        for (image, rois), attrs in samples(roi_align):
            attrs["sampling_ratio"] = 2
            mean = roi_align.reference(image, rois, **attrs | {"pool_mode": "avg"})
            top = roi_align.reference(image, rois, **attrs | {"pool_mode": "max"})
            assert (mean <= top + 1e-12 * np.abs(image).max()).all()

    def test_the_maximum_of_ones_is_one(self, kernel):
        attrs = {"output_height": 1, "output_width": 1, "sampling_ratio": 1, "pool_mode": "max"}
        assert kernel("roi_align", torch.ones(1, 1, 2, 2), [[0, 0, 0, 2, 2]], **attrs) == [[[[1]]]]

    @pytest.mark.parametrize(
        ("roi", "message"),
        [([0, np.nan, 0, 1, 1], "not finite"), ([1e6, 0, 0, 1, 1], "image index")],
    )
    def test_a_wild_region_is_an_error(self, kernel, roi, message):
        with pytest.raises(ValueError, match=message):
            kernel("roi_align", torch.ones(1, 1, 2, 2), [roi], output_height=1, output_width=1)
