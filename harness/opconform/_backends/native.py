"""Calling a kernel library through its C ABI (native/include/opconform/abi.h)."""

import ctypes
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opconform._spec import Operator
from opconform._spec.dtypes import ONNX_CODES, ONNX_DTYPES
from opconform._spec.registry import installed_registry

ABI_VERSION = 1
MAX_RANK = MAX_OUTPUTS = 16
COMPUTED, FIXED, COUNTED = -1, -2, -3
_INVALID = 1
# Libraries that predate the attribute `absent` know an absent input by this tensor.
FILLER = np.zeros(0, bool)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("origin", ctypes.c_int32 * MAX_RANK),
    )


class _Operator(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("host_inputs", ctypes.c_uint32))


class _Call(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("attributes", ctypes.c_char_p),
        ("inputs", ctypes.POINTER(_Tensor)),
        ("input_count", ctypes.c_int32),
        ("output_count", ctypes.c_int32),
        ("outputs", _Tensor * MAX_OUTPUTS),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
        ("threads", ctypes.c_int32),
        ("portable", ctypes.c_int32),
        ("message", ctypes.c_char * 512),
    )


@dataclass(frozen=True)
class NativeLibrary:
    """A shared library of C++ or CUDA kernels that has opconform's C ABI.

    It is the `call` of an Implementation in the dialect "native". Its CUDA build, if there is one,
    lies beside it as libNAME_cuda.so.
    """

    path: Path | str
    portable: bool = False  # Leave out the tuned paths.
    threads: int | None = None  # None follows the host.

    def file(self, device: str = "cpu") -> Path:
        """The path of the build for a kind of device."""
        path = self._absolute
        return path if device == "cpu" else path.with_stem(f"{path.stem}_cuda")

    @functools.cached_property
    def _absolute(self) -> Path:
        return Path(self.path).absolute()

    def unavailable(self, device: str = "cpu") -> str | None:
        """Why there is no build for this kind of device, or None."""
        if self.file(device).exists():
            return None
        if device == "cpu":
            return f"the library {self.file()} does not exist"
        return "the kernels were built without CUDA"

    def _why_outdated(self) -> str | None:
        return _why_outdated(self.file()) or _why_outdated(self.file("cuda"))


@functools.cache
def _why_outdated(library: Path) -> str | None:
    """opconform_add_library lists a library's sources in a file beside it."""
    listing = library.with_name(f"{library.name}.sources")
    if not (listing.exists() and library.exists()):
        return None
    sources = filter(Path.exists, map(Path, os.fsdecode(listing.read_bytes()).splitlines()))
    newer = next((x for x in sources if x.stat().st_mtime > library.stat().st_mtime), None)
    return f"the library {library} is older than its source {newer}: rebuild it" if newer else None


class Buffer(NamedTuple):
    """A contiguous input."""

    dtype: str
    shape: Sequence[int]
    address: int = 0


class Planned(NamedTuple):
    """One output, as a kernel declares it before it runs."""

    dtype: str
    shape: tuple[int, ...]
    origins: tuple[int, ...]


class KernelCall:
    """A validated call. Allocate `outputs` and `workspace_bytes`, then `run` it.

    Raises ValueError for invalid input and RuntimeError for any other error.
    """

    def __init__(
        self,
        library: Path | str,
        name: str,
        inputs: Sequence[Buffer | None],
        attributes: str,
        *,
        threads: int = 1,
        portable: bool = False,
    ) -> None:
        self._library = _load(library)
        tensors = (_Tensor * len(inputs))()
        for tensor, given in zip(tensors, inputs):
            if given is None:
                continue
            if given.dtype not in ONNX_CODES or len(given.shape) > MAX_RANK:
                raise ValueError(f"{name}: cannot take a {given.dtype} of rank {len(given.shape)}")
            tensor.data, tensor.dtype = given.address, ONNX_CODES[given.dtype]
            tensor.rank = len(given.shape)
            tensor.shape[: tensor.rank] = given.shape
        self._call = _Call(name.encode(), attributes.encode(), tensors, len(inputs))
        self._call.threads, self._call.portable = threads, portable
        self._check(self._library.opconform_plan(ctypes.byref(self._call)))
        self.workspace_bytes: int = self._call.workspace_bytes

    @property
    def outputs(self) -> list[Planned]:
        """A counted extent is an upper bound before `run`, and the count after it."""
        return [
            Planned(ONNX_DTYPES[t.dtype], tuple(t.shape[: t.rank]), tuple(t.origin[: t.rank]))
            for t in self._call.outputs[: self._call.output_count]
        ]

    def run(self, outputs: Sequence[int], workspace: int, stream: int = 0) -> None:
        for tensor, address in zip(self._call.outputs, outputs):
            tensor.data = address
        self._call.workspace, self._call.stream = workspace, stream
        self._check(self._library.opconform_run(ctypes.byref(self._call)))

    def _check(self, status: int) -> None:
        if status:
            kind = ValueError if status == _INVALID else RuntimeError
            raise kind(self._call.message.decode(errors="replace"))


def encode_attributes(attrs: Mapping[str, Any]) -> str:
    return json.dumps(attrs, separators=(",", ":"), ensure_ascii=False)


def node_type(name: str) -> str:
    """The ONNX node of a kernel, in the domain "opconform"."""
    return "Opconform" + "".join(word[:1].upper() + word[1:] for word in name.split("_"))


@functools.cache
def host_inputs(library: Path) -> dict[str, list[int]]:
    """For each kernel of the library, the inputs whose data must be on the host."""
    found = map(_load(library).opconform_operator, itertools.count())
    kernels = [pointer.contents for pointer in itertools.takewhile(bool, found)]
    return {k.name.decode(): [i for i in range(32) if k.host_inputs >> i & 1] for k in kernels}


@functools.cache
def _load(path: Path | str) -> ctypes.CDLL:
    if reason := _why_outdated(Path(path)):
        raise ImportError(reason)
    library = ctypes.CDLL(str(path))
    if (version := library.opconform_abi_version()) != ABI_VERSION:
        raise RuntimeError(f"{path} has ABI version {version}, not {ABI_VERSION}")
    library.opconform_operator.restype = ctypes.POINTER(_Operator)
    return library


def node_inputs(inputs: Sequence[Any], filler: Callable[[], Any]) -> tuple[list[Any], str]:
    """The inputs of a kernel's ONNX node, and its attribute `absent`, which lists the gaps.

    ONNX Runtime takes no gap among a custom node's inputs, so `filler()` stands in for each None.
    """
    last = max(position for position, value in enumerate(inputs) if value is not None)
    gaps = [position for position in range(last) if inputs[position] is None]
    return [filler() if value is None else value for value in inputs[: last + 1]], json.dumps(gaps)


def native_libraries(model: bytes) -> list[NativeLibrary]:
    """Those whose nodes a serialised ONNX model names."""
    named = b" ".join(re.findall(rb"Opconform\w+", model))  # It may be gigabytes long.
    used = (library for op, library in native_kernels() if node_type(op.name).encode() in named)
    return list(dict.fromkeys(used))


def native_kernels() -> list[tuple[Operator, NativeLibrary]]:
    registry = installed_registry()
    return [
        (registry.operators[entry.op], entry.call)
        for entry in registry.implementations.values()
        if entry.dialect == "native" and entry.op in registry.operators
    ]
