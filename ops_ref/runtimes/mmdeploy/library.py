"""The backend onnxruntime_mmdeploy: the library in mmdeploy's wheel, or another build of it."""

import os
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from opconform import Backend, OnnxRuntimeAdapter, Unsupported, register

from .nodes import OPERATORS

BACKEND = "onnxruntime_mmdeploy"
SEEN_ON = {"mmdeploy": ["1.3.1"]}
VARIABLE = "OPCONFORM_MMDEPLOY_LIBRARY"
IN_THE_WHEEL = "mmdeploy/lib/libmmdeploy_onnxruntime_ops.so"
KERNELS = ("grid_sample", "roi_align_rotated", "modulated_deform_conv2d", "nms_rotated")


class MmdeployAdapter(OnnxRuntimeAdapter):
    """Finds the wheel by its metadata, since importing it takes mmcv and mmengine."""

    dtypes = ("float32",)

    def __init__(self) -> None:
        self._versions: dict[str, str] = {}
        libraries = []
        if path := os.environ.get(VARIABLE):
            libraries = [Path(path)]
        elif wheel := next(iter(distributions(name="mmdeploy")), None):
            libraries = [Path(str(wheel.locate_file(IN_THE_WHEEL)))]
            self._versions = {"mmdeploy": wheel.version}
        super().__init__(libraries)

    def unavailable(self, call: Any) -> str | None:
        if not self.libraries:
            return f"needs `pip install --no-deps mmdeploy==1.3.1`, or a path in {VARIABLE}"
        return super().unavailable(call)

    def versions(self, call: Any) -> Mapping[str, str]:
        return self._versions


register(
    Backend(BACKEND, MmdeployAdapter(), ["mmdeploy"]),
    *(
        Unsupported(BACKEND, op, "mmdeploy has this node only for TensorRT")
        for op in OPERATORS["mmdeploy"]
        if op not in KERNELS
    ),
)
