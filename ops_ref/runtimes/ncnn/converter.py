"""The standard nodes that pnnx does not convert, or converts wrongly."""

from typing import Any

import numpy as np

from opconform import Case, KnownFailure, Operator, Unsupported, register

from ...expand import expand
from ...grid_sample import grid_sample
from ...instance_norm import instance_norm
from ...interpolate import interpolate
from ...rms_norm import rms_norm
from ...tensor_slice import tensor_slice
from .._forbidden import is_forbidden
from . import PNNX, SEEN_ON

VERSIONS = SEEN_ON | {"pnnx": ["20261020"]}
UNCONVERTED = (
    *("roi_align", "roi_pool", "deform_conv2d", "modulated_deform_conv2d", "nms"),
    *("topk", "gather", "shape", "constant_of_shape"),
    *("attention", "rotary_embedding", "cross_entropy", "quantize_linear", "dequantize_linear"),
)
# For each operator that it converts, inputs that no runtime can run.
REFUSED: dict[Operator, dict[str, Any]] = {
    expand: {"input": [1, 2], "shape": [3]},
    grid_sample: {"input": [[[[1]]]], "grid": [[[[0, 0, 0]]]]},
    instance_norm: {"input": [[1]], "weight": [1], "bias": [0]},
    interpolate: {"input": [[[[1]]]], "size": [2, 2], "scale_factor": [2.0, 2.0]},
    rms_norm: {"input": [[1, 2]], "weight": [1, 2, 3]},
    tensor_slice: {"input": [1], "starts": [0], "ends": [1], "axes": [1]},
}


def _is_no_mat(case: Case) -> bool:
    return any(not x.size or not x.ndim for x in case.inputs.values())


def _expands_to_no_mat(case: Case) -> bool:
    return max(case["input"].ndim, case["shape"].size) > 4 or not case["shape"].all()


def _slices_to_no_mat(case: Case) -> bool:
    if "invalid" in case.options:
        return False
    return case["input"].ndim > 4 or not np.size(
        tensor_slice.reference(case["input"], **case.attrs)
    )


def _starts_before_the_axis(case: Case) -> bool:
    axes = case["axes"] or range(len(case["starts"]))
    return any(start < -case["input"].shape[axis] for start, axis in zip(case["starts"], axes))


NO_MAT = "a Mat has one to four axes, and at least one element"
register(
    *(Unsupported(PNNX, op, "pnnx has no conversion of this node") for op in UNCONVERTED),
    Unsupported(PNNX, None, NO_MAT, when=_is_no_mat),
    Unsupported(PNNX, "expand", NO_MAT, when=_expands_to_no_mat),
    Unsupported(PNNX, "tensor_slice", NO_MAT, when=_slices_to_no_mat),
    Unsupported(
        PNNX,
        "tensor_slice",
        "pnnx has no conversion of a step other than 1",
        when=lambda case: any(step != 1 for step in case["steps"] or ()),
    ),
    *(
        KnownFailure(
            PNNX,
            op.name,
            "pnnx crashes once it has found that the model cannot run",
            when=is_forbidden(op),
            pinned=pinned,
            check="invalid",
            versions=VERSIONS,
        )
        for op, pinned in REFUSED.items()
    ),
    KnownFailure(
        PNNX,
        "instance_norm",
        "for an input of three axes, pnnx reports success and writes a layer that ncnn lacks",
        when=lambda case: case["input"].ndim == 3,
        pinned={"input": [[[1, 2]]], "weight": [1], "bias": [0]},
        versions=VERSIONS,
    ),
    Unsupported(
        PNNX,
        "rms_norm",
        "pnnx needs the weight to be a constant, and not a sum",
        when=lambda case: case["weight_offset"],
    ),
    KnownFailure(
        PNNX,
        "rms_norm",
        "for rows of one element, pnnx reports success and writes a layer that ncnn lacks",
        when=lambda case: case["weight"].size == 1,
        pinned={"input": [[1], [2]], "weight": [3]},
        versions=VERSIONS,
    ),
    KnownFailure(
        PNNX,
        "expand",
        "new axes are merged with the input's first one, or left out",
        when=lambda case: case["shape"].size > case["input"].ndim,
        pinned={"input": np.ones((3, 1, 1)), "shape": [2, 1, 1, 2]},
        versions=VERSIONS,
    ),
    KnownFailure(
        PNNX,
        "tensor_slice",
        "a start before the axis is not clamped, so Crop reads outside its input",
        when=_starts_before_the_axis,
        pinned={"input": [[1, 2], [3, 4]], "starts": [-3], "ends": [1], "axes": [1]},
        versions=VERSIONS,
    ),
    KnownFailure(
        PNNX,
        "tensor_slice",
        "a Slice without axes is left as it is, and ncnn crashes in its own layer of that name",
        when=lambda case: case["axes"] is None,
        pinned={"input": [1, 2, 3], "starts": [1], "ends": [2]},
        versions=VERSIONS,
    ),
    *(
        KnownFailure(
            PNNX,
            "tensor_slice",
            f"an end past 32 bits is cut to them, which gives {result}",
            when=lambda case: any(2**31 <= end < 2**63 - 1 for end in case["ends"]),
            pinned={"input": np.ones((2, width)), "starts": [1], "ends": [2**32 - 1], "axes": [1]},
            versions=VERSIONS,
        )
        for width, result in ((3, "a shorter slice"), (2, "an empty slice and an error"))
    ),
    KnownFailure(
        PNNX,
        "tensor_slice",
        "a start below -2^31 is cut to 32 bits, which can give an empty slice and an error",
        when=lambda case: min(case["starts"], default=0) < -(2**31),
        pinned={"input": np.ones((2, 3)), "starts": [-(2**32) - 1], "ends": [2], "axes": [1]},
        versions=VERSIONS,
    ),
)
