"""opconform.check_model: the verdict on a whole model, in the runtimes that read ONNX."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opconform._backends.native import native_libraries
from opconform._backends.onnx.interface import (
    Interface,
    checker_problem,
    fed_values,
    interface_problem,
)
from opconform._backends.onnx.values import as_tensors
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.torch.forking import safest_start
from opconform._models import arguments
from opconform._models.check import ModelCheck
from opconform._models.drawn import Drawer, Drawn, flags_of
from opconform._models.evidence import Evidence
from opconform._models.given import (
    as_declared,
    listed,
    read_feeds,
    read_names,
    read_values,
    sequences_of,
)
from opconform._models.run import ModelRun
from opconform._models.samples import Samples, as_case
from opconform._models.source import CannotJudge, Source, graph_source, torch_source, what_happened
from opconform._models.weights import OnnxFile
from opconform._process import Raised, Start, WorkerCrash, keep_cuda_unstarted
from opconform._run.failures import describe_failure, save_files
from opconform._run.settings import SURROUNDINGS, Surroundings
from opconform._spec import Answer, Backend
from opconform._spec.arithmetic import ARITHMETICS
from opconform._spec.errors import UsageError, require_known
from opconform._spec.results import Result, Results, Verdict

from .report import Report

EXPORTERS = ("dynamo", "legacy")
Axes = Mapping[int, str] | Sequence[int] | None


def check_model(
    model: Any,
    inputs: Any,
    *,
    expected: Any = None,
    reference: Any = None,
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
    providers: Sequence[Any] | None = None,
    session_options: Any = None,
    export_options: Mapping[str, Any] | None = None,
    in_process: bool = False,
    libraries: Sequence[str | os.PathLike[str]] = (),
) -> Report:
    """Exports a module or a function, or takes an ONNX model, and checks it on each backend.

    The outputs must match `expected` or those of `reference`; with neither, eager PyTorch's or
    those of the ONNX graph itself. A failure names the first wrong node. See docs/models.md.
    """
    require_known("exporter", exporter, EXPORTERS)
    require_known("arithmetic", arithmetic, ARITHMETICS)
    if atol is not None and not atol >= 0:
        raise UsageError(f"atol must not be negative, and is {atol}")
    if expected is not None and reference is not None:
        raise UsageError("give `expected` or `reference`, and not both")
    chosen = arguments.read_backends(
        backends, listed(libraries), providers, session_options, arithmetic
    )
    file = None if callable(model) else arguments.read_model(model)
    given, weights_folder = file or (None, None)
    name = given.graph.name if given else getattr(model, "__name__", type(model).__name__)
    name = Path(model).name if isinstance(model, str | os.PathLike) else name
    surroundings = SURROUNDINGS.get() or Surroundings()

    def reported(results: list[Result], notes: Sequence[str] = (), ran: bool = True) -> Report:
        surroundings.reports.append(Report(results, notes, [x.name for x in chosen if ran]))
        return surroundings.reports[-1]

    def unsupported(reason: str) -> Report:
        results = (Result(name, x.name, "float32", "export") for x in chosen)
        return reported([x.add(Answer.LEFT_OUT, reason, cases=0) for x in results])

    if given and (reason := arguments.why_not_judged(given)):
        return unsupported(reason)
    drawer = Drawer(given, inputs) if given and isinstance(inputs, Drawn) else None
    feeds: Results = drawer.first if drawer else read_feeds(inputs, input_names, given)
    fed, outputs = (fed_values(given), list(given.graph.output)) if given else ([], [])
    others = [read_values("other_inputs", x, list(feeds), fed) for x in other_inputs]
    if callable(reference) and as_tensors(feeds).keys() != feeds.keys():
        raise UsageError(
            "a model that takes strings or sequences needs an ONNX reference, or `expected`"
        )

    keep_cuda_unstarted()
    start = Start.IN_PROCESS if in_process else safest_start(gradients=False)
    with contextlib.ExitStack() as stack:

        def source_of(code: Any, label: str) -> Source:
            if callable(code):
                source = torch_source(code, inputs, list(feeds), label, start, arithmetic)
            else:
                read = code if isinstance(code, OnnxFile) else arguments.read_model(code)
                paths = _libraries(read.model, chosen)
                source = graph_source(read, feeds, paths, label, start.on_the_cpu)
            stack.callback(source.remote.close)
            return source

        tested = source_of(file or model, "the model")
        source = tested if reference is None else source_of(reference, "the reference")
        names = _output_names(output_names, expected, tested, feeds)
        sequences = sequences_of(given)
        samples, notes = Samples(lambda x: source.named_outputs(x, names, sequences)), []
        try:
            if drawer:
                samples.gaps += drawer.draw(samples.add_if_taken)
                notes += [f"drawn inputs: {_shapes(x)}" for x, _ in samples.pairs]
            if not samples.pairs:
                is_given = expected is not None
                wanted = (
                    read_values("expected", expected, names, outputs)
                    if is_given
                    else samples.outputs_of(feeds)
                )
                samples.pairs.append((feeds, wanted))
            feeds, wanted = samples.pairs[0]
            if not given and (shared := sorted(feeds.keys() & wanted.keys())):
                raise UsageError(f"{shared} cannot name both an input and an output")
            axes = arguments.read_dynamic_axes(dynamic_axes or {}, {**feeds, **wanted})
            samples.add_others(
                others, axes, may_flip=bool(given) and expected is None and not drawer
            )
        except CannotJudge as error:
            return unsupported(str(error))
        interface = Interface(list(feeds), names, axes, opset, keep_initializers_as_inputs)
        try:
            request = list(feeds.values()), interface, exporter, constant_folding, export_options
            exported = given or onnx.load_from_string(tested.remote.export(*request))
            problem = (not given and checker_problem(exported)) or interface_problem(
                exported, interface
            )
        except (WorkerCrash, Raised) as error:
            exported, problem = onnx.ModelProto(), f"the export {what_happened(error)}"
        has_other = expected is not None or reference is not None
        cases = [
            as_case(name, number, x, as_declared(y, exported) if has_other else y, atol)
            for number, (x, y) in enumerate(samples.pairs)
        ]
        trial = ModelCheck(
            exported,
            weights_folder,
            cases,
            Path(folder) if folder else None,
            surroundings.failure_folder,
        )
        if problem:
            result = Result(name, "onnx" if given else exporter, cases[0].dtype, trial.check.name)
            saved = trial.repro(cases[0])
            results = [
                result.fail(describe_failure(trial.check, cases[0], Verdict(problem), saved))
            ]
        else:
            own = tested if given else source_of(exported, "the exported model")
            with_steps = source if source is not own and expected is None else None
            evidence = Evidence(
                exported, own.remote, with_steps, has_other or not given, not given, arithmetic
            )
            results = list(map(ModelRun(trial, evidence, start, expected is None).result, chosen))
            for result in (result for result in results if result.cases):
                result.coverage.gaps |= dict.fromkeys(samples.gaps)
            if source.output_names and expected is None:
                whose = "its own graph" if source is own else "the reference's graph"
                notes.append(f"it was held against {whose}, evaluated node by node in float64")
    report = reported(results, notes, ran=not problem)
    for files in [trial.artefacts()] * bool(folder) + [x.files for x in report.failures]:
        save_files(files, trial.folder or surroundings.failure_folder)
    return report


def _output_names(given: Any, expected: Any, tested: Source, feeds: Results) -> list[str]:
    """The keys of `expected` name the outputs, in the model's order if they are its own."""
    if tested.output_names:
        names = tested.output_names
        return read_names("output", names if given is None else given, len(names))
    count = len(tested.outputs(feeds))
    if given is None and isinstance(expected, Mapping):
        keys = tested.keys(feeds)
        given = keys if set(keys) == set(expected) else list(expected)
    return read_names("output", given, count)


def _shapes(inputs: Results) -> str:
    flags = flags_of(inputs)
    return ", ".join(
        f"{name} {x.item() if name in flags else list(np.shape(x))}" for name, x in inputs.items()
    )


def _libraries(model: onnx.ModelProto, backends: Sequence[Backend]) -> list[Path]:
    """Those that the chosen backends have for ONNX Runtime, and those of our own nodes."""
    adapters = [b.adapter for b in backends if isinstance(b.adapter, OnnxRuntimeAdapter)]
    paths = [path for adapter in adapters for path in adapter.libraries]
    nodes = b" ".join(x.SerializeToString() for x in (*model.graph.node, *model.functions))
    paths += [library.file() for library in native_libraries(nodes)]
    return list(dict.fromkeys(paths))
