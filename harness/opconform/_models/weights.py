"""A model's weights. If they are too large to load, each stays in its file until it is used."""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import (
    ExternalDataInfo,
    load_external_data_for_tensor,
    uses_external_data,
)

from opconform._spec import Array, UsageError
from opconform._spec.limits import FILE_BYTES

SMALLEST_KEPT = 1024  # In elements. Shape inference reads the small ones.


class OnnxFile(NamedTuple):
    """A model, and where its external data lies if it has any left."""

    model: onnx.ModelProto
    folder: Path | None = None


def size_of(tensor: TensorProto) -> int:
    """In bytes, as numpy has it."""
    is_known = tensor.data_type in helper.get_all_tensor_dtypes()
    itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize if is_known else 0
    return math.prod(tensor.dims) * itemsize


def load_external_data(model: onnx.ModelProto, path: Path) -> Path | None:
    """Into the model of this file. If there is more than a file may have, gives its folder."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    external = list(filter(uses_external_data, [*model.graph.initializer, *_held(nodes)]))
    if not external:
        return None
    folder = _locate(external, path)
    kept: list[TensorProto] = []
    if sum(map(size_of, external)) > min(FILE_BYTES.value, onnx.checker.MAXIMUM_PROTOBUF // 2):
        kept = [x for x in external if math.prod(x.dims) >= SMALLEST_KEPT]
    for tensor in kept:
        read(tensor, folder)  # To refuse a file that is cut short.
    loaded = [x for x in external if not kept or math.prod(x.dims) < SMALLEST_KEPT]
    for tensor in loaded:
        load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = TensorProto.DEFAULT
        tensor.ClearField("external_data")
        numpy_helper.to_array(tensor)  # Older releases load a file that is cut short.
    return folder if kept else None


def _held(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (x for node in nodes for x in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
        yield from _held(attribute.g.node)


def _locate(tensors: Iterable[TensorProto], model: Path) -> Path:
    """Follows links, which a model hub's cache is made of. Gives the folder that all lie in."""
    homes = model.parent.resolve(), model.resolve().parent
    entries = [x for tensor in tensors for x in tensor.external_data if x.key == "location"]
    files = {x.value: (model.parent / x.value).resolve(strict=True) for x in entries}
    for name, file in files.items():
        if not any(map(file.is_relative_to, homes)):
            raise UsageError(f"its weights in {name} lie outside its folder")
    folder = Path(os.path.commonpath([file.parent for file in files.values()]))
    for entry in entries:
        entry.value = str(files[entry.value].relative_to(folder))
    return folder


def read(tensor: TensorProto, folder: Path | None) -> Array:
    """One in a file is mapped, so that only what is used takes memory, and only while it is."""
    if not uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    if folder is None:
        raise UsageError(f"the weight {tensor.name} is in another file: give the model's path")
    info, dtype = ExternalDataInfo(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if info.length != size_of(tensor):  # It is packed.
        return numpy_helper.to_array(copy.deepcopy(tensor), str(folder))
    mapped = np.memmap(folder / info.location, dtype, "r", info.offset or 0, tuple(tensor.dims))
    return np.asarray(mapped)


class Weights(Mapping[str, Array]):
    """Stored tensors by name. `known` are some that have been read already."""

    def __init__(
        self, stored: Mapping[str, TensorProto], folder: Path | None, known: Mapping[str, Array]
    ) -> None:
        self._stored, self.folder = stored, folder
        self.in_memory = {
            name: known[name] if name in known else read(x, folder)
            for name, x in stored.items()
            if not uses_external_data(x)
        }

    def __getitem__(self, name: str) -> Array:
        found = self.in_memory.get(name)
        return read(self._stored[name], self.folder) if found is None else found

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
