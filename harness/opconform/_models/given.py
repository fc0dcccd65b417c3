"""Reading the inputs and outputs that are given to check_model, in any of their forms."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from opconform._backends.onnx.interface import fed_inputs, fed_values, input_problem
from opconform._backends.onnx.values import as_tensors, from_tensors, is_sequence, tensor_type
from opconform._spec import Array, UsageError, as_list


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
        try:
            words = [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(value)]
        except UnicodeDecodeError as error:
            raise UsageError(f"{what} holds bytes that are not UTF-8") from error
        return np.array(words, object).reshape(value.shape)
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
