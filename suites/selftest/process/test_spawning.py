"""Workers for a caller that cannot fork, and faults on a GPU, with stand-ins for both."""

import os
import sys
import threading
from contextlib import closing

import pytest

from opconform._process import Died, Raised, SpawnedWorker, Worker

SETTING = "as imported"


def test_a_spawned_worker_sees_what_the_caller_set_and_survives_a_crash(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SETTING", "as changed")

    def handler(what):
        return os.abort() if what == "abort" else (SETTING, "pytest" in sys.modules)

    with closing(SpawnedWorker(handler)) as worker:
        with pytest.raises(Died, match="SIGABRT"):
            worker.call("abort")
        assert worker.call("read") == ("as changed", False)
        assert worker.warning is None


def test_what_cannot_be_pickled_runs_in_the_caller_with_a_warning():
    lock = threading.Lock()
    with closing(SpawnedWorker(lambda: (lock.locked(), os.getpid()))) as worker:
        assert worker.call() == (False, os.getpid())
        assert "unprotected" in worker.warning and "cannot be pickled" in worker.warning


def test_a_copy_that_lacks_the_callers_state_is_not_blamed(monkeypatch):
    monkeypatch.setattr(os, "registered_by_the_caller", 7, raising=False)
    with closing(SpawnedWorker(lambda: os.registered_by_the_caller)) as worker:
        assert worker.call() == 7
        assert "a copy of it raised AttributeError" in worker.warning


def test_a_kernels_own_error_keeps_the_worker_and_its_file_name():
    with closing(SpawnedWorker(lambda divisor: os.getpid() // divisor)) as worker:
        for _ in range(2):
            with pytest.raises(Raised, match="ZeroDivisionError") as caught:
                worker.call(0)
            assert __file__ in caught.value.frames
        assert worker.call(1) != os.getpid()


@pytest.mark.parametrize(
    ("message", "outcome", "is_replaced"),
    [
        ("CUDA error: an illegal memory access was encountered", Died, True),
        ("Triton Error [CUDA]: misaligned address", Died, True),
        ("CUDA error: device-side assert triggered", Raised, True),
        ("expected a CUDA tensor", Raised, False),
    ],
)
def test_a_cuda_error_ends_the_worker(message, outcome, is_replaced):
    def handler(fails):
        if fails:
            raise RuntimeError(message)
        return os.getpid()

    with closing(Worker(handler)) as worker:
        first = worker.call(False)
        with pytest.raises(outcome):
            worker.call(True)
        assert (worker.call(False) != first) == is_replaced
