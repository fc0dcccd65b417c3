"""Running a function of torch tensors on a case by way of its ONNX export."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from opconform._backends.native import NativeLibrary
from opconform._backends.onnx.interface import (
    Interface,
    checker_problem,
    fed_inputs,
    interface_problem,
    numbered_axes,
    shape_problem,
)
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._spec import Case, Export, NotRun, Operator, Runner
from opconform._spec.errors import Violation, past_refusing
from opconform._spec.torch_arrays import to_torch

from .eager import Function, collect_outputs
from .exportable import Exportable
from .exporters import export
from .library import native_function
from .symbolics import register_node


def prepare(call: Any, op: Operator, case: Case, request: Export) -> Runner | NotRun:
    """Exports with this case as the example."""
    libraries, table = (call.libraries, call.table) if isinstance(call, Exportable) else ((), None)
    if table is not None and request.exporter != "dynamo":
        return NotRun("unsupported", "only the dynamo exporter takes a custom_translation_table")
    options = {} if table is None else {"custom_translation_table": dict(table)}
    if isinstance(call, NativeLibrary):
        register_node(op, call)
        runtime = OnnxRuntimeAdapter([*libraries, call.file()])
        call = native_function(op, call)
    else:
        runtime = OnnxRuntimeAdapter(libraries, own_nodes=True)
    module = _Kernel(call, op, case, request.initializers).eval()
    inputs = [to_torch(case.inputs[name].copy()) for name in module.input_names]
    with torch.no_grad():
        examples = module.outputs(*(x.clone() for x in inputs))
    # An output that is updated in place cannot keep its input's name.
    outputs = [name + "_updated" * (name in case.inputs) for name in examples]
    # The legacy exporter must be told of dynamic outputs. Any extent may follow the data.
    axes = {name: range(x.ndim) for name, x in zip(outputs, examples.values())}
    wanted = Interface(
        module.input_names,
        outputs,
        {n: numbered_axes(n, a) for n, a in {**axes, **request.dynamic_axes}.items()},
        request.opset,
        request.keep_initializers_as_inputs,
    )
    with past_refusing():
        model = export(module, inputs, wanted, request.exporter, request.constant_folding, options)
    # The legacy exporter drops an input that it finds unused. The values show if it was not.
    wanted = replace(wanted, input_names=[n for n in wanted.input_names if n in fed_inputs(model)])
    if problem := checker_problem(model) or interface_problem(model, wanted):
        raise Violation(problem)
    if (fault := request.runtime_fault) and not any(n.domain for n in model.graph.node):
        return NotRun("unsupported", f"ONNX Runtime's own node is wrong here: {fault}")
    with past_refusing():
        session = runtime.load(model.SerializeToString())

    def run(case: Case) -> Sequence[Any]:
        with torch.no_grad():  # The kernel may refuse other shapes, but its model has no checks.
            module.outputs(*(to_torch(case.inputs[name].copy()) for name in module.input_names))
        with past_refusing():
            results = session({name: case.inputs[name] for name in wanted.input_names})
        if problem := shape_problem(model, results):
            raise Violation(problem)
        return list(map(dict(zip(examples, results)).get, op.output_dtypes(case)))

    return run


class _Kernel(torch.nn.Module):
    """Some of the case's inputs are its parameters, and the others its arguments."""

    def __init__(
        self, function: Function, op: Operator, case: Case, weights: Sequence[str]
    ) -> None:
        super().__init__()
        self.input_names = [name for name in case.inputs if name not in weights]
        self._function, self._op, self._case = function, op, case
        for name in weights:
            weight = torch.nn.Parameter(to_torch(case.inputs[name].copy()), requires_grad=False)
            self.register_parameter(f"stored_{name}", weight)

    def forward(self, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs(*arguments).values())

    def outputs(self, *arguments: torch.Tensor) -> dict[str, torch.Tensor]:
        op, case, given = self._op, self._case, dict(zip(self.input_names, arguments))
        inputs = {n: given[n] if n in given else getattr(self, f"stored_{n}") for n in case.inputs}
        for name in inputs.keys() & op.output_dtypes(case):
            inputs[name] = inputs[name].clone()
        returned = self._function(*op.arguments(inputs), **case.attrs)
        outputs = zip(op.outputs, collect_outputs(op, returned, inputs))
        return {spec.name: output for spec, output in outputs if output is not None}
