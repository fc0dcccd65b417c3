"""Faults in the five suppression operators. torch is imported on use, to keep collection quick."""

import numpy as np

from ops_ref._overlap import rotated_overlap, upright_overlap

from . import fault


def just_below(value):
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


def greedy(iou, scores, threshold):
    """The kept indices, for a fault to give it wrong overlaps."""
    order, kept = np.argsort(-scores, kind="stable"), []
    for box in order:
        if not (iou[kept, box] > threshold).any():
            kept.append(box)
    return kept


def nms_with(overlap, right, boxes, scores, **attrs):
    iou = overlap(boxes.double().numpy(), attrs["offset"])
    kept = scores.new_tensor(greedy(iou, scores.double().numpy(), attrs["iou_threshold"])).long()
    dets, picks = right(boxes[kept], scores[kept], **attrs | {"iou_threshold": 1.0})
    return dets, kept[picks]


@fault("nms", "ties")
def suppresses_at_the_threshold(right, boxes, scores, **attrs):
    threshold = max(just_below(attrs["iou_threshold"]), 0.0)
    return right(boxes, scores, **attrs | {"iou_threshold": threshold})


@fault("nms", "ties")
def the_higher_index_wins_a_tie(right, boxes, scores, **attrs):
    dets, indices = right(boxes.flip(0), scores.flip(0), **attrs)
    return dets, len(boxes) - 1 - indices


@fault("nms", "conventions")
def a_score_threshold_of_zero_applies(right, boxes, scores, **attrs):
    dets, indices = right(boxes, scores, **attrs)
    stays = (dets[:, 4] != 0) | (attrs["score_threshold"] != 0)
    return dets[stays], indices[stays]


@fault("nms", "ties", dtype="bfloat16")
def the_score_threshold_is_not_rounded(right, boxes, scores, **attrs):
    dets, indices = right(boxes.float(), scores.float(), **attrs)
    return dets.to(boxes.dtype), indices


@fault("nms", "low precision")
def iou_is_rounded_to_float16(right, boxes, scores, **attrs):
    def overlap(boxes, offset):
        return upright_overlap(boxes, offset).iou.astype(np.float16).astype(float)

    return nms_with(overlap, right, boxes, scores, **attrs)


@fault("nms", "degenerate geometry")
def two_boxes_without_area_coincide(right, boxes, scores, **attrs):
    def overlap(boxes, offset):
        flat = (boxes[:, 2:] - boxes[:, :2] + offset).prod(axis=1) == 0
        return np.where(flat[:, None] & flat, 1, upright_overlap(boxes, offset).iou)

    return nms_with(overlap, right, boxes, scores, **attrs)


@fault("nms", "indexing")
def boxes_128_places_apart_are_not_compared(right, boxes, scores, **attrs):
    def overlap(boxes, offset):
        block = np.arange(len(boxes)) // 128
        return upright_overlap(boxes, offset).iou * (block[:, None] == block)

    return nms_with(overlap, right, boxes, scores, **attrs)


@fault("nms", "32-bit overflow")
def max_num_is_cut_to_32_bits(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"max_num": int(np.int64(attrs["max_num"]).astype("i4"))})


@fault("soft_nms", "ties")
def no_decay_at_the_threshold(right, boxes, scores, **attrs):
    threshold = attrs["iou_threshold"] * (1 + 2.0**-23)
    return right(boxes, scores, **attrs | {"iou_threshold": min(threshold, 1.0)})


@fault("soft_nms", "ties")
def a_score_equal_to_min_score_is_discarded(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"min_score": -just_below(-attrs["min_score"])})


@fault("soft_nms", "borders")
def the_first_pick_must_reach_min_score(right, boxes, scores, **attrs):
    dets, indices = right(boxes, scores, **attrs)
    stays = dets[:, 4] >= attrs["min_score"]
    return dets[stays], indices[stays]


@fault("soft_nms", "conventions")
def sigma_is_off_by_a_thousandth(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"sigma": attrs["sigma"] * 1.001})


@fault("soft_nms", "low precision")
def decayed_scores_pass_through_float16(right, boxes, scores, **attrs):
    dets, indices = right(boxes, scores, **attrs)
    decayed = (dets[:, 4] != scores[indices]) & (dets[:, 4].abs() > 0.1) & (dets[:, 4].abs() < 1)
    dets[decayed, 4] = dets[decayed, 4].half().float()
    return dets, indices


@fault("soft_nms", "low precision", dtype="float64")
def decay_is_computed_in_float32(right, boxes, scores, **attrs):
    dets, indices = right(boxes, scores, **attrs)
    weights = (dets[:, 4] / scores[indices]).nan_to_num(1.0)
    dets[:, 4] = scores[indices] * weights.float()
    return dets, indices


@fault("nms_rotated", "conventions")
def angles_turn_the_other_way(right, boxes, scores, **attrs):
    return right(boxes * boxes.new_tensor([1, 1, 1, 1, -1]), scores, **attrs)


@fault("nms_rotated", "ties")
def a_score_equal_to_the_threshold_passes(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"score_threshold": just_below(attrs["score_threshold"])})


@fault("nms_rotated", "conventions")
def a_negative_score_threshold_is_ignored(right, boxes, scores, **attrs):
    limit = attrs["score_threshold"] if attrs["score_threshold"] >= 0 else -3e38
    return right(boxes, scores, **attrs | {"score_threshold": limit})


@fault("nms_rotated", "low precision")
def angles_are_rounded_to_float16(right, boxes, scores, **attrs):
    boxes = boxes.clone()
    boxes[..., 4] = boxes[..., 4].half()
    return right(boxes, scores, **attrs)


@fault("nms_rotated", "degenerate geometry")
def near_copies_do_not_overlap(right, boxes, scores, *, iou_threshold, score_threshold):
    iou, scores = rotated_overlap(boxes.double().numpy()).iou, scores.numpy()
    iou[(iou > 0.99999) & (iou < 1 - 1e-9)] = 0
    rows = [
        (*line, box)
        for line in np.ndindex(scores.shape[:2])
        for box in greedy(iou[line[0]], scores[line], iou_threshold)
        if scores[line][box] > score_threshold
    ]
    return boxes.new_tensor(rows).long().reshape(-1, 3)


@fault("nms_rotated", "indexing")
def the_class_is_a_byte(right, boxes, scores, **attrs):
    indices = right(boxes, scores, **attrs)
    indices[:, 1] %= 256
    return indices


@fault("batched_nms", "ties")
def the_higher_class_wins_a_tie(right, boxes, scores, **attrs):
    last, background = scores.shape[2] - 1, attrs["background_label_id"]
    attrs["background_label_id"] = last - background if background >= 0 else -1
    dets, labels = right(boxes.flip(2), scores.flip(2), **attrs)
    return dets, (last - labels).where(labels >= 0, -1)


@fault("batched_nms", "borders")
def topk_lets_one_more_through(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"topk": attrs["topk"] + (attrs["topk"] > 0)})


@fault("batched_nms", "conventions")
def class_zero_is_never_the_background(right, boxes, scores, **attrs):
    attrs["background_label_id"] = attrs["background_label_id"] or -1
    return right(boxes, scores, **attrs)


@fault("batched_nms", "unwritten output")
def the_last_row_of_padding_has_label_zero(right, boxes, scores, **attrs):
    dets, labels = right(boxes, scores, **attrs)
    labels[:, -1].clamp_(min=0)
    return dets, labels


@fault("batched_nms", "32-bit overflow")
def topk_is_cut_to_32_bits(right, boxes, scores, **attrs):
    return right(boxes, scores, **attrs | {"topk": int(np.int64(attrs["topk"]).astype("i4"))})


@fault("batched_rotated_nms", "ties")
def the_higher_index_wins_at_the_topk_cut(right, boxes, scores, **attrs):
    if 0 < attrs["topk"] < boxes.shape[1]:
        best = scores.flip(1).argsort(dim=1, descending=True, stable=True)[:, : attrs["topk"]]
        scores = scores * (0 * scores).scatter(1, best, 1).flip(1)
    return right(boxes, scores, **attrs)


@fault("batched_rotated_nms", "conventions")
def angles_past_a_full_turn_are_wrapped(right, boxes, scores, **attrs):
    dets, labels = right(boxes, scores, **attrs)
    dets[..., 4].fmod_(2 * np.pi)
    return dets, labels


@fault("batched_rotated_nms", "indexing")
def classes_past_the_fourth_use_the_first_boxes(right, boxes, scores, **attrs):
    boxes = boxes.clone()
    boxes[:, :, 4:] = boxes[:, :, :1]
    return right(boxes, scores, **attrs)


@fault("batched_rotated_nms", "ties")
def rotated_boxes_are_suppressed_at_the_threshold(right, boxes, scores, **attrs):
    return suppresses_at_the_threshold(right, boxes, scores, **attrs)


@fault("batched_rotated_nms", "initial value")
def an_image_without_survivors_shows_its_first_box(right, boxes, scores, **attrs):
    dets, labels = right(boxes, scores, **attrs)
    bare = labels[:, 0] < 0
    dets[bare, 0, :5] = boxes[bare, 0, 0]
    return dets, labels
