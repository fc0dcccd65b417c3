import numpy as np
import pytest

import opconform
from ops_ref.nms import nms

test_conformance = opconform.suite("nms")


@pytest.mark.operator("nms")
class TestNms:
    def test_a_second_pass_drops_nothing(self, samples):
        for (boxes, scores), attrs in samples(nms):
            dets, _ = nms.reference(boxes, scores, **attrs)
            _, indices = nms.reference(dets[:, :4], dets[:, 4], **attrs)
            np.testing.assert_array_equal(indices, np.arange(len(dets)))

    def test_an_iou_equal_to_the_threshold_keeps_the_box(self, kernel):
        _, indices = kernel("nms", [[0, 0, 2, 2], [0, 0, 2, 1]], [1, 1], iou_threshold=0.5)
        assert indices == [0, 1]

    def test_the_score_threshold_is_rounded_like_the_scores(self, kernel):
        _, indices = kernel("nms", [[0, 0, 1, 1]], [0.1], iou_threshold=0.5, score_threshold=0.1)
        assert indices == []
