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
from opconform._backends.onnx.interface import (
    DynamicAxes,
    fed_inputs,
    fed_values,
    input_problem,
    numbered_axes,
)
from opconform._backends.onnx.values import (
    as_tensors,
    from_tensors,
    is_sequence,
    strings,
    tensor_type,
)
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.onnxruntime.configured import ConfiguredAdapter
from opconform._run.registry import load_registry
from opconform._spec import Array, Backend, as_list
from opconform._spec.dtypes import ONNX_DTYPES
from opconform._spec.errors import UsageError, describe_error, require_known
from opconform._spec.limits import FILE_BYTES, TENSOR_ELEMENTS

from .weights import OnnxFile, load_external_data, size_of


def read_model(model: Any, weights: bool = True) -> OnnxFile:
    if not isinstance(model, onnx.ModelProto | bytes | str | os.PathLike):
        raise UsageError(f"the model must be a module, a function or an ONNX model, not {model!r}")
    try:
        if isinstance(model, str | os.PathLike):
            found = _from_file(Path(model), weights)
        else:
            found = OnnxFile(onnx.load_from_string(model) if isinstance(model, bytes) else model)
    except (OSError, DecodeError, ValueError, onnx.checker.ValidationError) as error:
        cause = error if isinstance(error, UsageError) else describe_error(error)
        raise UsageError(f"cannot read the ONNX model: {cause}") from error
    if not found.model.graph.output:
        raise UsageError("cannot read the ONNX model: it has no graph with outputs")
    _require_small(found.model)
    return found


def _from_file(path: Path, weights: bool) -> OnnxFile:
    FILE_BYTES.enforce(path.stat().st_size, "the file")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    _require_small(model)
    return OnnxFile(model, load_external_data(model, path) if weights else None)


def _require_small(model: onnx.ModelProto) -> None:
    for tensor in model.graph.initializer:
        TENSOR_ELEMENTS.enforce(math.prod(tensor.dims), f"the weight {tensor.name}")
    size = sum(size_of(x) for x in model.graph.initializer if x.data_location != x.EXTERNAL)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise UsageError(
            f"its weights take {size / 2**30:.1f} GiB: give the path of a file with external data"
        )


def read_feeds(inputs: Any, names: Any, model: onnx.ModelProto | None) -> dict[str, Any]:
    """By name, in the model's order."""
    if names is None and (model or isinstance(inputs, Mapping)):
        names = fed_inputs(model) if model else list(inputs)
    values = fed_values(model) if model else []
    names = read_names("input", names, len(values if model else listed(inputs)))
    feeds = read_values("inputs", inputs, names, values)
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


def sequences_of(model: onnx.ModelProto | None) -> list[str]:
    """Its outputs that are."""
    return [x.name for x in model.graph.output if is_sequence(x)] if model else []


def grouped(tensors: list[Any], names: Sequence[str], sequences: Sequence[str]) -> list[Any]:
    """If one of the names is a sequence's, that takes the tensors which the others leave."""
    if len(sequences) != 1 or len(tensors) < len(names) - 1 or not {*sequences} <= {*names}:
        return tensors
    start = names.index(sequences[0])
    end = start + len(tensors) - len(names) + 1
    return [*tensors[:start], tensors[start:end], *tensors[end:]]


def read_values(
    what: str, given: Any, names: Sequence[str], declared: Sequence[onnx.ValueInfoProto] = ()
) -> dict[str, Any]:
    """A sequence is a list, or has a key for each tensor, as in a file: x[0], x[1] and so on."""
    sequences = [x.name for x in declared if is_sequence(x)]
    if isinstance(given, Mapping) and given.keys() != set(names):
        values = from_tensors(given, declared)
        given = values if values and len(as_tensors(values)) == len(given) else given
    is_by_name = isinstance(given, Mapping) and len(given) == len(names)
    is_nested = (
        sequences
        and len(listed(given)) == len(names)
        and all(
            isinstance(x, list | tuple) == (name in sequences)
            for name, x in zip(names, listed(given))
        )
    )
    if (what == "expected" or sequences) and not (is_by_name or is_nested):
        given = grouped(_leaves(given), names, sequences)  # Nested, as a model may return them.
    if isinstance(given, Mapping) and given.keys() == set(names):
        given = [given[name] for name in names]
    elif isinstance(given, Mapping) or len(listed(given)) != len(names):
        raise UsageError(f"{what} must have one tensor for each of {list(names)}")
    return {
        name: [_array(f"{name} in {what}", item) for item in listed(x)]
        if name in sequences
        else _array(f"{name} in {what}", x)
        for name, x in zip(names, listed(given))
    }


def _array(what: str, value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "OUS":
            return np.array(value, order="C")
        if not all(isinstance(x, str | bytes) for x in np.ravel(value)):
            raise UsageError(f"{what} must hold numbers or strings")
        return strings(*as_tensors({what: value}).values())
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        from opconform._spec.torch_arrays import to_numpy

        return np.array(to_numpy(value), order="C")
    raise UsageError(f"{what} must be a tensor or a numpy array, not {type(value).__name__}")


def as_declared(expected: Mapping[str, Any], model: onnx.ModelProto) -> dict[str, Any]:
    """Outputs that were worked out in a wider type are rounded to the model's."""

    def rounded(x: Any, dtype: np.dtype[Any]) -> Any:
        if isinstance(x, list):
            return [rounded(item, dtype) for item in x]
        return (
            x.astype(dtype) if dtype.kind != "O" and np.can_cast(x.dtype, dtype, "same_kind") else x
        )

    codes = {value.name: tensor_type(value).elem_type for value in model.graph.output}
    return {
        name: rounded(x, onnx.helper.tensor_dtype_to_np_dtype(codes[name]))
        if codes.get(name)
        else x
        for name, x in expected.items()
    }


def read_dynamic_axes(given: Any, tensors: Mapping[str, Array]) -> DynamicAxes:
    """A list has an entry for each input, and may go on with the outputs."""
    if not isinstance(given, Mapping):
        if len(entries := listed(given)) > len(tensors):
            raise UsageError(f"dynamic_axes has more entries than {list(tensors)}")
        given = dict(zip(tensors, entries))
    found = {}
    for name, axes in given.items():
        require_known("tensor in dynamic_axes", name, tensors)
        if isinstance(tensors[name], list):
            raise UsageError(f"{name} is a sequence: give `other_inputs`, and no dynamic_axes")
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
    for value in (*fed_values(model), *model.graph.output):
        inner = value.type.sequence_type.elem_type if is_sequence(value) else value.type
        if (kind := inner.WhichOneof("value") or "tensor_type") != "tensor_type":
            return f"{value.name} holds {kind.removesuffix('_type')}s, which are not judged"
        if code := inner.tensor_type.elem_type:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            if dtype.kind not in "biufO" and code not in ONNX_DTYPES:
                name = onnx.TensorProto.DataType.Name(code).lower()
                return f"{value.name} holds {name} values, which are not judged"
    return None
