"""Trying one ONNX model on backends, and keeping its artefacts."""

import functools
import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy

from .._backend import Backend, NotRun
from .._case import Case
from .._dtypes import Array
from .._failures import save_files
from .._functions import native_libraries
from .._results import Failure, Result
from .._rounding import Move, reference_run
from .._settings import FAILURE_FOLDER
from .._template import Died
from .._verdict import Verdict
from .._worker import Raised, Worker
from .bound import Tensors, moved
from .interface import shape_problem

CHECK = "export"
PATIENCE = 15  # A whole model gets this many times the time limit of an operator's case.
MODEL_FILE = "model.onnx"


class Workers(ExitStack):
    def __init__(self, worker_type: type[Worker]) -> None:
        super().__init__()
        self._worker_type = worker_type

    def serving(self, served: object) -> Worker:
        """A worker whose calls are a method's name and its arguments."""
        worker = self._worker_type(lambda name, *rest: operator.methodcaller(name, *rest)(served))
        return self.enter_context(closing(worker))


class LoadedModel:
    """Lives in a worker, where one session runs every set of inputs."""

    def __init__(self, adapter: Any, model: bytes, example: Tensors) -> None:
        self._adapter, self._model, self._example = adapter, model, example

    @functools.cached_property
    def _session(self) -> Any:
        return self._adapter.load_for(self._model, self._example)

    def unavailable(self, own_nodes: bool) -> str | None:
        libraries: Sequence[Any] = native_libraries(self._model) if own_nodes else []
        return next(filter(None, map(self._adapter.unavailable, libraries or [None])), None)

    def run(self, inputs: Sequence[Array], move: Move | None = None) -> list[Array] | NotRun:
        if isinstance(self._session, NotRun):
            return self._session
        with reference_run("float64", move):
            feeds = dict(zip(self._example, map(moved, inputs)))
        return [np.array(output, order="C") for output in self._session(feeds)]


@dataclass(frozen=True)
class Example:
    case: Case
    expected: Tensors
    judge: Callable[[Tensors], Verdict]


@dataclass
class Trial:
    examples: Sequence[Example]
    folder: Path | None
    model: bytes = b""
    _got: dict[tuple[str, str], Tensors] = field(default_factory=dict)  # By case and backend.

    def result(self, backend: Backend, workers: Workers) -> Result:
        first = self.examples[0].case
        result = Result(first.op, backend.name, first.dtype, CHECK)
        worker = workers.serving(LoadedModel(backend.adapter, self.model, first.inputs))
        if reason := _why_unavailable(backend, worker, result.versions):
            return result.add("unavailable", reason, cases=0)
        for example in self.examples:
            outcome = self._attempt(example, backend.name, worker)
            if isinstance(outcome, NotRun):
                return result.add(outcome.status, outcome.reason)
            if outcome.problem:
                return self.failed(result, example.case, outcome)
            result.add("passed" if outcome.telling else "inconclusive")
            result.worst_share = max(result.worst_share, outcome.worst_share)
            result.elements += outcome.elements
            result.undecided += outcome.undecided
        return result

    def failed(self, result: Result, case: Case, verdict: Verdict) -> Result:
        files = self.files()
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
        folder = self.folder or FAILURE_FOLDER / f"model-{digest}"
        if self.folder is None:
            save_files({f"{folder.name}/{n}": data for n, data in files.items()}, FAILURE_FOLDER)
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in case.inputs.items())
        message = f"{verdict.problem}\ncase {case.name}: {shapes}\nartefacts: {folder.absolute()}"
        path = folder.absolute() / f"{case.name}.safetensors"
        result.failure = Failure(CHECK, case, message, path, False, verdict, files)
        return result.add("failed", message)

    def files(self) -> dict[str, bytes]:
        files = {MODEL_FILE: self.model} if self.model else {}
        for example in self.examples:
            name = example.case.name
            groups: dict[str, Mapping[str, Array]] = {
                "input": example.case.inputs,
                "expected": example.expected,
                **{backend: got for (case, backend), got in self._got.items() if case == name},
            }
            tensors = {f"{group}/{n}": x for group, xs in groups.items() for n, x in xs.items()}
            files[f"{name}.safetensors"] = safetensors.numpy.save(tensors)
        return files

    def _attempt(self, example: Example, backend: str, worker: Worker) -> Verdict | NotRun:
        try:
            outputs = worker.call("run", list(example.case.inputs.values()), patience=PATIENCE)
        except (Died, Raised) as error:
            return Verdict(what_happened(error))
        if isinstance(outputs, NotRun):
            return outputs
        if len(outputs) != len(example.expected):
            return Verdict(f"gave {len(outputs)} outputs, expected {', '.join(example.expected)}")
        got = self._got[example.case.name, backend] = dict(zip(example.expected, outputs))
        with np.errstate(all="ignore"):
            verdict = example.judge(got)
        return verdict & Verdict(shape_problem(onnx.load_from_string(self.model), outputs))


def what_happened(error: Died | Raised) -> str:
    return f"raised {error}" if isinstance(error, Raised) else str(error)


def _why_unavailable(backend: Backend, worker: Worker, versions: dict[str, str]) -> str | None:
    for module in backend.adapter.requires:
        problem, versions[module] = worker.load(module)
        if problem:
            return problem
    try:
        return worker.call("unavailable", "native" in backend.dialects, patience=PATIENCE)
    except (Died, Raised) as error:
        return f"looking for the runtime failed: {error}"
