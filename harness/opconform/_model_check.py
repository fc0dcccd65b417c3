"""opconform.check_model: the verdict on a whole model, in the runtimes that read ONNX."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from ._adapters.onnxruntime import OnnxRuntimeAdapter
from ._arithmetic import NAMES, precision
from ._backend import Backend
from ._case import Case
from ._check import Report
from ._dtypes import Array, dtype_name, is_float, unit_roundoff
from ._errors import UsageError, require_known
from ._failures import save_files
from ._model import arguments
from ._model.bound import ModelOracle, Tensors
from ._model.interface import Interface, fed_inputs, interface_problem
from ._model.trial import CHECK, PATIENCE, Example, LoadedModel, Trial, Workers, what_happened
from ._results import Result
from ._rounding import Move
from ._template import Died
from ._verdict import Verdict, within_atol
from ._worker import InProcess, Raised, Worker

EXPORTERS = ("dynamo", "legacy")
Axes = Mapping[int, str] | Sequence[int] | None


def check_model(
    model: Any,
    inputs: Any,
    *,
    expected: Any = None,
    backends: Sequence[str | Backend] = ("onnxruntime",),
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Axes] | Sequence[Axes] | None = None,
    other_inputs: Sequence[Any] = (),
    exporter: str = "dynamo",
    opset: int | None = None,
    constant_folding: bool = True,
    keep_initializers_as_inputs: bool | None = None,
    arithmetic: str = "16bit_intermediates",
    atol: float | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Report:
    """Exports a module or a function, or takes an ONNX model, and checks it on each backend.

    The outputs must match `expected`, or else eager PyTorch. docs/export.md explains the arguments.
    """
    require_known("exporter", exporter, EXPORTERS)
    require_known("arithmetic", arithmetic, NAMES)
    if atol is not None and not atol >= 0:
        raise UsageError(f"atol must not be negative, and is {atol}")
    chosen = arguments.read_backends(backends)
    given = None if callable(model) else arguments.read_model(model)
    if given and (expected is None or other_inputs):
        raise UsageError("an ONNX model needs `expected` outputs, and so takes no `other_inputs`")
    if input_names is None and (given or isinstance(inputs, Mapping)):
        input_names = fed_inputs(given) if given else list(inputs)
    if output_names is None and (given or isinstance(expected, Mapping)):
        output_names = [value.name for value in given.graph.output] if given else list(expected)
    count = len(fed_inputs(given) if given else arguments.listed(inputs))
    input_names = arguments.read_names("input", input_names, count)
    feeds = arguments.read_tensors("inputs", inputs, input_names)

    forks = not ("torch" in sys.modules and sys.modules["torch"].cuda.is_initialized())
    notes = [] if forks else ["the model ran in this process, unprotected: CUDA was in use here"]
    with Workers(Worker if forks else InProcess) as workers:
        if given:
            served = LoadedModel(_onnxruntime(chosen), given.SerializeToString(), feeds)
            source = _Source(given.graph.name, workers.serving(served), False, arithmetic, atol)
            count = len(given.graph.output)
        else:
            source = _torch_source(model, inputs, workers, arithmetic, atol)
            count = len(source.outputs(feeds))
        output_names = arguments.read_names("output", output_names, count)
        if expected is None:
            wanted = dict(zip(output_names, source.outputs(feeds)))
        else:
            wanted = arguments.read_tensors("expected", expected, output_names)
        if not given and (shared := sorted(feeds.keys() & wanted.keys())):
            raise UsageError(f"{shared} cannot name both an input and an output")
        axes = arguments.read_dynamic_axes(dynamic_axes or {}, feeds | wanted)
        interface = Interface(input_names, output_names, axes, opset, keep_initializers_as_inputs)
        others = [arguments.read_tensors("other_inputs", x, input_names) for x in other_inputs]
        if not (given or others) and axes.keys() & feeds.keys():
            others = [arguments.doubled(feeds, axes)]
            if source.rerun(others[0], output_names, None) is None:
                others = []
                notes.append("the dynamic axes were not run at another size: give `other_inputs`")

        try:
            request = list(feeds.values()), interface, exporter, constant_folding
            exported = given or source.export(*request)
            problem = interface_problem(exported, interface)
        except (Died, Raised) as error:
            exported, problem = onnx.ModelProto(), f"the export {what_happened(error)}"
        if expected is not None:
            wanted = arguments.as_declared(wanted, exported)
        examples = [source.example("example", feeds, wanted)] + [
            source.example(f"other_{i}", x, dict(zip(output_names, source.outputs(x))))
            for i, x in enumerate(others)
        ]
        trial = Trial(examples, Path(folder) if folder else None, exported.SerializeToString())
        if problem:
            case = examples[0].case
            result = Result(case.op, "onnx" if given else exporter, case.dtype, CHECK)
            results = [trial.failed(result, case, Verdict(problem))]
        else:
            results = [trial.result(backend, workers) for backend in chosen]
    if trial.folder:
        save_files(trial.files(), trial.folder)
    return Report(results, notes)


@dataclass(frozen=True)
class _Source:
    """What says how the model responds to its inputs: eager PyTorch, or else ONNX Runtime."""

    name: str
    worker: Worker
    is_eager: bool
    arithmetic: str
    atol: float | None

    def outputs(self, inputs: Tensors) -> list[Array]:
        try:
            return self.worker.call("run", list(inputs.values()), patience=PATIENCE)
        except (Died, Raised) as error:
            raise UsageError(f"in eager PyTorch, the model {what_happened(error)}") from error

    def rerun(self, inputs: Tensors, names: Sequence[str], move: Move | None) -> Tensors | None:
        try:
            outputs = self.worker.call("run", list(inputs.values()), move, patience=PATIENCE)
        except (Died, Raised):
            return None
        return dict(zip(names, outputs))

    def export(self, *request: Any) -> onnx.ModelProto:
        return onnx.load_from_string(self.worker.call("export", *request, patience=PATIENCE))

    def example(self, name: str, inputs: Tensors, expected: Tensors) -> Example:
        floats = [dtype_name(x) for x in (*inputs.values(), *expected.values()) if is_float(x)]
        dtype = max(floats, key=unit_roundoff, default="float32")
        case = Case(self.name, dtype, inputs, {}, name)
        if self.atol is not None:
            return Example(
                case, expected, functools.partial(within_atol, stored=expected, atol=self.atol)
            )
        rerun = functools.partial(self.rerun, inputs, list(expected))
        oracle = ModelOracle(
            case, expected, rerun, self.is_eager, precision(self.arithmetic, dtype)
        )
        return Example(case, expected, oracle.judge)


def _torch_source(
    model: Any, inputs: Any, workers: Workers, arithmetic: str, atol: float | None
) -> _Source:
    from ._torch import exporters  # noqa: F401  Imported here, each later call inherits it.
    from ._torch.model import TorchModel

    worker = workers.serving(TorchModel(model, arguments.listed(inputs)))
    name = getattr(model, "__name__", type(model).__name__)
    return _Source(name, worker, True, arithmetic, atol)


def _onnxruntime(backends: Sequence[Backend]) -> OnnxRuntimeAdapter:
    """With the libraries that the chosen backends have for it."""
    adapters = [b.adapter for b in backends if isinstance(b.adapter, OnnxRuntimeAdapter)]
    return OnnxRuntimeAdapter([path for a in adapters for path in a.libraries], own_nodes=True)
