"""batched_nms and batched_rotated_nms: nms for each class, merged into a fixed number of rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output, as_stored, require

from ._box_cases import (
    INVALID_ROTATED,
    INVALID_UPRIGHT,
    draw_extents,
    draw_iou_threshold,
    draw_rotated_boxes,
    draw_score_threshold,
    draw_scores,
    draw_upright_boxes,
)
from ._overlap import Overlap, rotated_overlap, upright_overlap
from ._paths import GOLDEN
from ._suppression import first_difference, greedy_pass, require_iou_threshold, visiting_order


def _select(
    boxes: Array,
    scores: Array,
    overlap: Overlap,
    shown: Sequence[Array] | None = None,
    *,
    keep_topk: int,
    iou_threshold: float,
    score_threshold: float,
    topk: int,
    background_label_id: int,
) -> tuple[Array, Array]:
    """`overlap` is [B, Q, N, N]. Close calls go as in `shown`, the outputs of a kernel."""
    batch, _, classes = scores.shape
    boxes = np.broadcast_to(boxes, (*scores.shape, boxes.shape[3]))
    rows = np.concatenate([boxes, scores[..., None]], axis=-1)
    is_candidate = scores > as_stored(score_threshold)
    is_candidate &= np.arange(classes) != background_label_id
    dets = np.zeros((batch, keep_topk, rows.shape[3]), rows.dtype)
    labels = np.full((batch, keep_topk), -1, np.int32)
    for image in range(batch):
        survivors = []
        for label in range(classes):
            order = visiting_order(scores[image, :, label], is_candidate[image, :, label])
            order = order[:topk] if topk > 0 else order
            picks = set()
            if shown is not None:
                shown_rows = shown[0][image, shown[1][image] == label]
                picks = _boxes_behind(shown_rows, rows[image, :, label], order)
            pairs = overlap.of(image, label % overlap.iou.shape[1])
            survivors += [(box, label) for box in greedy_pass(order, pairs, iou_threshold, picks)]
        kept, kept_labels = np.array(survivors, int).reshape(-1, 2).T
        best = np.argsort(-scores[image, kept, kept_labels], kind="stable")[:keep_topk]
        dets[image, : len(best)] = rows[image, kept[best], kept_labels[best]]
        labels[image, : len(best)] = kept_labels[best]
    return dets, labels


def _boxes_behind(shown_rows: Array, rows: Array, order: Array) -> set[int]:
    """The outputs hold no indices. Of boxes with equal rows, the first visited stands for them."""
    unclaimed, picks = Counter(map(tuple, shown_rows.tolist())), set()
    for box, row in zip(order.tolist(), map(tuple, rows[order].tolist())):
        if unclaimed[row]:
            unclaimed[row] -= 1
            picks.add(box)
    return picks


@dataclass(frozen=True)
class _Boxes:
    """The operator for one kind of box."""

    columns: int
    pairwise: Callable[..., Overlap]
    draw_boxes: Callable[..., Array]

    def overlap(self, boxes: Array, roundoff: float = 0.0) -> Overlap:
        return self.pairwise(boxes.swapaxes(1, 2), roundoff=roundoff)

    def reference(self, boxes: Array, scores: Array, **attrs: Any) -> tuple[Array, Array]:
        require(scores.ndim == 3, "scores must be [B, N, K]")
        batch, count, classes = scores.shape
        require(
            boxes.shape in [(batch, count, sets, self.columns) for sets in (1, classes)],
            f"boxes must be [B, N, Q, {self.columns}], with Q = 1 or K",
        )
        require(attrs["keep_topk"] >= 1, "keep_topk must be at least 1")
        require(attrs["score_threshold"] >= 0, "score_threshold must not be negative")
        require(
            -1 <= attrs["background_label_id"] < classes,
            "background_label_id must be -1 or a class",
        )
        require_iou_threshold(attrs["iou_threshold"])
        return _select(boxes, scores, self.overlap(boxes), **attrs)

    def judge(self, case: Case, outputs: Sequence[Array], roundoff: float) -> str | None:
        boxes, (dets, labels) = case["boxes"], outputs
        rows = (len(boxes), case["keep_topk"])
        for name, got, shape in ("dets", dets, (*rows, self.columns + 1)), ("labels", labels, rows):
            if got.shape != shape:
                return f"{name} has shape {list(got.shape)}, expected {list(shape)}"
        overlap = self.overlap(boxes, 0 if case.exact else roundoff)
        want_dets, want_labels = _select(boxes, case["scores"], overlap, outputs, **case.attrs)
        return first_difference("labels", labels, want_labels) or first_difference(
            "dets", dets, want_dets
        )

    def generator(self, draw: Draw) -> dict[str, Any]:
        iou_threshold = draw_iou_threshold(draw)
        batch, classes, count = draw_extents(draw, may_be_empty=False)
        sets = classes if draw.corner("boxes_per_class", 0.5) else 1
        boxes = self.draw_boxes(draw, batch, sets, count, iou_threshold=iou_threshold)
        boxes, scores = boxes.swapaxes(1, 2), draw_scores(draw, batch, count, classes)
        score_threshold = draw_score_threshold(draw, scores, lowest=0.0)
        if not draw.exact and draw.corner("images_without_candidates", 0.06):
            scores[draw.rng.integers(batch)] = score_threshold
        every = count * classes
        attrs: dict[str, Any] = {
            "keep_topk": draw.choice(every, every + 3, count + 1, 2 + every // 3, every, every, 9),
            "iou_threshold": iou_threshold,
            "score_threshold": score_threshold,
            "topk": draw.choice(-1, 0, count, count + 2, -2, 2**32 + 1),
            "background_label_id": -1,
        }
        if draw.corner("keep_topk_one", 0.03):
            attrs["keep_topk"] = 1
        if draw.corner("topk_cuts", 0.4):
            attrs["topk"] = draw.choice(
                1 + count // 2, 1 + 2 * count // 3, 4, draw.integer(1, count)
            )
        if draw.corner("background", 0.4 if classes > 1 else 0.1):
            attrs["background_label_id"] = draw.integer(0, classes - 1)
        draw.note("suppresses", lambda: self._suppresses(draw, boxes, scores, attrs))
        return {"boxes": boxes, "scores": scores, **attrs}

    def _suppresses(self, draw: Draw, boxes: Array, scores: Array, attrs: dict[str, Any]) -> bool:
        """Whether an image keeps several boxes, and would give other rows if none overlapped."""
        boxes, scores = draw.stored(boxes), draw.stored(scores)
        attrs = attrs | {"score_threshold": float(draw.stored(attrs["score_threshold"]))}
        for image in range(len(boxes)):
            inputs = boxes[image, None], scores[image, None], self.overlap(boxes[image, None])
            dets, labels = _select(*inputs, **attrs)
            unsuppressed, _ = _select(*inputs, **{**attrs, "iou_threshold": 1.0})
            if (labels >= 0).sum() > 1 and (dets != unsuppressed).any():
                return True
        return False

    def operator(self, name: str, invalid: Mapping[str, Any]) -> Operator:
        return Operator(
            name,
            inputs=[Input("boxes", moved=False), Input("scores", moved=False)],
            outputs=[Output("dets", copied=True), Output("labels", dtype="int32")],
            attrs=[
                Attribute("keep_topk", int),
                Attribute("iou_threshold", float),
                Attribute("score_threshold", float),
                Attribute("topk", int, -1),
                Attribute("background_label_id", int, -1),
            ],
            reference=self.reference,
            judge=self.judge,
            generator=self.generator,
            invalid={
                **invalid,
                "keep_topk_zero": {"keep_topk": 0},
                "negative_keep_topk": {"keep_topk": -1},
                "negative_score_threshold": {"score_threshold": -0.25},
                "background_below_minus_one": {"background_label_id": -2},
                "background_past_the_classes": lambda case: {
                    "background_label_id": case["scores"].shape[2]
                },
            },
            golden=GOLDEN,
        )


_UPRIGHT = _Boxes(4, upright_overlap, draw_upright_boxes)
_ROTATED = _Boxes(5, rotated_overlap, draw_rotated_boxes)
batched_nms = _UPRIGHT.operator("batched_nms", INVALID_UPRIGHT)
batched_rotated_nms = _ROTATED.operator("batched_rotated_nms", INVALID_ROTATED)
