"""opconform.check_model: the verdict on a whole model, in the runtimes that read ONNX."""

import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import onnx

from opconform._backends.onnx.interface import Interface, fed_inputs, interface_problem
from opconform._backends.onnx.whole_model import WholeModel
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._process import (
    Died,
    Raised,
    SpawnedWorker,
    Worker,
    cuda_is_started,
    keep_cuda_unstarted,
)
from opconform._run.checks.model import PATIENCE, ModelCheck
from opconform._run.failures import describe_failure, save_files
from opconform._run.session import Session
from opconform._run.settings import FAILURE_FOLDER, Settings
from opconform._spec import Arithmetic, Backend, Case, Implementation, Model, Registry, Stored
from opconform._spec.arithmetic import ARITHMETICS
from opconform._spec.dtypes import Array, dtype_name, is_float, unit_roundoff
from opconform._spec.errors import UsageError, require_known
from opconform._spec.results import Result, Results, Verdict
from opconform._verdict import Move

from . import model_arguments as arguments
from .report import Report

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
    require_known("arithmetic", arithmetic, ARITHMETICS)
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

    keep_cuda_unstarted()
    notes: list[str] = []
    worker_type = SpawnedWorker if cuda_is_started() else Worker
    if given:
        name, served = given.graph.name, _in_onnxruntime(given, feeds, chosen)
    else:
        name, served = getattr(model, "__name__", type(model).__name__), _in_torch(model, inputs)
    with closing(worker_type(lambda method, *rest: getattr(served, method)(*rest))) as source:
        count = len(given.graph.output if given else _outputs(source, feeds))
        names = arguments.read_names("output", output_names, count)
        if expected is None:
            wanted = dict(zip(names, _outputs(source, feeds)))
        else:
            wanted = arguments.read_tensors("expected", expected, names)
        if not given and (shared := sorted(feeds.keys() & wanted.keys())):
            raise UsageError(f"{shared} cannot name both an input and an output")
        axes = arguments.read_dynamic_axes(dynamic_axes or {}, feeds | wanted)
        interface = Interface(input_names, names, axes, opset, keep_initializers_as_inputs)
        others = [arguments.read_tensors("other_inputs", x, input_names) for x in other_inputs]
        if not (given or others) and axes.keys() & feeds.keys():
            others = [arguments.doubled(feeds, axes)]
            if _rerun(source, names, others[0]) is None:
                others = []
                notes.append("the dynamic axes were not run at another size: give `other_inputs`")

        try:
            request = "export", list(feeds.values()), interface, exporter, constant_folding
            exported = given or onnx.load_from_string(source.call(*request, patience=PATIENCE))
            problem = interface_problem(exported, interface)
        except (Died, Raised) as error:
            exported, problem = onnx.ModelProto(), f"the export {_what_happened(error)}"
        if expected is not None:
            wanted = arguments.as_declared(wanted, exported)
        cases = [_case(name, "example", feeds, wanted, atol)] + [
            _case(name, f"other_{i}", x, dict(zip(names, _outputs(source, x))), atol)
            for i, x in enumerate(others)
        ]
        trial = ModelCheck(exported, cases, Path(folder) if folder else None)
        rerun = functools.cache(lambda case, move: _rerun(source, names, case.inputs, move))
        op = Model(name, inputs=(), reference=rerun, generator=dict, shows_jumps=not given)
        if problem:
            result = Result(name, "onnx" if given else exporter, cases[0].dtype, trial.check.name)
            saved = trial.repro(cases[0])
            results = [
                result.fail(describe_failure(trial.check, cases[0], Verdict(problem), saved))
            ]
        else:
            results = [_result(op, trial, backend, arithmetic, worker_type) for backend in chosen]
    report = Report(results, [*notes, *filter(None, [source.warning])])
    for files in [trial.artefacts()] if folder else [failure.files for failure in report.failures]:
        save_files(files, trial.folder or FAILURE_FOLDER)
    return report


def _result(
    op: Model, trial: ModelCheck, backend: Backend, arithmetic: str, worker_type: type[Worker]
) -> Result:
    first = trial.cases[0]
    adapter = WholeModel(backend, trial.model.SerializeToString(), first.inputs)
    registry = Registry().add(
        op,
        backend := Backend(backend.name, adapter, ["model"]),
        Implementation("model", op.name, None),
        Arithmetic("model", op.name, arithmetic),
    )
    with Session(registry, Settings(), worker_type) as session:
        return session.result(op, backend, first.dtype, trial.check, trial.cases)


def _case(model: str, name: str, inputs: Results, expected: Results, atol: float | None) -> Case:
    """Its dtype is the coarsest among its inputs and outputs."""
    floats = [dtype_name(x) for x in (*inputs.values(), *expected.values()) if is_float(x)]
    dtype = max(floats, key=unit_roundoff, default="float32")
    return Case(model, dtype, inputs, {}, name, stored=Stored(expected, "check_model", atol))


def _in_torch(model: Any, inputs: Any) -> Any:
    from opconform._backends.torch import exporters  # noqa: F401  So that each worker inherits it.
    from opconform._backends.torch.model import TorchModel

    return TorchModel(model, arguments.listed(inputs))


def _in_onnxruntime(model: onnx.ModelProto, example: Results, backends: Sequence[Backend]) -> Any:
    """With the libraries that the chosen backends have for it."""
    adapters = [b.adapter for b in backends if isinstance(b.adapter, OnnxRuntimeAdapter)]
    adapter = OnnxRuntimeAdapter([path for a in adapters for path in a.libraries], own_nodes=True)
    return WholeModel(Backend("source", adapter, []), model.SerializeToString(), example)


def _outputs(source: Worker, inputs: Results) -> list[Array]:
    try:
        return source.call("run", list(inputs.values()), patience=PATIENCE)
    except (Died, Raised) as error:
        raise UsageError(f"in eager PyTorch, the model {_what_happened(error)}") from error


def _rerun(
    source: Worker, names: Sequence[str], inputs: Results, move: Move | None = None
) -> Results | None:
    try:
        return dict(zip(names, source.call("run", list(inputs.values()), move, patience=PATIENCE)))
    except (Died, Raised):
        return None


def _what_happened(error: Died | Raised) -> str:
    return f"raised {error}" if isinstance(error, Raised) else str(error)
