"""What torch cannot export of its own operators, and what it exports wrongly."""

from collections.abc import Callable, Mapping
from typing import Any

from opconform import Case, KnownFailure, Unsupported, register

from ._attention import ONE_HIDDEN_KEY, has_a_query_without_keys
from ._versions import TORCH, TORCHVISION
from .torch_builtin import BACKEND

ONNXSCRIPT = {"onnxscript": ["0.7.2"]}
LEGACY_11 = {"exporter": "legacy", "opset": 11}
DYNAMO_20 = {"exporter": "dynamo", "opset": 20}
ONE_REGION = {
    "input": [[[[0, 2]]]],
    "rois": [[0, 0, 0, 1, 1]],
    "output_height": 1,
    "output_width": 1,
}
DEFORMABLE = ("deform_conv2d", "modulated_deform_conv2d")

When = Callable[[Case], object]


def _exported(case: Case) -> bool:
    return "exporter" in case.options


def _legacy(case: Case) -> bool:
    return case.options.get("exporter") == "legacy"


def _legacy_below(opset: int) -> When:
    return lambda case: _legacy(case) and case.options["opset"] < opset


def _dynamic_axes(case: Case) -> Mapping[str, list[int]]:
    return case.options.get("dynamic_axes", {})


def _is_dynamic(case: Case, name: str, axis: int) -> bool:
    return axis in _dynamic_axes(case).get(name, ())


def _has_grouped_heads(case: Case) -> bool:
    return any(x["query"].shape[1:2] != x["key"].shape[1:2] for x in (case, *case.history))


def _may_stop_broadcasting(case: Case) -> bool:
    terms = case.inputs.keys() & {"mask", "bias"}
    extents = [
        case[name].shape[axis] for name in terms for axis in _dynamic_axes(case).get(name, ())
    ]
    return not _legacy(case) and 1 in extents


def _groups_are_dynamic(case: Case) -> bool:
    """torchvision works both numbers of groups out from these axes."""
    sources = {"input": {1}, "offset": {1}, "weight": {1, 2, 3}}
    return any(sources.get(name, set()) & set(axes) for name, axes in _dynamic_axes(case).items())


def _shape_is_fed(case: Case) -> bool:
    return "shape" not in case.options.get("initializers", ())


def _expands_one_to_none(case: Case) -> bool:
    return _legacy(case) and (1, 0) in zip(case["input"].shape[::-1], case["shape"].tolist()[::-1])


def _rolls_past_the_extent(case: Case) -> bool:
    if not (_legacy(case) and case["dims"] and case["input"].size):
        return False
    moves = [(shift, case["input"].shape[dim]) for shift, dim in zip(case["shifts"], case["dims"])]
    return any(abs(shift) > extent and shift % extent for shift, extent in moves)


def _is_dynamic_in_dynamo(case: Case) -> bool:
    return case.options.get("exporter") == "dynamo" and bool(_dynamic_axes(case))


def _folds_everything(case: Case) -> bool:
    stored = set(case.options.get("initializers", ()))
    return _legacy(case) and bool(case.options.get("constant_folding")) and stored == {*case.inputs}


def _folds_a_start_before_the_axis(case: Case) -> bool:
    if not _folds_everything(case):
        return False
    if case.op == "roll":
        starts, axes = [-shift for shift in case["shifts"]], case["dims"] or ()
    else:
        starts, axes = case["starts"], case["axes"] or range(case["input"].ndim)
    return any(start < -case["input"].shape[axis] for start, axis in zip(starts, axes))


def _cannot(reason: str, when: When, *ops: str) -> None:
    register(*(Unsupported(BACKEND, op, reason, when=when) for op in ops))


def _wrong(op: str, reason: str, when: When, **pin: Any) -> None:
    register(KnownFailure(BACKEND, op, reason, when=when, check="export", **pin))


_cannot("neither exporter has a translation for it", _exported, "cummax", "cummin", "corner_pool")
_cannot("the legacy exporter has no translation for it", _legacy, *DEFORMABLE, "rms_norm")
_cannot("an export needs fixed channels and kernel", _groups_are_dynamic, *DEFORMABLE)
_cannot("its greedy pass is a Python loop over the data", _exported, "nms_rotated")
_cannot("ONNX has it from opset 12", _legacy_below(12), "cross_entropy")
_cannot("the legacy exporter has it from opset 14", _legacy_below(14), "attention")
_cannot(
    "grouped heads need the dynamo exporter, and fixed numbers of heads",
    lambda case: (
        _has_grouped_heads(case)
        and (_legacy(case) or _is_dynamic(case, "query", 1) or _is_dynamic(case, "key", 1))
    ),
    "attention",
)
_cannot(
    "label smoothing needs the dynamo exporter, and a fixed number of classes",
    lambda case: case["label_smoothing"] and (_legacy(case) or _is_dynamic(case, "logits", 1)),
    "cross_entropy",
)
_cannot("torch.export fixes whether an axis is broadcast", _may_stop_broadcasting, "attention")
_cannot("ONNX has it from opset 16", _legacy_below(16), "grid_sample")
_cannot("ONNX's TopK needs a positive k", lambda c: _exported(c) and not c["k"], "topk")
_cannot("the legacy exporter needs `dims`", lambda c: _legacy(c) and c["dims"] is None, "roll")
_cannot(
    "torch takes the shape as numbers, which the legacy exporter freezes",
    lambda case: _legacy(case) and _shape_is_fed(case),
    "expand",
    "constant_of_shape",
)
_cannot(
    "torch.export cannot broadcast against a shape that is data",
    lambda case: case.options.get("exporter") == "dynamo",
    "expand",
)
_cannot(
    "the legacy exporter makes a constant of torch.tensor(...)",
    lambda case: _legacy(case) and _dynamic_axes(case),
    "shape",
)

_wrong(
    "roll",
    "the legacy export does not reduce a shift modulo the extent, so a longer one moves nothing",
    _rolls_past_the_extent,
    pinned={"input": [0, 1, 2], "shifts": [4], "dims": [0]},
    options=LEGACY_11,
    versions=TORCH,
)
_wrong(
    "roll",
    "the legacy exporter's tracer takes a shift below -2^62 for a symbol, and raises",
    lambda case: _legacy(case) and min(case["shifts"]) < -(2**62),
    pinned={"input": [0], "shifts": [-(2**62) - 1], "dims": [0]},
    options=LEGACY_11,
    versions=TORCH,
)
for _op, _attrs in (
    ("tensor_slice", {"starts": [-3], "ends": [1]}),
    ("roll", {"shifts": [4], "dims": [0]}),
):
    _wrong(
        _op,
        "the legacy exporter's constant folding does not clamp a slice's start, and raises",
        _folds_a_start_before_the_axis,
        pinned={"input": [0, 1], **_attrs},
        options=LEGACY_11 | {"constant_folding": True, "initializers": ["input"]},
        versions=TORCH,
    )
_wrong(
    "roll",
    "the legacy exporter's constant folding takes a huge shift for an index out of range",
    _folds_a_start_before_the_axis,
    pinned={"input": [0, 1], "shifts": [2**61 + 1], "dims": [0]},
    options=LEGACY_11 | {"constant_folding": True, "initializers": ["input"]},
    versions=TORCH,
)
_wrong(
    "tensor_slice",
    "the legacy exporter's constant folding takes a start before an empty axis for out of range",
    _folds_a_start_before_the_axis,
    pinned={"input": [], "starts": [-1], "ends": [1]},
    options=LEGACY_11 | {"constant_folding": True, "initializers": ["input"]},
    versions=TORCH,
)
for _op, _inputs, _attrs in (
    ("tensor_slice", {"input": [0, 1]}, {"starts": [1], "ends": [2]}),
    ("roll", {"input": [0, 1]}, {"shifts": [1], "dims": [0]}),
    ("gather", {"input": [0, 1], "indices": [1]}, {}),
):
    _wrong(
        _op,
        "in the legacy export, an output that is folded into a constant loses its name",
        _folds_everything,
        pinned={**_inputs, **_attrs},
        options=LEGACY_11 | {"constant_folding": True, "initializers": list(_inputs)},
        versions=TORCH,
    )
_wrong(
    "roll",
    "the dynamo export takes a shift modulo a dynamic extent, and raises where that is 0",
    lambda case: _is_dynamic_in_dynamo(case) and not case["input"].size,
    pinned={"input": [], "shifts": [1], "dims": [0]},
    options=DYNAMO_20 | {"dynamic_axes": {"input": [0]}},
    versions=ONNXSCRIPT,
)
_wrong(
    "roi_align",
    "below opset 16 the legacy export drops `aligned`, with only a warning",
    lambda case: _legacy_below(16)(case) and case["aligned"],
    pinned=ONE_REGION,
    options=LEGACY_11,
    versions=TORCHVISION,
)
_wrong(
    "roi_pool",
    "the dynamo exporter's translation takes other arguments than the operator, and raises",
    lambda case: case.options.get("exporter") == "dynamo",
    pinned=ONE_REGION,
    options=DYNAMO_20,
    versions=ONNXSCRIPT,
)
_wrong(
    "attention",
    "exported, a query that sees no key gives NaN, where torch gives 0",
    lambda case: _exported(case) and has_a_query_without_keys(case),
    pinned={**ONE_HIDDEN_KEY, "bias": [[[[0]]]]},
    options=LEGACY_11 | {"opset": 17},
    versions=TORCH,
)
_wrong(
    "cross_entropy",
    "the dynamo export drops label smoothing, without a word",
    lambda case: _exported(case) and case["label_smoothing"],
    pinned={"logits": [[0, 2]], "target": [0], "label_smoothing": 0.5},
    options=DYNAMO_20,
    versions=ONNXSCRIPT,
)
_wrong(
    "cross_entropy",
    "with a dynamic axis, the dynamo export declares a vector of losses to be a scalar",
    lambda case: _is_dynamic_in_dynamo(case) and case["reduction"] == "none",
    pinned={"logits": [[0, 2], [1, 0]], "target": [0, 1], "reduction": "none"},
    options=DYNAMO_20 | {"dynamic_axes": {"logits": [0], "target": [0]}},
    versions=ONNXSCRIPT,
)
_wrong(
    "rms_norm",
    "the dynamo export takes an eps of at most 1e-8 for 0, and drops it",
    lambda case: case.options.get("exporter") == "dynamo" and 0 < case["eps"] <= 1e-8,
    pinned={"input": [0, 0], "weight": [1, 1], "eps": 1e-8},
    options=DYNAMO_20,
    versions=ONNXSCRIPT,
)
_wrong(
    "expand",
    "the legacy export leaves an extent of 1 as it is where it should become 0",
    _expands_one_to_none,
    pinned={"input": [[[1]]], "shape": [1, 1, 0]},
    options=LEGACY_11 | {"opset": 13, "initializers": ["shape"]},
    versions=TORCH,
)
