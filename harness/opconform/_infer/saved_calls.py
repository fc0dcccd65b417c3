"""Example calls as case files. `options["call"]` says how the tensors make up the arguments."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from opconform._files import SUFFIX, encode, read_header, read_tensors, write_atomically
from opconform._files.case_file import require_small
from opconform._spec import DTYPES, Array, Case, UsageError, describe_error
from opconform._spec.torch_arrays import to_numpy, to_torch, torch_dtype_name


def save_calls(calls: Sequence[Any], folder: Path) -> None:
    """A file is named by its contents, so none is overwritten."""
    files = []
    for call in calls:
        tensors: dict[int, tuple[str, Array]] = {}
        options = {"call": _described(call, tensors)}
        files.append(
            encode(Case("call", "float32", dict(tensors.values()), {}, options=options), "values")
        )
    for number, contents in enumerate(files):
        name = f"call-{number:04}-{hashlib.sha256(contents).hexdigest()[:8]}{SUFFIX}"
        write_atomically(folder / name, contents)


def load_calls(folder: str | os.PathLike[str]) -> list[tuple[Any, ...]]:
    """Reads the calls that `capture` has saved, as `examples`. Their tensors are on the CPU."""
    given, calls = Path(folder), []
    for path in sorted(given.glob(f"*{SUFFIX}")) if given.is_dir() else [given]:
        try:
            tensors = read_tensors(path)
            calls.append(_rebuilt(read_header(path)["options"]["call"], tensors, {}))
        except Exception as error:
            cause = error if isinstance(error, UsageError) else describe_error(error)
            raise UsageError(f"{path}: it holds no saved call ({cause})") from error
    if not calls:
        raise UsageError(f"{given}: this folder has no {SUFFIX} file")
    return calls


def _described(value: Any, tensors: dict[int, tuple[str, Array]]) -> Any:
    if torch.is_tensor(value) and torch_dtype_name(value.dtype) in DTYPES:
        name, _ = tensors.setdefault(id(value), (f"tensor_{len(tensors)}", to_numpy(value)))
        return {"tensor": name, "strides": value.stride(), "requires_grad": value.requires_grad}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _described(x, tensors) for key, x in value.items()}}
    if isinstance(value, tuple | list):
        return {
            "tuple" if isinstance(value, tuple) else "list": [_described(x, tensors) for x in value]
        }
    if isinstance(value, torch.dtype):
        return {"dtype": torch_dtype_name(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    raise UsageError(f"a call cannot be saved, since it holds {value!r:.100}")


def _rebuilt(value: Any, arrays: dict[str, Array], made: dict[str, torch.Tensor]) -> Any:
    match value:
        case {"tensor": name, "strides": strides, "requires_grad": requires_grad}:
            dense = to_torch(arrays[f"input/{name}"].copy())
            require_small([sum((n - 1) * step for n, step in zip(dense.shape, strides))], name)
            tensor = torch.empty_strided(dense.shape, strides, dtype=dense.dtype)
            own = tuple(slice(None if step else 1) for step in strides)
            tensor[own] = dense[own]
            return made.setdefault(name, tensor.requires_grad_(requires_grad))
        case {"dict": items}:
            return {key: _rebuilt(x, arrays, made) for key, x in items.items()}
        case {"tuple": items} | {"list": items}:
            return (tuple if "tuple" in value else list)(_rebuilt(x, arrays, made) for x in items)
        case {"dtype": name} if isinstance(getattr(torch, name), torch.dtype):
            return getattr(torch, name)
    return value
