"""Where ONNX Runtime's CPU kernels contradict the specification of a standard operator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform import Case, KnownFailure, Unsupported, register

from .._versions import ONNXRUNTIME
from . import ORT

BACKENDS = ORT, "onnxruntime"


def fault(
    op: str, reason: str, when: Callable[[Case], object], pinned: Mapping[str, Any], **more: Any
) -> None:
    given = {"when": when, "pinned": pinned, "versions": ONNXRUNTIME, **more}
    register(*(KnownFailure(x, f"onnx.{op}", reason, **given) for x in BACKENDS))


def _is_long_and_odd(length: int) -> bool:
    return length > 8 and length.bit_count() > 1


def _dft_length(case: Case) -> int:
    extent = case["input"].shape[-2 if case["axis"] is None else case["axis"]]
    return 2 * (extent - 1) if case["inverse"] and case["onesided"] else extent


for pool in ("AveragePool", "LpPool", "MaxPool"):
    fault(
        pool,
        "SAME padding ignores the dilations, so the result is too short",
        lambda case: case["auto_pad"].startswith("SAME") and max(case["dilations"] or [1]) > 1,
        {"X": [[[1, 2, 3]]], "kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"},
    )
ONE = np.ones((1, 1, 1, 1))
fault(
    "Attention",
    "one query after a cache sees every new key, though it is causal",
    lambda case: case["is_causal"] and "past_key" in case.inputs and case["Q"].shape[-2] == 1,
    {"Q": ONE, "K": [[[[1], [1]]]], "V": [[[[1], [4]]]], "past_key": ONE, "past_value": ONE}
    | {"is_causal": True, "outputs": 3},
)
fault(
    "Cast",
    "without saturation, what rounds up past float8_e5m2's range is NaN, and not infinite",
    lambda case: (
        (case["to"], case["saturate"]) == (19, False)
        and (abs(abs(case["input"].astype(float)) - 63488) <= 2048).any()
    ),
    {"input": [62000], "to": 19, "saturate": False},
)
fault(
    "Cast",
    "it rounds float64 to float32 on the way to 16 bits, and so rounds twice",
    lambda case: case.dtype == "float64" and case["to"] in (10, 16),
    {"input": [1 + 2**-11 + 2**-30], "to": 10},
    dtype="float64",
)
fault(
    "Shrink",
    "it computes float64 data in float32",
    lambda case: case.dtype == "float64",
    {"input": [1.1]},
    dtype="float64",
)
INEXACT = "for a length that is no power of two, its error grows with the length"
fault(
    "DFT",
    INEXACT,
    lambda case: _is_long_and_odd(case.attrs.get("dft_length") or _dft_length(case)),
    {"input": np.ones((1, 515, 1))},
)
fault(
    "DFT",
    "the inverse of one side has float32's errors in float64, unless its length is a power of two",
    lambda case: (
        (case.dtype, case["inverse"], case["onesided"]) == ("float64", True, True)
        and (case.attrs.get("dft_length") or _dft_length(case)).bit_count() > 1
    ),
    {"input": [[[6, 2], [0, -4], [-3, -8], [-7, -8]]], "inverse": True, "onesided": True},
    dtype="float64",
)
fault(
    "STFT",
    INEXACT,
    lambda case: _is_long_and_odd(case["frame_length"] or len(case["window"])),
    {"signal": np.ones((1, 515, 1)), "frame_step": 1, "frame_length": 515},
)
fault(
    "LRN",
    "it adds and subtracts squares in a running sum, so a large channel spoils those after it",
    lambda case: case["X"].shape[1] > case["size"] // 2 + 1,
    {"X": np.reshape([1e4, 1, 1], (1, 3, 1, 1)), "size": 3, "alpha": 3},
)
fault(
    "MeanVarianceNormalization",
    "it leaves out the epsilon, and so gives NaN for constant data",
    lambda case: case["X"].astype(float).std(tuple(case["axes"])).min() < 1e-2,
    {"X": [0, 0], "axes": [0]},
)
fault(
    "Range",
    "it adds delta again and again, so its errors pile up",
    lambda case: abs(float(case["limit"]) - float(case["start"])) > 16 * abs(float(case["delta"])),
    {"start": 1024, "limit": 1025, "delta": 0.001},
)
fault(
    "ReduceLogSumExp",
    "at opset 28, and in 16 bits, it does not subtract the maximum, and so overflows past 709",
    lambda case: (
        (case["opset"] == 28 or case["data"].itemsize == 2)
        and (abs(case["data"].astype(float)) > 700).any()
    ),
    {"data": [710], "opset": 28},
)


def _crops_at_one_size(case: Case) -> bool:
    is_crop = case["coordinate_transformation_mode"] == "tf_crop_and_resize"
    axes, shape = case["axes"] or range(case["X"].ndim), case["X"].shape
    starts, ends = np.reshape(case["roi"] or [0, 1], (2, -1))
    sizes = case["sizes"] or [shape[axis] * x for axis, x in zip(axes, case["scales"])]
    scales = np.divide(sizes, [shape[axis] for axis in axes])
    common = {"not_larger": scales.min(), "not_smaller": scales.max()}
    is_kept = common.get(case["keep_aspect_ratio_policy"], scales) == 1
    return is_crop and bool((is_kept & ((starts != 0) | (ends != 1))).any())


fault(
    "Resize",
    "it does not crop an axis that keeps its size",
    _crops_at_one_size,
    {"X": [[0, 1], [2, 3]], "sizes": [2, 2], "roi": [0, 0, 1, 0.5], "mode": "linear"}
    | {"coordinate_transformation_mode": "tf_crop_and_resize"},
)

# It says so only once the model runs.
for backend in BACKENDS:
    register(
        *(
            Unsupported(backend, op, "it has no CPU kernel for this dtype", dtypes="float64")
            for op in ("onnx.GRU", "onnx.LSTM")
        ),
        Unsupported(
            backend,
            "onnx.ScatterND",
            "it has no reductions in 16 bits",
            dtypes=("float16", "bfloat16"),
            when=lambda case: case["reduction"] != "none",
        ),
    )
