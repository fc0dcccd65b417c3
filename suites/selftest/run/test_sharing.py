"""What makes a run quick changes none of its results."""

import multiprocessing
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from opconform import Adapter, Backend, Implementation, Input, Operator, UsageError
from opconform._backends.onnx import build_model
from opconform._backends.onnxruntime.sessions import open_session
from opconform._cases.corpus import Corpus
from opconform._run.checks import CHECKS
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import PROFILES, Settings
from opconform._run.subject import Subject
from opconform._spec import Registry

# Near its zeros a sine is ill-conditioned, so that results there need the moved runs.
SINE = Operator(
    "sine",
    inputs=[Input("x", grad=True)],
    reference=lambda x: np.sin(50 * x),
    gradient=lambda cotangent, x: cotangent * 50 * np.cos(50 * x),
    generator=lambda draw: {"x": draw.rng.uniform(1, 9, draw.shape(length=9))},
)


class Numpy(Adapter):
    checks = ("gradients", "layouts", "memory")

    def prepare(self, call, op, case):
        return lambda case: [x.astype(case["x"].dtype) for x in call(case)]


def right(case):
    real = np.float64 if case.dtype == "float64" else np.float32
    x, *cotangent = (tensor.astype(real) for tensor in case.tensors.values())
    return [SINE.reference(x), *(SINE.gradient(upstream, x) for upstream in cotangent)]


def wrong_on_three(case):
    return [x * (1.01 if len(x) == 3 else 1) for x in right(case)]


def session_of(op=SINE, count=20, adapter=None, **calls):
    registry = Registry().add(op)
    for name, call in calls.items():
        registry.add(Backend(name, adapter or Numpy(), [name]), Implementation(name, op.name, call))
    return Session(registry, Settings(count=count, shrink=False))


def records(session, checks, dtype="float32"):
    (op,) = session.registry.operators.values()
    backends = session.registry.backends.values()
    return [session.result(op, b, dtype, check).record() for b in backends for check in checks]


def test_a_cache_on_disk_gives_the_same_results(monkeypatch):
    def run():
        with session_of(first=right, second=right, third=wrong_on_three) as session:
            found = records(session, ["values", "gradients", "layouts", "reuse", "invalid"])
            subject = Subject(session.registry, SINE, session.registry.backend("first"), "float32")
            return found, session.corpus(subject).is_on_disk

    in_memory, was_on_disk = run()
    monkeypatch.setattr("opconform._cases.corpus.MOST_CASES_IN_MEMORY", 0)
    assert not was_on_disk
    assert run() == (in_memory, True)
    assert {record["status"] for record in in_memory} == {"passed", "failed"}


@pytest.mark.parametrize("count", [20, 300])
def test_a_further_backend_needs_no_reference(count):
    calls = multiprocessing.Value("i")  # The reference runs in a fork.

    def reference(x):
        calls.value += 1
        return SINE.reference(x)

    op = replace(SINE, reference=reference)
    with session_of(op, count, first=right, second=right) as session:
        counts = []
        for backend in session.registry.backends.values():
            assert session.result(op, backend, "float32", "gradients").status == "passed"
            counts.append(calls.value)
    assert counts[0] == counts[1] > count


@pytest.mark.slow
def test_a_long_run_keeps_no_tensors_in_memory():
    op = replace(SINE, generator=lambda draw: {"x": draw.rng.uniform(0, 0.01, 10_000)})
    with session_of(op, 300, only=right) as session:
        records(session, ["values"], "float64")  # Makes the imports.
        tracemalloc.start()
        try:
            (record,) = records(session, ["gradients"])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (record["status"], record["cases"]) == ("passed", 300)
    assert peak < 300 * 40_000 / 2  # Half of the inputs alone.


@pytest.mark.parametrize("dtype", SINE.dtypes)
def test_the_quick_profile_leaves_out_no_case_in_any_dtype(dtype):
    with session_of(count=PROFILES["quick"], only=right) as session:
        found = records(session, ["values", "gradients", "layouts", "memory"], dtype)
    assert len({record["cases"] for record in found}) == 1
    assert found[0]["cases"] > PROFILES["quick"]


def test_a_mistake_that_is_met_early_is_raised_by_its_own_result(monkeypatch, tmp_path):
    (tmp_path / "slow.py").write_text(
        f"import os, time\nwhile not os.path.exists({str(tmp_path / 'met')!r}): time.sleep(0.01)"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def generator(draw):
        if draw.dtype == "float16":
            (tmp_path / "met").touch()
            raise KeyError("float16")
        return SINE.generator(draw)

    op, adapter = replace(SINE, generator=generator), Numpy()
    adapter.requires = ("slow",)
    with session_of(op, adapter=adapter, only=right) as session:
        backend = session.registry.backend("only")
        session.expect(
            (Subject(session.registry, op, backend, dtype), CHECKS["values"]) for dtype in op.dtypes
        )
        assert records(session, ["values"])[0]["status"] == "passed"
        with pytest.raises(UsageError, match="its generator raised KeyError"):
            records(session, ["values"], "float16")


def test_onnx_runtime_is_offered_one_operator_or_all():
    registry = load_registry()
    op = registry.operator("roi_align")
    library = registry.implementation(registry.backend("onnxruntime"), op).call
    corpus = Corpus(op, "float32", seed=0, count=1)
    model = build_model(library, op, corpus.with_cotangent(next(corpus.generated())))
    arguments = model.SerializeToString(), (library.file(),)
    for only in ("", "roi_align"):
        assert [x.name for x in open_session(*arguments, only).get_outputs()] == [
            "output",
            "grad_input",
        ]
    with pytest.raises(Exception, match="not a registered function/op"):
        open_session(*arguments, "roi_pool")
