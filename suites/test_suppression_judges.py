"""The judges of the suppression operators accept right kernels, and only those."""

import functools
import re

import numpy as np
import pytest

from opconform._spec import precision
from opconform._spec.dtypes import FLOATS, cast, widen
from opconform._verdict import Oracle
from ops_ref.batched_nms import batched_nms, batched_rotated_nms
from ops_ref.nms import nms
from ops_ref.nms_rotated import nms_rotated
from ops_ref.soft_nms import soft_nms


def each(*operators):
    marked = [pytest.param(op, id=op.name, marks=pytest.mark.operator(op.name)) for op in operators]
    return pytest.mark.parametrize("op", marked)


every_operator = each(nms, soft_nms, nms_rotated, batched_nms, batched_rotated_nms)


@functools.cache
def cases(op, dtype, count=50):
    from opconform._cases.generate import generate

    return list(generate(op, dtype, seed=0, count=count))


def right_outputs(op, case):
    return dict(zip(op.output_dtypes(case), map(np.copy, Oracle(op).outputs(case))))


def problem(op, case, outputs):
    stored = {name: cast(outputs[name], dtype) for name, dtype in op.output_dtypes(case).items()}
    return Oracle(op).judge(case, stored, precision("float32", case.dtype)).problem


@every_operator
@pytest.mark.parametrize("dtype", FLOATS)
def test_at_least_half_of_the_cases_suppress(op, dtype):
    assert np.mean(["suppresses" in case.corners for case in cases(op, dtype)]) >= 0.5


@each(nms, nms_rotated, batched_nms, batched_rotated_nms)
def test_a_case_that_suppresses_fails_a_kernel_that_does_not(op):
    for case in cases(op, "float32"):
        if "suppresses" in case.corners:
            assert problem(op, case, right_outputs(op, case.with_values(iou_threshold=1.0)))


GARBAGE = {
    "no_rows": lambda x: x[:0],
    "a_row_short": lambda x: x[:-1],
    "a_row_twice": lambda x: np.concatenate([x, x[:1]]),
    "all_the_first": lambda x: np.full_like(x, x.flat[0] + 1),
    "a_column_short": lambda x: x[..., :-1],
    "no_columns": lambda x: x[..., :0],
    "an_extra_axis": lambda x: x[None],
    "negative": lambda x: -2 - x,
    "huge": lambda x: x + 2**30,
    "nan": lambda x: x * np.nan,
    "infinite": lambda x: x + np.inf,
}


@every_operator
@pytest.mark.parametrize("garbage", GARBAGE)
def test_garbage_gets_a_message(op, garbage):
    for case in [case for case in cases(op, "float32") if "suppresses" in case.corners][:3]:
        outputs = right_outputs(op, case)
        assert problem(op, case, outputs) is None
        for name, output in outputs.items():
            assert problem(op, case, outputs | {name: GARBAGE[garbage](output)}), name


def iou_from_centres(boxes, offset):
    """Rounds in other places than the reference and our kernel do."""
    half = (boxes[:, 2:] + offset - boxes[:, :2]) / 2
    centre = boxes[:, :2] + half
    low, high = centre - half, centre + half
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(-1)
    area = 4 * half.prod(-1)
    union = area[:, None] - shared + area
    return shared * (1 / np.where(union > 0, union, 1))


def other_soft_nms(case, real):
    """Takes the last among equal scores."""
    boxes, scores = (case[name].astype(real) for name in ("boxes", "scores"))
    iou, pool, picks = iou_from_centres(boxes, case["offset"]), np.ones(len(scores), bool), []
    while pool.any():
        picks.append(np.flatnonzero(pool & (scores == scores[pool].max()))[-1])
        pool[picks[-1]], v = False, iou[picks[-1]]
        if case["method"] == "gaussian":
            decayed = scores / np.exp(np.minimum(v / case["sigma"] * v, 80))
        else:
            lowered = scores - scores * v if case["method"] == "linear" else 0
            decayed = np.where(v >= case["iou_threshold"], lowered, scores)
        scores[pool] = decayed[pool]
        pool &= scores >= widen(cast(case["min_score"], case.dtype))
    return {"dets": np.column_stack([boxes, scores])[picks], "indices": picks}


ARITHMETICS = [(dtype, np.float64) for dtype in FLOATS] + [
    (dtype, np.float32) for dtype in FLOATS if dtype != "float64"
]


@pytest.mark.operator("soft_nms")
@pytest.mark.parametrize(("dtype", "real"), ARITHMETICS)
def test_soft_nms_in_another_order_of_arithmetic_passes(dtype, real):
    for case in cases(soft_nms, dtype):
        assert problem(soft_nms, case, other_soft_nms(case, real)) is None


@pytest.mark.operator("soft_nms")
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_scale_error_in_decayed_scores_is_caught_in_nearly_every_case(dtype):
    messages = []
    for case in cases(soft_nms, dtype):
        outputs = right_outputs(soft_nms, case)
        scores = outputs["dets"][:, 4]
        decayed = (scores != widen(case["scores"])[outputs["indices"]]) & (abs(scores) > 1e-5)
        if decayed.any():
            scores[decayed] *= 1.001 if dtype in ("float32", "float64") else 1.1
            messages.append(problem(soft_nms, case, outputs) or "")
    caught = [re.search(r"got \S+, expected \S+, bound \S+", text) is not None for text in messages]
    assert len(caught) > 20 and np.mean(caught) >= 0.9


@pytest.mark.operator("nms")
@pytest.mark.parametrize(("excess", "may_keep"), [(1e-7, True), (1e-5, False)])
def test_an_iou_may_go_either_way_only_within_rounding(excess, may_keep):
    boxes = [[0, 0, 2, 2], [0, 0, 2, 1 + 2 * excess]]
    case = nms.case("float32", boxes=boxes, scores=[2, 1], iou_threshold=0.5)
    both = right_outputs(nms, case.with_values(iou_threshold=1.0))
    assert len(right_outputs(nms, case)["indices"]) == 1
    assert (problem(nms, case, both) is None) == may_keep


@pytest.mark.operator("nms_rotated")
def test_boxes_that_are_apart_stay_at_a_threshold_of_zero():
    boxes = [[[0, 0, 10, 1, 0.5], [0, 1.2, 10, 1, 0.5]]]
    attrs = {"iou_threshold": 0, "score_threshold": 0}
    case = nms_rotated.case("float32", boxes=boxes, scores=[[[2, 1]]], **attrs)
    assert problem(nms_rotated, case, {"indices": [[0, 0, 0]]})


@pytest.mark.operator("nms_rotated")
@pytest.mark.slow
def test_the_generator_finds_torchvisions_faults_by_itself():
    torchvision = pytest.importorskip("torchvision")
    import torch

    from ops_ref.runtimes._versions import TORCHVISION
    from ops_ref.runtimes.torch_builtin import suppression as builtin

    if torchvision.__version__.split("+")[0] not in TORCHVISION["torchvision"]:
        pytest.skip("the faults were not seen on this version")
    found = set()
    for case in cases(nms_rotated, "float32", 200):
        indices = builtin.nms_rotated(*map(torch.tensor, case.inputs.values()), **case.attrs)
        if problem(nms_rotated, case, {"indices": indices.numpy()}):
            found.add((builtin.has_edges_in_line(case), builtin.has_small_boxes(case)))
    assert found - {(True, True)} == {(True, False), (False, True)}
