"""A model's strings and sequences as plain tensors, which are all that a case holds.

The sequence y is the tensors y[0], y[1] and so on. Strings are their bytes along a further axis.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from opconform._spec import Array

TEXT = " (UTF-8)"  # Ends the name of a tensor that holds strings.


def is_sequence(value: ValueInfoProto) -> bool:
    return value.type.HasField("sequence_type")


def item_type(value: ValueInfoProto) -> TypeProto:
    """Its own, or that of the items in a sequence."""
    return value.type.sequence_type.elem_type if is_sequence(value) else value.type


def tensor_type(value: ValueInfoProto) -> TypeProto.Tensor:
    return item_type(value).tensor_type


def described(name: str, value: Any, has_shape: bool) -> ValueInfoProto:
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, code, None)
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape if has_shape else None)


def as_tensors(values: Mapping[str, Any]) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for name, x in values.items():
        if isinstance(x, list):
            items = {f"{name}[{i}]": item for i, item in enumerate(x)}
            tensors |= as_tensors(items or {f"{name}[]": np.zeros(0, bool)})
        elif (x := np.asarray(x)).dtype.kind in "OUS":
            words = np.array([y.encode() if isinstance(y, str) else y for y in x.flat], "S")
            tensors[name + TEXT] = words.view(np.uint8).reshape(*x.shape, words.itemsize)
        else:
            tensors[name] = x
    return tensors


def from_tensors(tensors: Mapping[str, Array], values: Iterable[ValueInfoProto]) -> dict[str, Any]:
    """Those of these values that the tensors hold."""

    def one(name: str) -> Array | None:
        return strings(tensors[name + TEXT]) if name + TEXT in tensors else tensors.get(name)

    found: dict[str, Any] = {}
    for value in values:
        items = (one(f"{value.name}[{i}]") for i in itertools.count())
        listed = list(itertools.takewhile(lambda x: x is not None, items)) * is_sequence(value)
        if listed or (is_sequence(value) and f"{value.name}[]" in tensors):
            found[value.name] = listed
        elif (tensor := one(value.name)) is not None:
            found[value.name] = tensor
    return found


def strings(tensor: Array) -> Array:
    words = np.ascontiguousarray(tensor).view(f"S{tensor.shape[-1]}")[..., 0]
    return np.asarray(np.char.decode(words, "utf-8", "replace")).astype(object)


def string_problem(got: Mapping[str, Array], expected: Mapping[str, Array]) -> str | None:
    """The first string that differs, in words."""
    for name in (name for name in expected if name.endswith(TEXT) and name in got):
        if got[name].dtype != np.uint8 or got[name].shape[:-1] != expected[name].shape[:-1]:
            shapes = (list(x[name].shape[:-1]) for x in (got, expected))
            return "{} has shape {}, expected {}".format(name.removesuffix(TEXT), *shapes)
        ours, theirs = strings(got[name]), strings(expected[name])
        for at in map(tuple, np.argwhere(ours != theirs)[:1].tolist()):
            return f"{name.removesuffix(TEXT)}{list(at)}: got {ours[at]!r}, expected {theirs[at]!r}"
    return None
