"""Where OpenVINO is known to be wrong. Importing the package registers its backend."""

import numpy as np

from opconform import KnownFailure, Unsupported, register

SEEN = {"openvino": ["2026.5.1"]}

register(
    *(
        Unsupported(
            "openvino",
            f"onnx.{name}",
            "it unrolls a sequence, and takes many minutes to compile a long one",
            when=lambda case: case["X"].shape[case["layout"]] > 64,
        )
        for name in ("RNN", "GRU", "LSTM")
    ),
    Unsupported(
        "openvino",
        "onnx.GlobalLpPool",
        "it takes too long to compile for thousands of channels",
        when=lambda case: case["X"].shape[1] > 1024,
    ),
    KnownFailure(
        "openvino",
        "roi_align",
        "max mode starts from zero, so a bin of negative values gives 0",
        when=lambda case: case["pool_mode"] == "max" and (case["input"] < 0).any(),
        pinned={
            "input": -np.ones((1, 1, 2, 2)),
            "rois": [[0, 0, 0, 2, 2]],
            "output_height": 1,
            "output_width": 1,
            "sampling_ratio": 1,
            "pool_mode": "max",
        },
        versions=SEEN,
    ),
    KnownFailure(
        "openvino",
        "roi_align",
        "it divides by zero and crashes if there is no region",
        when=lambda case: not case["rois"].size,
        pinned={
            "input": np.ones((1, 1, 1, 1)),
            "rois": np.ones((0, 5)),
            "output_height": 1,
            "output_width": 1,
        },
        versions=SEEN,
    ),
    KnownFailure(
        "openvino",
        "gather",
        "it divides by zero and crashes if the result is empty",
        when=lambda case: not (case["input"].size and case["indices"].size),
        pinned={"input": np.ones(33), "indices": [], "axis": 0},
        versions=SEEN,
    ),
)
