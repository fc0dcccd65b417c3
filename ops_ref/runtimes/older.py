"""What is wrong or missing only in the oldest releases that pyproject.toml allows.

Each is declared only where such a release is installed. `tox -e floors` runs them.
"""

import re
from importlib.metadata import distributions

import numpy as np

from opconform import Case, KnownFailure, Unsupported, register

from .export import DEFORMABLE, DYNAMO_20, ONE_REGION
from .onnx import ORT
from .torch_builtin import BACKEND
from .torch_builtin.quantization import has_a_quotient_past_32_bits


def _is_below(version: tuple[int, ...], *packages: str) -> bool:
    found = [x.version for name in packages for x in distributions(name=name)]
    return any(tuple(map(int, re.findall(r"\d+", text))) < version for text in found)


def _by_dynamo(case: Case) -> bool:
    return case.options.get("exporter") == "dynamo"


if _is_below((1, 32), "onnxruntime", "onnxruntime-gpu"):
    register(
        KnownFailure(
            ORT,
            "topk",
            "TopK divides by zero on an empty input, and crashes",
            when=lambda case: not case["input"].size,
            pinned={"input": np.zeros((0, 1)), "k": 1, "dim": 1},
            versions={"onnxruntime": ["1.30.0"]},
        ),
        KnownFailure(
            ORT,
            "quantize_linear",
            "with blocks, a quotient past 32 bits wraps around before it is clamped",
            when=lambda case: sum(case["block"]) > 1 and has_a_quotient_past_32_bits(case),
            pinned={"input": [[2.0**33, 1], [1, 1]], "scale": [[1, 1]], "block": [2, 1]},
            versions={"onnxruntime": ["1.30.0"]},
        ),
    )

if _is_below((0, 7, 2), "onnxscript"):
    register(
        *(
            Unsupported(BACKEND, op, "this onnxscript has no translation", when=_by_dynamo)
            for op in DEFORMABLE
        ),
        KnownFailure(
            BACKEND,
            "roi_align",
            "the dynamo exporter's translation takes other arguments than the operator, and raises",
            when=_by_dynamo,
            pinned=ONE_REGION,
            check="export",
            options=DYNAMO_20,
            versions={"onnxscript": ["0.6.2"]},
        ),
        KnownFailure(
            BACKEND,
            "roll",
            "the dynamo export does not reduce a shift modulo the extent",
            when=lambda case: (
                _by_dynamo(case) and max(map(abs, case["shifts"])) > min(case["input"].shape)
            ),
            pinned={"input": [0, 1, 2], "shifts": [7], "dims": [0]},
            check="export",
            options=DYNAMO_20,
            versions={"onnxscript": ["0.6.2"]},
        ),
        KnownFailure(
            BACKEND,
            "roll",
            "the dynamo export raises for the axis -1",
            when=lambda case: _by_dynamo(case) and -1 in (case["dims"] or ()),
            pinned={"input": np.eye(4), "shifts": [1, 0], "dims": [1, -1]},
            check="export",
            options=DYNAMO_20,
            versions={"onnxscript": ["0.6.2"]},
        ),
    )

if _is_below((0, 27), "torchvision"):
    register(Unsupported(BACKEND, "nms_rotated", "this torchvision has no rotated IoU"))

if _is_below((0, 29), "torchvision"):
    for _op, _mask in (("deform_conv2d", {}), ("modulated_deform_conv2d", {"mask": [[[[1]]]]})):
        register(
            KnownFailure(
                BACKEND,
                _op,
                "torchvision's backward pass raises on some weights that are not contiguous",
                when=lambda case: case.cotangent is not None and "weight" in case.layouts,
                pinned={
                    **dict.fromkeys(["input", "weight"], np.ones((1, 2, 1, 1))),
                    "offset": np.zeros((1, 2, 1, 1)),
                    **_mask,
                    "cotangent": [[[[1]]]],
                },
                layouts={"weight": "channels_last"},
                check="layouts",
                versions={"torchvision": ["0.26.0"]},
            )
        )
