"""A model's inputs from files."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import safetensors
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform._backends.onnx.interface import fed_values
from opconform._backends.onnx.values import is_sequence
from opconform._files import SUFFIX, read_tensors
from opconform._files.case_file import require_small
from opconform._files.disk import read_bytes
from opconform._spec import Array, UsageError, describe_error
from opconform._spec.limits import FILE_BYTES

_BAD_FILE = (OSError, ValueError, TypeError, DecodeError, zipfile.BadZipFile, EOFError)


class Sample(NamedTuple):
    """Tensors by name, or by position. Outputs are there only if the file has them."""

    inputs: Mapping[str, Array] | Sequence[Array]
    expected: Mapping[str, Array] | Sequence[Array] | None = None


def read_samples(path: Path, model: onnx.ModelProto) -> list[Sample]:
    """From .npz, .safetensors, an ONNX test folder or one of its data sets."""
    try:
        if path.is_dir():
            folders = sorted(path.glob("test_data_set_*"), key=_number) or [path]
            return [_data_set(folder, model) for folder in folders]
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


def _value(path: Path, declared: Sequence[onnx.ValueInfoProto]) -> Any:
    """The file does not say whether it is a tensor or a sequence."""
    data, is_listed = read_bytes(path), any(map(is_sequence, declared[_number(path) :][:1]))
    tensors = (
        onnx.SequenceProto.FromString(data).tensor_values
        if is_listed
        else [onnx.load_tensor_from_string(data)]
    )
    for tensor in tensors:
        require_small(list(tensor.dims), path.name)
    arrays = list(map(onnx.numpy_helper.to_array, tensors))
    return arrays if is_listed else arrays[0]


def _number(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def _data_set(folder: Path, model: onnx.ModelProto) -> Sample:
    inputs, outputs = (
        [_value(path, declared) for path in sorted(folder.glob(f"{kind}_*.pb"), key=_number)]
        for kind, declared in (("input", fed_values(model)), ("output", model.graph.output))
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
