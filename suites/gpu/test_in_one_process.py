"""The CUDA kernels with no worker process, for compute-sanitizer to watch."""

import pytest

from opconform._process import Start
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import PROFILES, Settings

REGISTRY = load_registry()


@pytest.mark.parametrize("check", ["golden", "invalid"])
@pytest.mark.parametrize("name", sorted(REGISTRY.operators))
def test_stays_inside_its_buffers(name, check, device):
    op = REGISTRY.operator(name)
    backend = REGISTRY.backend("torch_cuda" if device == "cuda" else "torch")
    with Session(
        REGISTRY, Settings(count=PROFILES["quick"], shrink=False), Start.IN_PROCESS
    ) as session:
        results = [session.result(op, backend, dtype, check) for dtype in op.dtypes]
    ran = [result for result in results if result.status != "unsupported"]
    assert ran and [result.message for result in ran if result.status != "passed"] == []
