"""Workers for a caller that cannot fork, and the words with which a GPU reports a fault."""

import os
import sys
import threading
import time
from contextlib import closing

import pytest

from opconform import UsageError
from opconform._process import Raised, Start, Worker, WorkerCrash

SETTING = "as imported"
ADVICE = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
SEARCH = "\nSearch for `cudaErrorInvalidConfiguration' in the documentation for more information."


def copied(handler):
    return closing(Worker(handler, Start.NEW_INTERPRETER, "numpy"))


@pytest.mark.slow
def test_a_copy_sees_what_the_caller_set_and_survives_a_crash(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SETTING", "as changed")

    def handler(what):
        return os.abort() if what == "abort" else (SETTING, __name__ in sys.modules)

    with copied(handler) as worker:
        with pytest.raises(WorkerCrash, match="SIGABRT"):
            worker.call("abort")
        assert worker.call("read") == ("as changed", False)


@pytest.mark.slow
def test_a_copy_gets_locks_of_its_own():
    lock = threading.Lock()
    with lock, copied(lambda: (lock.locked(), os.getpid())) as worker:
        is_locked, pid = worker.call()
    assert not is_locked and pid != os.getpid()


def test_what_cannot_be_copied_is_refused():
    numbers = (n for n in range(3))
    with pytest.raises(UsageError, match=r"(?s)generator.*in_process=True"):
        copied(lambda: next(numbers))


def test_a_kernels_own_error_keeps_the_worker_and_its_file_name():
    with copied(lambda divisor: os.getpid() // divisor) as worker:
        first = worker.call(1)
        with pytest.raises(Raised, match="ZeroDivisionError") as caught:
            worker.call(0)
        assert __file__ in caught.value.frames
        assert worker.call(1) == first != os.getpid()


@pytest.mark.parametrize(
    ("message", "outcome", "is_replaced"),
    [
        ("CUDA error: an illegal memory access was encountered", WorkerCrash, True),
        (f"CUDA error: an illegal memory access was encountered{ADVICE}", WorkerCrash, True),
        ("Triton Error [CUDA]: misaligned address", WorkerCrash, True),
        (f"CUDA error: device-side assert triggered{ADVICE}", Raised, True),
        (f"CUDA error: invalid configuration argument{SEARCH}{ADVICE}", Raised, False),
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


def test_compiling_is_no_hang_at_any_call(monkeypatch):
    monkeypatch.setenv("OPCONFORM_CASE_SECONDS", "1")

    def handler(file):
        exec(compile("sleep(2)", file, "exec"), {"sleep": time.sleep})

    with closing(Worker(handler)) as worker:
        worker.call("site-packages/triton/compiler/compiler.py")
        with pytest.raises(WorkerCrash, match="hung"):
            worker.call("kernel.py")


def test_a_mapped_library_is_not_counted_as_memory(tmp_path):
    import mmap

    (tmp_path / "library").write_bytes(b"x" * 2**26)

    def handler():
        with (tmp_path / "library").open("rb") as file:
            handler.mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        return handler.mapped.find(b"y")

    with closing(Worker(handler)) as worker:
        assert worker.call(memory=2**25) == -1
