"""Running a whole ONNX model through the adapter of any runtime that reads ONNX."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform._backends.native import native_libraries
from opconform._spec import DTYPES, Adapter, Array, Backend, Case, NotRun, Operator, Runner


class WholeModel(Adapter):
    """An adapter for one model. In each worker, one session runs every set of inputs."""

    dtypes = DTYPES

    def __init__(self, backend: Backend, model: bytes, example: Mapping[str, Array]) -> None:
        self._adapter: Any = backend.adapter
        self._own_nodes = "native" in backend.dialects
        self._model, self._example, self.requires = model, example, backend.adapter.requires

    @functools.cached_property
    def _session(self) -> Any:
        return self._adapter.load_for(self._model, self._example)

    def unavailable(self, call: None) -> str | None:
        libraries: Sequence[Any] = native_libraries(self._model) if self._own_nodes else []
        return next(filter(None, map(self._adapter.unavailable, libraries or [None])), None)

    def prepare(self, call: None, op: Operator, case: Case) -> Runner | NotRun:
        if isinstance(self._session, NotRun):
            return self._session
        return lambda case: [np.array(x, order="C") for x in self._session(case.inputs)]
