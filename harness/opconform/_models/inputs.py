"""A model's inputs from files, or drawn from its signature."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import safetensors
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform._backends.onnx.interface import declared_shape, fed_inputs
from opconform._files import SUFFIX, read_tensors
from opconform._files.case_file import require_small
from opconform._files.disk import read_bytes
from opconform._spec import Array, UsageError, describe_error, is_float, require_known
from opconform._spec.limits import FILE_BYTES, TENSOR_ELEMENTS

USUAL_EXTENTS = (2, 32)  # Of a dynamic first axis, and of any other.
_BAD_FILE = (OSError, ValueError, TypeError, DecodeError, zipfile.BadZipFile, EOFError)


class Sample(NamedTuple):
    """Tensors by name, or by position. Outputs are there only if the file has them."""

    inputs: Mapping[str, Array] | Sequence[Array]
    expected: Mapping[str, Array] | Sequence[Array] | None = None


def read_samples(path: Path) -> list[Sample]:
    """From .npz, .safetensors, an ONNX test folder or one of its data sets."""
    try:
        if path.is_dir():
            return list(map(_data_set, sorted(path.glob("test_data_set_*"), key=_number) or [path]))
        if path.suffix.lower() == SUFFIX:
            return [_grouped(read_tensors(path))]
        if path.suffix.lower() != ".npz":
            raise UsageError(f"inputs must be in an .npz or {SUFFIX} file, or an ONNX test folder")
        _require_small_archive(path)
        with np.load(path) as file:
            is_unnamed = all(re.fullmatch(r"arr_\d+", name) for name in file)
            return [Sample(list(file.values()) if is_unnamed else dict(file))]
    except (*_BAD_FILE, safetensors.SafetensorError) as error:
        cause = error if isinstance(error, UsageError) else describe_error(error)
        raise UsageError(f"{path}: {cause}") from error


def _require_small_archive(path: Path) -> None:
    """By its headers alone, since a small archive can unpack to any size."""
    FILE_BYTES.enforce(path.stat().st_size, "the file")
    with zipfile.ZipFile(path) as archive:
        FILE_BYTES.enforce(sum(x.file_size for x in archive.infolist()), "unpacked, the file")
        for name in archive.namelist():
            with archive.open(name) as member:
                is_first = np.lib.format.read_magic(member) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if is_first
                    else np.lib.format.read_array_header_2_0
                )
                require_small(list(read(member)[0]), name.removesuffix(".npy"))


def _tensor(path: Path) -> Array:
    tensor = onnx.load_tensor_from_string(read_bytes(path))
    require_small(list(tensor.dims), path.name)
    return onnx.numpy_helper.to_array(tensor)


def _number(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def _data_set(folder: Path) -> Sample:
    inputs, outputs = (
        [_tensor(path) for path in sorted(folder.glob(f"{kind}_*.pb"), key=_number)]
        for kind in ("input", "output")
    )
    if not (inputs or outputs):
        raise UsageError("it has no input_0.pb")
    return Sample(inputs, outputs or None)


def _grouped(tensors: Mapping[str, Array]) -> Sample:
    """A failure's artefacts have their tensors in groups."""
    inputs, expected = (
        {name.removeprefix(group): x for name, x in tensors.items() if name.startswith(group)}
        for group in ("input/", "expected/")
    )
    return Sample(inputs, expected) if expected else Sample(tensors)


def drawn_inputs(model: onnx.ModelProto, extents: Mapping[str, int], seed: int) -> dict[str, Array]:
    """`extents` are those of dynamic axes, by their labels or as NAME:AXIS."""
    values = [value for value in model.graph.input if value.name in fed_inputs(model)]
    shapes: dict[str, list[int | str]] = {}
    for value in values:
        if (shape := declared_shape(value)) is None:
            raise UsageError(f"the model gives no shape for {value.name}: give --inputs")
        shapes[value.name] = [f"{value.name}:{i}" if x == "" else x for i, x in enumerate(shape)]
    sizes = {
        label: USUAL_EXTENTS[axis > 0]
        for shape in shapes.values()
        for axis, label in enumerate(shape)
        if isinstance(label, str)
    }
    for label in extents:
        require_known("dynamic axis", label, sizes)
    sizes, rng, inputs = sizes | dict(extents), np.random.default_rng(seed), {}
    for value in values:
        whole = [sizes[x] if isinstance(x, str) else x for x in shapes[value.name]]
        TENSOR_ELEMENTS.enforce(int(np.prod(whole, dtype=object)), value.name)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        inputs[value.name] = _drawn(
            value.name, np.zeros(whole, dtype), _rows(model, value.name), rng
        )
    return inputs


def _drawn(name: str, zeros: Array, rows: int, rng: np.random.Generator) -> Array:
    if "mask" in name.lower() and not is_float(zeros):
        return np.ones_like(zeros)
    if is_float(zeros):
        return np.asarray(rng.standard_normal(zeros.shape)).astype(zeros.dtype)
    limit = {"bool": 2, "uint8": 256}.get(zeros.dtype.name, rows)
    return np.asarray(rng.integers(limit, size=zeros.shape)).astype(zeros.dtype)


def _rows(model: onnx.ModelProto, name: str) -> int:
    """Of the smallest table that these integers index, or else 2."""
    tables = {x.name: x.dims[0] for x in model.graph.initializer if x.dims}
    names, rows = {name}, []
    for node in model.graph.node:
        if node.op_type in ("Reshape", "Cast", "Flatten", "Unsqueeze") and node.input[0] in names:
            names.update(node.output)
        if node.op_type == "Gather" and node.input[0] in tables and node.input[1] in names:
            rows.append(tables[node.input[0]])
    return min(rows, default=2)
