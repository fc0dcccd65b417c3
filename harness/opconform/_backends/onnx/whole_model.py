"""Running a whole ONNX model through the adapter of any runtime that reads ONNX."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opconform._backends.native import native_libraries
from opconform._spec import DTYPES, Adapter, Array, Backend, Case, NotRun, Operator, Runner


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
    ) -> None:
        self._adapter: Any = backend.adapter
        self._folder = weights_folder
        self._own_nodes = "native" in backend.dialects
        self._model, self._example, self.requires = model, example, backend.adapter.requires

    @functools.cached_property
    def _session(self) -> Any:
        return load(self._adapter, self._model, self._example, self._folder)

    def unavailable(self, call: None) -> str | None:
        libraries: Sequence[Any] = native_libraries(self._model) if self._own_nodes else []
        return next(filter(None, map(self._adapter.unavailable, libraries or [None])), None)

    def prepare(self, call: None, op: Operator, case: Case) -> Runner | NotRun:
        if isinstance(self._session, NotRun):
            return self._session
        return lambda case: [np.array(x, order="C") for x in self._session(case.inputs)]
