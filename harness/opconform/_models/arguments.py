"""Reading check_model's model, backends and axes."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform._backends.onnx import OnnxAdapter, TakesLibraries
from opconform._backends.onnx.interface import DynamicAxes, fed_values, numbered_axes
from opconform._backends.onnx.values import item_type
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.onnxruntime.configured import ConfiguredAdapter
from opconform._run.registry import load_registry
from opconform._spec import Array, Backend, as_list
from opconform._spec.dtypes import ONNX_DTYPES
from opconform._spec.errors import UsageError, describe_error, require_known
from opconform._spec.limits import FILE_BYTES, TENSOR_ELEMENTS

from .given import listed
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
        inner = item_type(value)
        if (kind := inner.WhichOneof("value") or "tensor_type") != "tensor_type":
            return f"{value.name} holds {kind.removesuffix('_type')}s, which are not judged"
        if code := inner.tensor_type.elem_type:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            if dtype.kind not in "biufO" and code not in ONNX_DTYPES:
                name = onnx.TensorProto.DataType.Name(code).lower()
                return f"{value.name} holds {name} values, which are not judged"
    return None
