"""ONNX test folders, the layout that ONNX's own test runners read."""

from typing import Any

import onnx
from onnx import numpy_helper

from opconform._spec import Case, Invalid, Results, cast
from opconform._verdict import Judge, expected_results

from .graph import build_model, feeds_of


def onnx_folder(call: object, judge: Judge, case: Case, static: bool) -> dict[str, bytes]:
    """One data set for each call that the case makes on its session, in order."""
    model = build_model(call, op := judge.op, case, static)
    files: dict[str, bytes] = {}
    steps = [
        step
        for step in (*case.history, case)
        if step.attrs == case.attrs and (step is case or not static)
    ]
    for number, step in enumerate(steps):
        unrounded = [] if Invalid.of(step) else judge.apply(expected_results, step)
        expected = list(map(cast, unrounded, op.result_dtypes(step).values()))
        inputs = dict(zip((spec.name for spec in model.graph.input), feeds_of(step).values()))
        outputs = dict(zip((spec.name for spec in model.graph.output), expected))
        files |= data_set_files(number, inputs, outputs)
    # onnx.checker wants the rank of each output.
    for spec, array in zip(model.graph.output, expected):
        code = spec.type.tensor_type.elem_type
        spec.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * array.ndim))
    return {"model.onnx": model.SerializeToString(), **files}


def data_set_files(number: int, inputs: Results, outputs: Results) -> dict[str, bytes]:
    return {
        f"test_data_set_{number}/{kind}_{position}.pb": _serialised(name, array)
        for kind, arrays in (("input", inputs), ("output", outputs))
        for position, (name, array) in enumerate(arrays.items())
    }


def _serialised(name: str, value: Any) -> bytes:
    if isinstance(value, list):
        sequence = numpy_helper.from_list(value, name, onnx.SequenceProto.TENSOR)
        return bytes(sequence.SerializeToString())
    return bytes(numpy_helper.from_array(value, name).SerializeToString())
