"""ONNX Runtime on a GPU's execution provider, and never on the CPU's in its place."""

import functools
from collections.abc import Mapping
from typing import Any

from opconform._backends.onnx.adapter import OnnxAdapter, Session
from opconform._process import query_gpus
from opconform._spec import NotRun

from .sessions import KEPT_SESSIONS, find_cuda_libraries, quiet_options, run

FALLBACK_REFUSED = "fallback to CPU EP has been explicitly disabled"


class ProviderAdapter(OnnxAdapter):
    """Runs ONNX models whose nodes all lie on one execution provider."""

    requires = ("onnxruntime", "onnx")

    def __init__(self, provider: str, options: Mapping[str, str]) -> None:
        self._provider = provider, tuple(options.items())

    def unavailable(self, call: Any) -> str | None:
        import onnxruntime

        if (name := self._provider[0]) not in onnxruntime.get_available_providers():
            return f"this onnxruntime has no {name}: install onnxruntime-gpu in its place"
        return None if query_gpus("name") else "there is no GPU"

    def load(self, model: bytes) -> Session | NotRun:
        return _open(model, *self._provider)


@functools.lru_cache(KEPT_SESSIONS)
def _open(model: bytes, provider: str, settings: tuple[tuple[str, str], ...]) -> Session | NotRun:
    import onnxruntime

    find_cuda_libraries()
    options = quiet_options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    open_session = functools.partial(
        onnxruntime.InferenceSession, providers=[(provider, dict(settings))], enable_fallback=False
    )
    try:
        session = open_session(model, options)
    except Exception as error:
        if FALLBACK_REFUSED not in str(error):
            raise
        # A provider that fails to load leaves all nodes on the CPU too, but is broken.
        _require_provider(open_session(model, quiet_options()), provider)
        return NotRun("unsupported", "it would run some nodes on the CPU")
    _require_provider(session, provider)
    return functools.partial(run, session)


def _require_provider(session: Any, provider: str) -> None:
    if provider not in session.get_providers():
        raise RuntimeError(f"the {provider} did not load")
