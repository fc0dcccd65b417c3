"""Running a whole ONNX model through the adapter of any runtime that reads ONNX."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from opconform._backends.native import native_libraries
from opconform._spec import DTYPES, Adapter, Array, Backend, Case, NotRun, Operator, Runner

from .values import as_tensors, from_tensors


def load(adapter: Any, model: bytes, example: Mapping[str, Array], folder: Path | None) -> Any:
    """Given bytes, runtimes look for external data in the current folder."""
    with contextlib.chdir(folder) if folder else contextlib.nullcontext():
        return adapter.load_for(model, example)


class WholeModel(Adapter):
    """An adapter for one model. In each worker, one session runs every set of inputs."""

    dtypes = DTYPES

    def __init__(
        self,
        backend: Backend,
        model: bytes,
        example: Mapping[str, Array],
        weights_folder: Path | None,
        inputs: Sequence[ValueInfoProto],
    ) -> None:
        self._inputs = [x.SerializeToString() for x in inputs]
        self._adapter: Any = backend.adapter
        self._folder = weights_folder
        self._own_nodes = "native" in backend.dialects
        self._model, self._example, self.requires = model, example, backend.adapter.requires

    @functools.cached_property
    def _session(self) -> Any:
        return load(self._adapter, self._model, self._values(self._example), self._folder)

    def unavailable(self, call: None) -> str | None:
        libraries: Sequence[Any] = native_libraries(self._model) if self._own_nodes else []
        return next(filter(None, map(self._adapter.unavailable, libraries or [None])), None)

    def prepare(self, call: None, op: Operator, case: Case) -> Runner | NotRun:
        if isinstance(self._session, NotRun):
            return self._session
        return self._run

    def _run(self, case: Case) -> list[Array]:
        outputs = {str(i): x for i, x in enumerate(self._session(self._values(case.inputs)))}
        return [np.array(x, order="C") for x in as_tensors(outputs).values()]

    def _values(self, tensors: Mapping[str, Array]) -> dict[str, Any]:
        return from_tensors(tensors, map(ValueInfoProto.FromString, self._inputs))
