"""Reading check_model's arguments."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform._backends.onnx import OnnxAdapter
from opconform._backends.onnx.interface import DynamicAxes, numbered_axes
from opconform._run.registry import load_registry
from opconform._spec import Array, Backend, as_list, cast, dtype_name, is_float, widen
from opconform._spec.errors import UsageError, describe_error, require_known

COPY_SCALE = 0.875  # So that a repeated element does not tie with its original.


def read_model(model: Any) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    if not isinstance(model, bytes | str | os.PathLike):
        raise UsageError(f"the model must be a module, a function or an ONNX model, not {model!r}")
    try:
        return onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise UsageError(f"cannot read the ONNX model: {describe_error(error)}") from error


def read_backends(backends: Sequence[str | Backend] | str | Backend) -> list[Backend]:
    known = load_registry().backends
    names = [name for name, backend in known.items() if isinstance(backend.adapter, OnnxAdapter)]
    found = []
    for backend in [backends] if isinstance(backends, str | Backend) else backends:
        if not isinstance(backend, Backend):
            require_known("backend that reads ONNX", backend, names)
            backend = known[backend]
        if not isinstance(backend.adapter, OnnxAdapter):
            raise UsageError(f"the adapter of {backend.name} is not an OnnxAdapter")
        found.append(backend)
    return found


def listed(values: Any) -> list[Any]:
    """A lone tensor or name is a list of one."""
    return list(values.values()) if isinstance(values, Mapping) else as_list(values)


def read_names(kind: str, given: Any, count: int) -> list[str]:
    if given is None:
        return [kind] if count == 1 else [f"{kind}_{i}" for i in range(count)]
    names = listed(given)
    if not len(names) == len(set(names)) == count:
        raise UsageError(f"{kind}_names must be {count} distinct names, not {names}")
    return names


def read_tensors(what: str, given: Any, names: Sequence[str]) -> dict[str, Array]:
    if isinstance(given, Mapping) and given.keys() == set(names):
        given = [given[name] for name in names]
    elif isinstance(given, Mapping) or len(listed(given)) != len(names):
        raise UsageError(f"{what} must have one tensor for each of {list(names)}")
    return {name: _array(f"{name} in {what}", x) for name, x in zip(names, listed(given))}


def _array(what: str, value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, order="C")
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        from opconform._spec.torch_arrays import to_numpy

        return np.array(to_numpy(value), order="C")
    raise UsageError(f"{what} must be a tensor or a numpy array, not {type(value).__name__}")


def as_declared(expected: Mapping[str, Array], model: onnx.ModelProto) -> dict[str, Array]:
    """Outputs that were worked out in a wider type are rounded to the model's."""
    rounded = dict(expected)
    for value in model.graph.output:
        if (code := value.type.tensor_type.elem_type) and value.name in rounded:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            if np.can_cast(rounded[value.name].dtype, dtype, "same_kind"):
                rounded[value.name] = rounded[value.name].astype(dtype)
    return rounded


def read_dynamic_axes(given: Any, tensors: Mapping[str, Array]) -> DynamicAxes:
    """A list has an entry for each input, and may go on with the outputs."""
    if not isinstance(given, Mapping):
        if len(entries := listed(given)) > len(tensors):
            raise UsageError(f"dynamic_axes has more entries than {list(tensors)}")
        given = dict(zip(tensors, entries))
    found = {}
    for name, axes in given.items():
        require_known("tensor in dynamic_axes", name, tensors)
        rank = tensors[name].ndim
        if not isinstance(axes, Mapping | list | tuple | None) or not all(
            isinstance(axis, int) and -rank <= axis < rank for axis in axes or ()
        ):
            raise UsageError(
                f"dynamic_axes of {name} must be a list or a dict of its {rank} axes, not {axes!r}"
            )
        if isinstance(axes, Mapping):
            found[name] = {axis % rank: str(label) for axis, label in axes.items()}
        elif axes:
            found[name] = numbered_axes(name, [axis % rank for axis in axes])
    return found


def doubled(inputs: Mapping[str, Array], dynamic_axes: DynamicAxes) -> dict[str, Array]:
    """Twice as long on each dynamic axis, which keeps equal extents equal and even ones even."""
    grown = dict(inputs)
    for name in inputs:
        for axis in dynamic_axes.get(name, ()):
            copy = grown[name]
            if is_float(copy):
                wide = widen(copy)
                with np.errstate(invalid="ignore"):
                    copy = cast(np.where(wide % 1 == 0, wide, wide * COPY_SCALE), dtype_name(copy))
            grown[name] = np.concatenate([grown[name], copy], axis)
    return grown
