"""How a call in a worker can end, other than with its answer."""

import re
from dataclasses import dataclass
from typing import Self

from opconform._spec.errors import describe_error, outside_frames

# As torch, Triton, CuPy, ONNX Runtime, TensorRT and the CUDA runtime itself word it.
_DEVICE_ERROR = re.compile(
    r"CUDA[ _](error|failure)|HIP error|cudaError|\[CUDA\]|Cuda Runtime|AcceleratorError"
    r"|CU(BLAS|DNN)_STATUS_EXECUTION|illegal (memory access|instruction)|misaligned address"
    r"|unspecified launch failure",
    re.IGNORECASE,
)
# A launch that the driver turns down spoils nothing. TensorRT logs the last where there is no GPU.
_HARMLESS = re.compile(
    r"invalid configuration argument|Search for `cudaError|\[CUDA\]: invalid argument"
    r"|driver version is insufficient"
)
# Not "device-side assertions", with which torch 2.11 ends every CUDA error.
_DEVICE_ASSERTION = "device-side assert triggered"


class WorkerCrash(Exception):
    """The worker or its device crashed, and the worker is gone."""


class OverLimit(WorkerCrash):
    """The worker took too much time or memory, and was killed."""


class OutOfMemory(OverLimit):
    """It was memory that it took too much of."""


@dataclass
class Raised(Exception):
    """An exception from the worker, in a form that can always be sent."""

    description: str
    type_name: str = ""
    frames: str = ""
    spoils_device: bool = False  # Every later use of the device in that process may fail too.
    is_device_crash: bool = False  # Unlike an assertion, which is how a GPU refuses an input.

    @classmethod
    def of(cls, error: BaseException) -> Self:
        description, spoils = describe_error(error), is_device_error(error)
        is_crash = spoils and _DEVICE_ASSERTION not in description
        return cls(description, type(error).__name__, outside_frames(error), spoils, is_crash)

    def __str__(self) -> str:
        return self.description

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.description,), vars(self)


def is_device_error(error: BaseException) -> bool:
    """The runtimes have no common class for these, so their words decide."""
    lines = describe_error(error).splitlines()
    return any(_DEVICE_ERROR.search(line) and not _HARMLESS.search(line) for line in lines)
