"""Reading check_model's arguments."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform._backends.onnx import OnnxAdapter, TakesLibraries
from opconform._backends.onnx.interface import DynamicAxes, fed_inputs, input_problem, numbered_axes
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.onnxruntime.configured import ConfiguredAdapter
from opconform._run.registry import load_registry
from opconform._spec import Array, Backend, as_list
from opconform._spec.dtypes import ONNX_DTYPES
from opconform._spec.errors import UsageError, describe_error, require_known
from opconform._spec.limits import FILE_BYTES, TENSOR_ELEMENTS

from .weights import forget_folder, load_external_data, size_of


def read_model(model: Any, weights: bool = True) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto | bytes | str | os.PathLike):
        raise UsageError(f"the model must be a module, a function or an ONNX model, not {model!r}")
    try:
        if isinstance(model, bytes):
            model = forget_folder(onnx.load_from_string(model))
        elif not isinstance(model, onnx.ModelProto):
            model = _from_file(Path(model), weights)
    except (OSError, DecodeError, ValueError, onnx.checker.ValidationError) as error:
        cause = error if isinstance(error, UsageError) else describe_error(error)
        raise UsageError(f"cannot read the ONNX model: {cause}") from error
    if not model.graph.output:
        raise UsageError("cannot read the ONNX model: it has no graph with outputs")
    _require_small(model)
    return model


def _from_file(path: Path, weights: bool) -> onnx.ModelProto:
    FILE_BYTES.enforce(path.stat().st_size, "the file")
    model = forget_folder(onnx.load(path, format="protobuf", load_external_data=False))
    _require_small(model)
    if weights:
        load_external_data(model, path)
    return model


def _require_small(model: onnx.ModelProto) -> None:
    for tensor in model.graph.initializer:
        TENSOR_ELEMENTS.enforce(math.prod(tensor.dims), f"the weight {tensor.name}")
    size = sum(size_of(x) for x in model.graph.initializer if x.data_location != x.EXTERNAL)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise UsageError(
            f"its weights take {size / 2**30:.1f} GiB: give the path of a file with external data"
        )


def read_feeds(inputs: Any, names: Any, model: onnx.ModelProto | None) -> dict[str, Array]:
    """By name, in the model's order."""
    if names is None and (model or isinstance(inputs, Mapping)):
        names = fed_inputs(model) if model else list(inputs)
    count = len(fed_inputs(model) if model else listed(inputs))
    feeds = read_tensors("inputs", inputs, read_names("input", names, count))
    if model and (problem := input_problem(model, feeds)):
        raise UsageError(problem)
    return feeds


def read_backends(
    backends: Sequence[str | Backend] | str | Backend,
    libraries: Sequence[Any],
    providers: Any,
    options: Any,
    arithmetic: str,
) -> list[Backend]:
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
    if libraries and not any(isinstance(x.adapter, TakesLibraries) for x in found):
        raise UsageError("libraries need the backend onnxruntime or tensorrt")
    found = [
        replace(x, adapter=x.adapter.with_libraries(libraries))
        if libraries and isinstance(x.adapter, TakesLibraries)
        else x
        for x in found
    ]
    if providers is None and options is None:
        return found
    adapters = {b.name: b.adapter for b in found if type(b.adapter) is OnnxRuntimeAdapter}
    if not adapters:
        raise UsageError("providers and session_options need the backend onnxruntime")
    return [
        replace(
            b,
            adapter=ConfiguredAdapter(
                adapters[b.name], as_list(providers), options, arithmetic == "tf32"
            ),
        )
        if b.name in adapters
        else b
        for b in found
    ]


def listed(values: Any) -> list[Any]:
    """A lone tensor or name is a list of one."""
    return list(values.values()) if isinstance(values, Mapping) else as_list(values)


def _leaves(values: Any) -> list[Any]:
    if not isinstance(values, Mapping | list | tuple):
        return as_list(values)
    return [leaf for item in listed(values) for leaf in _leaves(item)]


def read_names(kind: str, given: Any, count: int) -> list[str]:
    if given is None:
        return [kind] if count == 1 else [f"{kind}_{i}" for i in range(count)]
    names = listed(given)
    if not len(names) == len(set(names)) == count:
        raise UsageError(f"{kind}_names must be {count} distinct names, not {names}")
    return names


def read_tensors(what: str, given: Any, names: Sequence[str]) -> dict[str, Array]:
    if what == "expected" and not (isinstance(given, Mapping) and len(given) == len(names)):
        given = _leaves(given)  # Nested, as a model may return them.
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


def why_not_judged(model: onnx.ModelProto) -> str | None:
    fed = fed_inputs(model)
    for value in (*(x for x in model.graph.input if x.name in fed), *model.graph.output):
        kind = value.type.WhichOneof("value") or "tensor_type"
        if kind != "tensor_type":
            return f"{value.name} is a {kind.removesuffix('_type')}, and only tensors are judged"
        if code := value.type.tensor_type.elem_type:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            if dtype.kind not in "biuf" and code not in ONNX_DTYPES:
                name = onnx.TensorProto.DataType.Name(code).lower()
                return f"{value.name} holds {name} values, which are not judged"
    return None
