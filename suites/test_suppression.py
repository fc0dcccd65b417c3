import math

import numpy as np
import pytest

import opconform
from ops_ref._overlap import rotated_overlap, upright_overlap
from ops_ref.batched_nms import batched_nms, batched_rotated_nms
from ops_ref.nms import nms
from ops_ref.nms_rotated import nms_rotated
from ops_ref.soft_nms import soft_nms

test_conformance = opconform.suite(
    "nms", "soft_nms", "nms_rotated", "batched_nms", "batched_rotated_nms"
)

SQUARE, HALF_SQUARE, ELSEWHERE = [0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]


def as_rotated(boxes):
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([(low + high) / 2, high - low, 0 * low[..., :1]], axis=-1)


@pytest.mark.operator("nms")
class TestNms:
    def test_a_second_pass_drops_nothing(self, samples):
        for (boxes, scores), attrs in samples(nms):
            dets, _ = nms.reference(boxes, scores, **attrs)
            _, indices = nms.reference(dets[:, :4], dets[:, 4], **attrs)
            np.testing.assert_array_equal(indices, np.arange(len(dets)))

    def test_an_iou_equal_to_the_threshold_keeps_the_box(self, kernel):
        _, indices = kernel("nms", [SQUARE, HALF_SQUARE], [1, 1], iou_threshold=0.5)
        assert indices == [0, 1]

    def test_the_score_threshold_is_rounded_like_the_scores(self, kernel):
        _, indices = kernel("nms", [SQUARE], [0.1], iou_threshold=0.5, score_threshold=0.1)
        assert indices == []


@pytest.mark.operator("soft_nms")
class TestSoftNms:
    def test_naive_is_nms_away_from_the_threshold(self, samples):
        for (boxes, scores), attrs in samples(soft_nms):
            shared = {"iou_threshold": 0.4321, "offset": attrs["offset"]}
            scores = 1 + scores.argsort().astype(float)
            soft = soft_nms.reference(boxes, scores, method="naive", min_score=0.5, **shared)
            hard = nms.reference(boxes, scores, score_threshold=0, max_num=-1, **shared)
            np.testing.assert_array_equal(soft[0], hard[0])

    def test_positive_scores_come_out_falling_and_never_rise(self, samples):
        for (boxes, scores), attrs in samples(soft_nms):
            dets, indices = soft_nms.reference(boxes, abs(scores), **attrs)
            assert (np.diff(dets[:, 4]) <= 0).all() and (dets[:, 4] <= abs(scores[indices])).all()

    @pytest.mark.parametrize(
        ("method", "decayed"), [("naive", []), ("linear", [0.25]), ("gaussian", [0.5 / math.e])]
    )
    def test_an_iou_equal_to_the_threshold_decays_the_score(self, kernel, method, decayed):
        attrs = {"method": method, "iou_threshold": 0.5, "sigma": 0.25}
        dets, _ = kernel("soft_nms", [SQUARE, HALF_SQUARE], [1, 0.5], **attrs)
        assert [row[4] for row in dets] == pytest.approx([1, *decayed])

    def test_only_the_first_pick_may_be_below_min_score(self, kernel):
        assert kernel("soft_nms", [SQUARE, ELSEWHERE], [0.25, 0.5], min_score=0.75)[1] == [1]

    def test_a_score_equal_to_the_rounded_min_score_stays(self, kernel):
        assert kernel("soft_nms", [SQUARE, ELSEWHERE], [1, 0.7], min_score=0.7)[1] == [0, 1]

    def test_boxes_without_area_do_not_decay_each_other(self, kernel):
        dets, _ = kernel("soft_nms", [[1, 1, 1, 1]] * 2, [1, 0.5], method="gaussian")
        assert [row[4] for row in dets] == [1, 0.5]


TURN = math.radians(16)
KNOWN_IOUS = {
    "near_copy": ([50, 40, 30, 20, TURN], [50, 40, 30 + 1e-5, 20, TURN], 1),
    "quarter_turn": ([5, 4, 3, 2, TURN], [5, 4, 2, 3, TURN + math.pi / 2], 1),
    "octagon": ([0, 0, 2, 2, 0], [0, 0, 2, 2, math.pi / 4], math.sqrt(0.5)),
    "cross_far_away": ([4000, 3000, 6, 2, TURN], [4000, 3000, 6, 2, TURN + math.pi / 2], 0.2),
    "nested": ([0, 0, 8, 8, 1], [1, 0, 2, 4, 2], 0.125),
    "shared_edge": ([0, 0, 5, 5, math.atan2(3, 4)], [4, 3, 5, 5, math.atan2(3, 4)], 0),
    "angle_sense": ([0, 0, 10, 1, math.atan2(3, 4)], [4, 3, 10, 1, math.atan2(3, 4)], 1 / 3),
    "no_area": ([0, 0, 0, 2, 1], [0, 0, 0, 2, 1], 0),
    "area_below_the_limit": ([0, 0, 9e-8, 9e-8, 1], [0, 0, 9e-8, 9e-8, 1], 0),
    "area_above_the_limit": ([0, 0, 2e-7, 2e-7, 1], [0, 0, 2e-7, 2e-7, 1], 1),
}


@pytest.mark.operator("nms_rotated")
class TestNmsRotated:
    @pytest.mark.parametrize("name", KNOWN_IOUS)
    def test_an_iou_known_from_geometry(self, kernel, name):
        *pair, iou = KNOWN_IOUS[name]
        assert rotated_overlap(np.array(pair, float)).iou[0, 1] == pytest.approx(iou, abs=1e-6)
        for threshold, kept in (iou - 2e-6, 1), (iou + 2e-6, 2):
            if 0 <= threshold <= 1:
                attrs = {"iou_threshold": threshold, "score_threshold": 0}
                assert len(kernel("nms_rotated", [pair], [[[2, 1], [1, 2]]], **attrs)) == 2 * kept

    def test_at_angle_zero_the_iou_is_the_upright_one(self, samples):
        for (boxes, _), _ in samples(nms):
            rotated = rotated_overlap(as_rotated(boxes)).iou
            np.testing.assert_allclose(rotated, upright_overlap(boxes).iou, atol=1e-9)

    def test_turning_the_whole_scene_changes_no_iou(self, samples):
        for (boxes, _), _ in samples(nms_rotated):
            boxes = np.add(boxes, [0, 0, 1e-3, 1e-3, 0])  # Specks would drift apart.
            centres = (boxes[..., 0] + 1j * boxes[..., 1]) * np.exp(0.7j)
            turned = np.stack([centres.real, centres.imag], axis=-1)
            turned = np.concatenate([turned, boxes[..., 2:] + [0, 0, 0.7]], axis=-1)
            after = rotated_overlap(turned).iou.swapaxes(1, 2)
            np.testing.assert_allclose(after, rotated_overlap(boxes).iou, atol=1e-6)

    def test_a_score_threshold_of_zero_applies(self, kernel):
        attrs = {"iou_threshold": 0.5, "score_threshold": 0}
        assert kernel("nms_rotated", [[[0, 0, 1, 1, 0]]], [[[0], [1]]], **attrs) == [[0, 1, 0]]


@pytest.mark.operator("batched_nms")
class TestBatchedNms:
    def test_each_class_keeps_what_nms_keeps(self, samples):
        for (boxes, scores), attrs in samples(batched_nms):
            limits = {"iou_threshold": attrs["iou_threshold"], "score_threshold": 0.1}
            uncut = {"keep_topk": scores[0].size, "topk": -1, "background_label_id": -1}
            dets, labels = batched_nms.reference(boxes, scores, **limits, **uncut)
            last = boxes[-1, :, -1], scores[-1, :, -1]
            alone, _ = nms.reference(*last, offset=0, max_num=-1, **limits)
            np.testing.assert_array_equal(dets[-1, labels[-1] == scores.shape[2] - 1], alone)

    def test_equal_scores_go_by_class_and_the_rest_is_padding(self, kernel):
        attrs = {"keep_topk": 4, "iou_threshold": 0.5, "score_threshold": 0}
        dets, labels = kernel("batched_nms", [[[SQUARE], [ELSEWHERE]]], [[[0, 1], [1, 1]]], **attrs)
        assert labels == [[0, 1, 1, -1]]
        assert dets == [[[*ELSEWHERE, 1], [*SQUARE, 1], [*ELSEWHERE, 1], [0] * 5]]

    def test_topk_cuts_before_suppression(self, kernel):
        attrs = {"keep_topk": 3, "iou_threshold": 0.5, "score_threshold": 0, "topk": 2}
        boxes = [[[SQUARE], [SQUARE], [ELSEWHERE]]]
        assert kernel("batched_nms", boxes, [[[3], [2], [1]]], **attrs)[1] == [[0, -1, -1]]


@pytest.mark.operator("batched_rotated_nms")
class TestBatchedRotatedNms:
    def test_at_angle_zero_it_is_batched_nms(self, samples):
        for (boxes, scores), attrs in samples(batched_nms):
            attrs["iou_threshold"] = 0.4321
            dets, labels = batched_rotated_nms.reference(as_rotated(boxes), scores, **attrs)
            upright_dets, upright_labels = batched_nms.reference(boxes, scores, **attrs)
            np.testing.assert_array_equal(labels, upright_labels)
            np.testing.assert_array_equal(dets[..., :5], as_rotated(upright_dets[..., :4]))

    def test_a_box_without_area_suppresses_none_and_angles_are_copied(self, kernel):
        attrs = {"keep_topk": 2, "iou_threshold": 0.5, "score_threshold": 0}
        flat, solid = [0, 0, 0, 2, 7], [0, 0, 2, 2, -9]
        dets, _ = kernel("batched_rotated_nms", [[[flat], [solid]]], [[[2], [1]]], **attrs)
        assert dets == [[[*flat, 2], [*solid, 1]]]
