"""Reading JSON vectors: inputs with the results that some other implementation gave."""

import difflib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opconform._spec import Case, Operator, Stored, UsageError, as_list, require_known
from opconform._spec.dtypes import DTYPES, FLOAT8, FLOATS, Array, cast, dtype_name

from .case_file import in_output_order, require_consistent, require_small
from .disk import read_bytes

KEYS = ("op", "inputs", "outputs", "attrs", "grad_outputs", "grads", "atol", "name", "source")
# Python writes these bare. Strict JSON has no such numbers, so other writers quote them.
NOT_FINITE = ("Infinity", "-Infinity", "NaN")


def holds_vectors(path: Path) -> bool:
    """False for JSON of another kind, such as a report. A spoilt file may have held some."""
    try:
        content = json.loads(read_bytes(path))
    except (ValueError, RecursionError):
        return True
    return any(isinstance(x, dict) and {"op", "inputs"} & x.keys() for x in as_list(content))


def read_vectors(
    path: Path, find_operator: Callable[[str], Operator]
) -> list[tuple[Case, list[str]]]:
    """Each case, with notes on what its vector holds in vain."""
    with _within(str(path)):
        try:
            vectors = json.loads(read_bytes(path), object_pairs_hook=_without_repeats)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UsageError(f"truncated or malformed JSON ({error})") from error
        if isinstance(vectors, dict) and "op" in vectors:
            vectors = [vectors]
        if not isinstance(vectors, list) or not vectors:
            raise UsageError("it must hold a list of one or more vectors")
        return [
            (_vector(vector, number, find_operator), list(_unused(vector)))
            for number, vector in enumerate(vectors, 1)
        ]


def _unused(vector: Mapping[str, Any]) -> Iterator[str]:
    missing = [key for key in KEYS if key not in vector]
    for key in (key for key in vector if key not in KEYS):
        for meant in difflib.get_close_matches(key.lower(), missing, n=1):
            yield f"the key {key!r} is ignored: did you mean {meant}?"
    if vector.get("grad_outputs") and not vector.get("grads"):
        yield "no gradient was compared, since it has grad_outputs but no grads"


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) != value:
            raise UsageError(f"the key {key!r} stands twice in one object, with different values")
    return members


def _member(owner: Mapping[str, Any], key: str, kind: Any, what: str, default: Any = ...) -> Any:
    value = owner.get(key)
    if value is None and default is not ...:
        return default
    if not isinstance(value, kind):
        raise UsageError(f"{key} is missing" if value is None else f"{key} must be {what}")
    return value


def _vector(vector: Any, number: int, find_operator: Callable[[str], Operator]) -> Case:
    if not isinstance(vector, dict):
        raise UsageError(f"vector {number} is not an object")
    name = str(vector.get("name") or f"vector_{number}")
    with _within(f"vector {number} ({name})"):
        op = find_operator(_member(vector, "op", str, "an operator's name"))
        inputs = op.order_inputs(_tensors(vector, "inputs"))
        outputs = _tensors(vector, "outputs")
        cotangents, grads = _tensors(vector, "grad_outputs", {}), _tensors(vector, "grads", {})
        for output in cotangents:
            require_known("key of grad_outputs", output, [spec.name for spec in op.outputs])
        if grads and not cotangents:
            raise UsageError("it has grads but no grad_outputs")
        atol = _member(vector, "atol", int | float, "a number", None)
        if atol is not None and not 0 <= atol < math.inf:
            raise UsageError(f"atol must be finite and not negative, not {atol}")
        results = outputs | {f"grad_{name}": tensor for name, tensor in grads.items()}
        first = _first_cotangent(op, cotangents, outputs) if grads else None
        cotangents.pop(op.outputs[0].name, None)
        case = Case(
            op.name,
            _dtype_under_test(op, inputs, outputs),
            inputs,
            op.complete_attrs(_member(vector, "attrs", dict, "an object", {})),
            name=name,
            cotangent=first,
            later_cotangents=in_output_order(op, cotangents) if grads else {},
            stored=Stored(results, str(vector.get("source") or "not stated"), atol),
        )
        require_consistent(op, case)
        return case


def _first_cotangent(
    op: Operator, cotangents: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Array:
    name = op.outputs[0].name
    if name not in cotangents and name not in outputs:
        raise UsageError(f"it needs {name} in outputs or in grad_outputs")
    return cotangents[name] if name in cotangents else np.zeros_like(outputs[name])


def _dtype_under_test(
    op: Operator, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> str:
    free = [tensor for name, tensor in inputs.items() if op.input(name).dtype is None]
    free += [outputs[out.name] for out in op.outputs if out.dtype is None and out.name in outputs]
    return dtype_name(free[0]) if free else op.dtypes[0]


def _tensors(vector: Mapping[str, Any], key: str, default: Any = ...) -> dict[str, Array]:
    tensors = {}
    for name, tensor in _member(vector, key, dict, "an object of tensors by name", default).items():
        if tensor is not None:
            with _within(f"{key}.{name}"):
                tensors[name] = _tensor(tensor)
    return tensors


def _tensor(tensor: Any) -> Array:
    if not isinstance(tensor, dict):
        raise UsageError("a tensor must be an object with dtype, shape and data")
    dtype = _member(tensor, "dtype", str, "a name")
    require_known("dtype", dtype, DTYPES)
    shape = _member(tensor, "shape", list, "a list")
    if not all(_is_whole(extent) and extent >= 0 for extent in shape):
        raise UsageError(f"shape must hold whole numbers from 0 up, not {shape}")
    shape = [int(extent) for extent in shape]
    require_small(shape, "the tensor")
    try:
        data = np.array(
            _member(tensor, "data", list | int | float | str, "a list of numbers"), object
        )
        # Nested lists that disagree with the shape may be transposed, so they are not reshaped.
        if data.size != math.prod(shape) or (
            data.ndim > 1 and data.size and [*data.shape] != shape
        ):
            raise UsageError(f"data has shape {list(data.shape)}, which does not fit shape {shape}")
        return _numbers(list(data.flat), dtype).reshape(shape)
    except (OverflowError, RuntimeError) as error:
        raise UsageError(f"data does not fit {dtype} ({error})") from error


def _numbers(values: list[Any], dtype: str) -> Array:
    for value in values:
        if not _fits(value, dtype):
            raise UsageError(f"data holds {value!r}, which is no {dtype}")
    if dtype not in FLOATS + FLOAT8:
        return np.array([int(value) for value in values], dtype)
    wide = np.array(list(map(float, values)))
    rounded = cast(wide, dtype)
    lost = (np.isfinite(wide) & ~np.isfinite(rounded)) | (np.isinf(wide) & np.isnan(rounded))
    if lost.any():
        raise UsageError(f"data holds {wide[lost][0]}, which is too large for {dtype}")
    return rounded


def _fits(value: Any, dtype: str) -> bool:
    if dtype in FLOATS + FLOAT8:
        return type(value) in (int, float) or value in NOT_FINITE
    return value in (0, 1) if dtype == "bool" else _is_whole(value)


def _is_whole(value: Any) -> bool:
    """Past 2^53 a number written with a point or an exponent has lost digits."""
    return type(value) is int or (
        type(value) is float and value.is_integer() and abs(value) <= 2**53
    )
