"""One ONNX model on its backends, and the search for the node where one fails."""

import contextlib
import functools
import re
import shlex
from dataclasses import dataclass, field, replace

from opconform._backends.onnx.folder import data_set_files
from opconform._backends.onnx.whole_model import WholeModel
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.onnxruntime.configured import ConfiguredAdapter
from opconform._process import Raised, Start, WorkerCrash
from opconform._run.failures import ADVICE
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import (
    Arithmetic,
    Backend,
    Case,
    Failure,
    Implementation,
    Precision,
    Registry,
    Result,
    Results,
    UsageError,
    Verdict,
    precision,
)
from opconform._verdict import Move

from .check import ModelCheck
from .diagnosis import Diagnosis, Finding, PartRunner
from .graph import ModelGraph, name_of
from .node_text import describe_node
from .oracle import Model, ModelOracle
from .remote import Remote
from .source import Source


@dataclass
class ModelRun:
    """The check of one ONNX model on its backends.

    Gives a result for each backend.

    Attributes:
        own: The model's GraphReference.
        reference: What gave the expected outputs, if it can show its steps.
        exported_from: The torch code, if the model was not given as ONNX.
    """

    trial: ModelCheck
    own: Remote
    reference: Source | None
    exported_from: Source | None
    arithmetic: str
    start: Start
    notes: list[str] = field(default_factory=list)

    @functools.cached_property
    def _op(self) -> Model:
        return Model(
            self.trial.cases[0].op,
            inputs=(),
            reference=functools.cache(self._rerun),
            generator=dict,
            by_graph=self._judge_by_graph,
            shows_jumps=bool(self.exported_from),
        )

    @functools.cached_property
    def _graph(self) -> ModelGraph:
        return ModelGraph(self.trial.model)

    @functools.cached_property
    def _narrowing(self) -> Finding | None:
        """An export must not earn a wider bound by computing in fewer bits than its module."""
        if not self.exported_from:
            return None
        graph, inputs = self._graph, list(self.trial.cases[0].inputs.values())
        narrow = [
            (node, graph.dtypes[name])
            for node in graph.nodes
            for name in node.output
            if name in graph.data and graph.dtypes.get(name) in ("float16", "bfloat16")
        ]
        own = self.exported_from.remote.dtypes(inputs) if narrow else ()
        for node, dtype in narrow:
            if dtype not in own:
                line = f"the export computes in {dtype} and the module does not, from"
                return Finding([f"{line} {describe_node(node)}"], name_of(node))
        return None

    def _rerun(self, case: Case, move: Move | None) -> Results | None:
        """Outputs for moved inputs, which give the bound where the graph does not."""
        with contextlib.suppress(UsageError):
            if self.exported_from:
                outputs = self.exported_from.outputs(case.inputs, move)
                return dict(zip(self._graph.outputs, outputs))
        return None

    def result(self, backend: Backend) -> Result:
        op, first = self._op, self.trial.cases[0]
        adapter = WholeModel(backend, self.trial.model.SerializeToString(), first.inputs)
        registry = Registry().add(
            op,
            whole := Backend(backend.name, adapter, ["model"]),
            Implementation("model", op.name, None),
            Arithmetic("model", op.name, self.arithmetic),
        )
        with Session(registry, Settings(), self._start_for(backend), ModelOracle) as session:
            result = session.result(op, whole, first.dtype, self.trial.check, self.trial.cases)
        if (failure := result.failure) and not failure.intermittent:
            result.failure = _with_finding(failure, self._finding(failure, backend), backend.name)
            result.reasons["failed"] = [result.failure.message]
        return result

    def _start_for(self, backend: Backend) -> Start:
        """A user's session options cannot be copied, and on the CPU they need not be."""
        is_ours = type(backend.adapter) in (OnnxRuntimeAdapter, ConfiguredAdapter)
        is_on_cpu = is_ours and getattr(backend.adapter, "is_on_cpu", True)
        return self.start.on_the_cpu if is_on_cpu else self.start

    def _judge_by_graph(
        self, case: Case, got: Results, precision: Precision, most_runs: int
    ) -> Verdict | None:
        assert case.stored is not None
        if self._narrowing:
            return None
        try:
            self.own.run(list(case.inputs.values()))
            verdict: Verdict = self.own.judge(
                case.stored.results, got, (case.dtype, precision), most_runs
            )
        except (WorkerCrash, Raised) as error:
            self.notes.append(
                f"the bound is a looser one, since the graph failed to evaluate: {error}"
            )
            return None
        return verdict

    def _finding(self, failure: Failure, backend: Backend) -> Finding:
        if self._narrowing:
            return self._narrowing
        case, graph = failure.case, self._graph
        exactness = precision(self.arithmetic, case.dtype)
        diagnosis = Diagnosis(graph, self.own, case, (case.dtype, exactness))
        try:
            outputs = dict(zip(graph.outputs, self.own.run(list(case.inputs.values()))))
            verdict = ModelOracle(self._op).judge(case, outputs, exactness)
            if verdict.problem:
                blame = f"the {'export' if self.exported_from else 'graph'} is wrong"
                found = diagnosis.of_the_graph(self.reference, verdict.wrong_tensor, blame)
                return replace(found, blames_the_graph=True)
            with contextlib.closing(
                Remote(PartRunner(backend.adapter), self._start_for(backend))
            ) as runner:
                can_unoptimise = isinstance(backend.adapter, OnnxRuntimeAdapter)
                return diagnosis.of_the_runtime(runner, can_unoptimise)
        except (WorkerCrash, Raised) as error:
            return Finding([f"no node is named, since the search failed: {error}"])


def _with_finding(failure: Failure, finding: Finding, backend: str) -> Failure:
    files, lines = dict(failure.files), list(finding.lines)
    if part := finding.part:
        folder = failure.path.with_name("node-" + re.sub(r"[^\w.-]", "_", backend))
        # The files lie in the user's folder, or in one of their own inside the failure folder.
        prefix = f"{folder.parent.name}/" * ("model.onnx" not in files) + folder.name
        saved = {"model.onnx": part.model, **data_set_files(0, part.feeds, part.expected)}
        files |= {f"{prefix}/{name}": contents for name, contents in saved.items()}
        command = ["opconform", "replay", str(folder), "--backend", backend]
        lines.append(f"replay: {shlex.join(command)}")
    problem, _, rest = failure.message.partition(f"\ncase {failure.case.name}: ")
    # No arithmetic of a backend excuses a wrong graph.
    said = [x for x in problem.splitlines() if not (finding.blames_the_graph and ADVICE in x)]
    message = "\n".join([*said, *lines, f"case {failure.case.name}: {rest}"])
    return replace(
        failure, message=message, files=files, node=finding.node, node_shares=finding.shares
    )
