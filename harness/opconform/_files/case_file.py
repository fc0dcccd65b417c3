"""A case as a safetensors file: a golden case or a saved failure. docs/golden.md has the format."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from opconform._spec import Case, Operator, Stored, UsageError, describe_error, require_known
from opconform._spec.case import LATER_COTANGENT
from opconform._spec.dtypes import STORED_DTYPES, Array, dtype_name, numpy_dtype
from opconform._spec.limits import TENSOR_ELEMENTS
from opconform._spec.requests import GUARDS, LAYOUTS, Guarded

from .disk import read_bytes

FORMAT = 1
SUFFIX = ".safetensors"


def encode(case: Case, check: str = "golden") -> bytes:
    tensors: dict[str, Array] = {}
    header = {"format": FORMAT, "op": case.op, "check": check, **_encode_case(case, "", tensors)}
    # safetensors ignores strides, and would scramble a transposed array.
    dense = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(dense, {"opconform": json.dumps(header)})


def _encode_case(case: Case, prefix: str, tensors: dict[str, Array]) -> dict[str, Any]:
    tensors |= {f"{prefix}input/{name}": tensor for name, tensor in case.tensors.items()}
    header: dict[str, Any] = {"name": case.name, "dtype": case.dtype, "attrs": dict(case.attrs)}
    if case.stored:
        tensors |= {f"{prefix}result/{name}": x for name, x in case.stored.results.items()}
        header |= {"source": case.stored.source, "atol": case.stored.atol}
    history = [_encode_case(c, f"history/{i}/", tensors) for i, c in enumerate(case.history)]
    extras = {"layouts": dict(case.layouts), "options": dict(case.options), "history": history}
    return (
        header | {"exact": case.exact, "seed": case.seed} | {k: v for k, v in extras.items() if v}
    )


def read_case(path: Path, find_operator: Callable[[str], Operator]) -> tuple[Case, str]:
    """The case, and the check that it belongs to."""
    try:
        tensors, header = read_tensors(path), read_header(path)
        return _decode_case(find_operator(header["op"]), header, "", tensors), header["check"]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise UsageError(f"{path}: truncated or malformed ({describe_error(error)})") from error


def read_header(path: Path) -> Any:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    if "opconform" not in metadata:
        raise UsageError("it is a safetensors file, but not one of opconform's")
    header = json.loads(metadata["opconform"])
    if header["format"] > FORMAT:
        raise UsageError(
            f"it has format {header['format']}, newer than {FORMAT}: upgrade opconform"
        )
    return header


def read_tensors(path: Path) -> dict[str, Array]:
    """Those of any safetensors file."""
    return {name: _array(name, raw) for name, raw in safetensors.deserialize(read_bytes(path))}


def _array(name: str, raw: Mapping[str, Any]) -> Array:
    require_known("tensor type", raw["dtype"], STORED_DTYPES)
    require_small(raw["shape"], name)
    return np.frombuffer(raw["data"], numpy_dtype(STORED_DTYPES[raw["dtype"]])).reshape(
        raw["shape"]
    )


def require_small(shape: list[int], name: str) -> None:
    """An empty tensor counts too, since its other extents may size an output."""
    TENSOR_ELEMENTS.enforce(math.prod(max(n, 1) for n in shape), f"{name}, of shape {shape},")


def _decode_case(
    op: Operator, header: Mapping[str, Any], prefix: str, tensors: Mapping[str, Array]
) -> Case:
    def group(kind: str) -> dict[str, Array]:
        start = f"{prefix}{kind}/"
        return {
            name.removeprefix(start): x for name, x in tensors.items() if name.startswith(start)
        }

    inputs = group("input")
    cotangent = inputs.pop("cotangent", None)
    later = {
        name.removeprefix(LATER_COTANGENT): inputs.pop(name)
        for name in list(inputs)
        if name.startswith(LATER_COTANGENT)
    }
    stored = None
    if "source" in header:
        atol = None if header["atol"] is None else float(header["atol"])
        stored = Stored(group("result"), str(header["source"]), atol)
    case = Case(
        op.name,
        header["dtype"],
        op.order_inputs(inputs),
        op.complete_attrs(header["attrs"]),
        name=str(header["name"]),
        exact=bool(header["exact"]),
        cotangent=cotangent,
        layouts=dict(header.get("layouts", {})),
        options=dict(header.get("options", {})),
        stored=stored,
        seed=abs(int(header["seed"])),
        later_cotangents=in_output_order(op, later),
    )
    require_consistent(op, case)
    history = enumerate(header.get("history", []))
    return replace(
        case, history=tuple(_decode_case(op, h, f"history/{i}/", tensors) for i, h in history)
    )


def in_output_order(op: Operator, later_cotangents: Mapping[str, Array]) -> dict[str, Array]:
    names = [output.name for output in op.outputs[1:]]
    for name in later_cotangents:
        require_known("later output with a cotangent", name, names)
    return {name: later_cotangents[name] for name in names if name in later_cotangents}


def require_consistent(op: Operator, case: Case) -> None:
    require_known(f"dtype of {op.name}", case.dtype, op.dtypes)
    for name, tensor in case.inputs.items():
        if dtype_name(tensor) not in (allowed := op.input(name)._dtypes(case.dtype)):
            expected = " or ".join(allowed)
            raise UsageError(f"the input {name} is {dtype_name(tensor)}, but must be {expected}")
    for layout in case.layouts.values():
        require_known("layout", layout, LAYOUTS)
    if guarded := Guarded.of(case):
        require_known("guard", guarded.guard, GUARDS)
    if case.cotangent is not None and not op.has_gradient(case.dtype):
        raise UsageError(f"it has a cotangent, but {op.name} has no gradient in {case.dtype}")
    for name in case.later_cotangents:
        if name not in op.later_outputs(case.dtype, undeclared=True):
            raise UsageError(f"it has a cotangent for {name}, which has no gradient")
    if case.stored is not None:
        for name in case.stored.results:
            require_known("result", name, op.result_dtypes(case))
        if not case.stored.results.keys() & op.output_dtypes(case):
            raise UsageError("it holds no output to compare with")


def golden_folder(op: Operator) -> Path:
    if op.golden is None:
        raise UsageError(f"{op.name} has no golden folder: give its Operator golden=FOLDER")
    return Path(op.golden, op.name)


def read_golden(op: Operator) -> dict[Path, Case]:
    def only_this(name: str) -> Operator:
        require_known("operator for this folder", name, [op.name])
        return op

    paths = sorted(golden_folder(op).glob(f"*{SUFFIX}")) if op.golden else []
    cases = {path: read_case(path, only_this)[0] for path in paths}
    for path, case in cases.items():
        if case.stored is None:
            raise UsageError(f"{path}: it holds no results; add it with `opconform golden add`")
    return cases
