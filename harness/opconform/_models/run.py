"""One ONNX model on its backends, and the search for the node where one fails."""

import contextlib
import functools
import re
import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from opconform._backends.onnx.folder import data_set_files
from opconform._backends.onnx.interface import fed_values
from opconform._backends.onnx.whole_model import WholeModel
from opconform._backends.onnxruntime.adapter import OnnxRuntimeAdapter
from opconform._backends.onnxruntime.configured import ConfiguredAdapter
from opconform._process import Raised, Start, WorkerCrash
from opconform._run.failures import ADVICE
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Arithmetic, Backend, Failure, Implementation, Registry, Result

from .check import MARKER, ModelCheck
from .diagnosis import Finding, PartRunner
from .evidence import Evidence
from .oracle import Model, ModelOracle
from .remote import Remote
from .verdict import ModelVerdict
from .weights import size_of


@dataclass
class ModelRun:
    """The check of one ONNX model, which gives a result for each backend."""

    trial: ModelCheck
    evidence: Evidence
    start: Start
    may_draw: bool  # Whether the right outputs are known for other inputs too.

    def result(self, backend: Backend) -> Result:
        first, start = self.trial.cases[0], self._start_for(backend)
        model, folder = self.trial.model, self.trial.weights_folder
        adapter = WholeModel(
            backend, self.trial.serialised, first.inputs, folder, fed_values(model)
        )
        weights = sum(map(size_of, model.graph.initializer))
        with contextlib.ExitStack() as stack:

            @functools.cache
            def runner() -> Remote:
                return stack.enter_context(
                    contextlib.closing(Remote(PartRunner(backend.adapter, folder), start, weights))
                )

            is_onnx_runtime = isinstance(backend.adapter, OnnxRuntimeAdapter)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            judge = ModelVerdict(self.evidence, runner, is_onnx_runtime, scratch)
            for case in self.trial.cases if folder else ():
                judge.shown(case)  # Now, so that two sessions never hold large weights at once.
                runner().worker.replace()
            registry = Registry().add(
                op := Model(
                    first.op,
                    inputs=(),
                    reference=dict,
                    generator=dict,
                    verdict=judge,
                    _weight_bytes=weights,
                ),
                whole := Backend(backend.name, adapter, ["model"]),
                Implementation("model", op.name, None),
                Arithmetic("model", op.name, self.evidence.arithmetic),
            )
            with Session(registry, Settings(), start, ModelOracle) as session:
                result = session.result(op, whole, first.dtype, self.trial.check, self.trial.cases)
            if (failure := result.failure) and not failure.intermittent:
                try:
                    finding = judge.finding(failure.case)
                except (WorkerCrash, Raised) as error:
                    finding = Finding([f"no node is named, since the search failed: {error}"])
                result.failure = _with_finding(failure, finding, backend.name)
                result.reasons["failed"] = [result.failure.message]
        if result.cases and not result.failure:
            judge.account_for(result)
            with contextlib.suppress(WorkerCrash, Raised):  # The result says so already.
                for branch, is_flag in self.evidence.one_sided(self.trial.cases).items():
                    if is_flag and self.may_draw:
                        result.coverage.gaps[f"no inputs took {branch}: give some that do"] = None
                    else:
                        result.coverage.unjudged[branch] = "no inputs took it"
        return result

    def _start_for(self, backend: Backend) -> Start:
        """A user's session options cannot be copied, and on the CPU they need not be."""
        is_ours = type(backend.adapter) in (OnnxRuntimeAdapter, ConfiguredAdapter)
        is_on_cpu = is_ours and getattr(backend.adapter, "is_on_cpu", True)
        return self.start.on_the_cpu if is_on_cpu else self.start


def _with_finding(failure: Failure, finding: Finding, backend: str) -> Failure:
    files, lines = dict(failure.files), list(finding.lines)
    if part := finding.part:
        folder = failure.path.with_name("node-" + re.sub(r"[^\w.-]", "_", backend))
        # The files lie in the user's folder, or in one of their own inside the failure folder.
        prefix = f"{folder.parent.name}/" * (MARKER not in files) + folder.name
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
