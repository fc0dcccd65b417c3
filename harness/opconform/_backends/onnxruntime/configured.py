"""ONNX Runtime with a user's own providers and session options."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opconform._backends.onnx.adapter import Session

from .adapter import OnnxRuntimeAdapter, libraries_for
from .sessions import MAY_OPTIMISE, find_cuda_libraries, quiet_options, run, with_external_data

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class ConfiguredAdapter(OnnxRuntimeAdapter):
    """Runs ONNX Runtime with the user's providers and session options.

    `providers` and `options` are as InferenceSession takes them. It keeps `base`'s libraries.
    """

    def __init__(
        self,
        base: OnnxRuntimeAdapter,
        providers: Sequence[Any] | None,
        options: Any,
        tf32: bool = False,
    ) -> None:
        super().__init__(base.libraries, own_nodes=base._own_nodes)
        self._providers, self._options = [_with_tf32(x, tf32) for x in providers or [CPU]], options
        self._names = [x if isinstance(x, str) else x[0] for x in self._providers]
        self.is_on_cpu = self._names == [CPU]
        self._registered: set[Path] = set()

    def unavailable(self, call: Any) -> str | None:
        import onnxruntime

        missing = [x for x in self._names if x not in onnxruntime.get_available_providers()]
        return f"this onnxruntime has no {missing[0]}" if missing else super().unavailable(call)

    @functools.cached_property
    def _session_options(self) -> Any:
        return with_external_data(self._options) if self._options else quiet_options()

    def load(self, model: bytes) -> Session:
        import onnxruntime

        if not self.is_on_cpu:
            find_cuda_libraries()
        options = self._session_options
        for path in set(libraries_for(self, model)) - self._registered:
            options.register_custom_ops_library(str(path))
            self._registered.add(path)
        level = options.graph_optimization_level
        if not MAY_OPTIMISE.get():
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(
                model, options, providers=self._providers, enable_fallback=False
            )
        finally:
            options.graph_optimization_level = level
        if missing := [name for name in self._names if name not in session.get_providers()]:
            raise RuntimeError(f"the {missing[0]} did not load")
        return functools.partial(run, session)


def _with_tf32(provider: Any, is_declared: bool) -> Any:
    """The CUDA provider has it on by default. The user's own setting stands."""
    name, options = (provider, {}) if isinstance(provider, str) else provider
    return (name, {"use_tf32": str(int(is_declared)), **options}) if name == CUDA else provider
