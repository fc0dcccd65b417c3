"""The adapter of onnxruntime_cuda, with providers that the CPU build of ONNX Runtime has."""

import pytest

from opconform import Backend
from opconform._backends.onnxruntime import provider
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("AzureExecutionProvider", "unsupported", "it would run some nodes on the CPU"),
        ("AbsentExecutionProvider", "unavailable", "has no AbsentExecutionProvider"),
    ],
)
def test_the_cpu_never_stands_in_for_a_provider(name, status, words, monkeypatch):
    """Azure's provider loads anywhere, and takes no standard node."""
    monkeypatch.setattr(provider, "query_gpus", lambda field: ["a GPU"])
    registry = load_registry()
    backend = Backend("onnxruntime_cuda", provider.ProviderAdapter(name, {}), ["onnx"])
    monkeypatch.setitem(registry.backends, backend.name, backend)
    with Session(registry, Settings(count=1)) as session:
        result = session.result(registry.operator("instance_norm"), backend, "float32", "values")
    assert (result.status, result.cases) == (status, 0)
    assert words in result.message
