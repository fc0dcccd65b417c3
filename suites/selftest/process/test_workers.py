"""Crashes, hangs and runaway memory end in a failure, and leave no process behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import opconform
from opconform._process import Worker, WorkerCrash

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


def wait_until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def eat_memory():
    hoard = []
    while True:
        hoard.append(bytearray(b"x") * 2**24)


def hang():
    while True:
        time.sleep(1)


@pytest.mark.parametrize(
    ("misbehave", "limit", "words"),
    [
        (lambda: ctypes.string_at(8), {}, "SIGSEGV"),
        (os.abort, {}, "SIGABRT"),
        (lambda: os._exit(0), {}, "exited with status 0"),
        (sys.exit, {}, "raised SystemExit"),
        (lambda: bytearray(2**60), {}, "MemoryError"),
        (hang, {"OPCONFORM_CASE_SECONDS": "0.3"}, "hung"),
        (eat_memory, {"OPCONFORM_WORKER_BYTES": "2e8"}, "out of memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_the_caller_survives(monkeypatch, tmp_path, misbehave, limit, words):
    def kernel(*inputs, **attrs):
        child = subprocess.Popen(["sleep", "600"])
        with (tmp_path / "pids").open("a") as pids:
            print(os.getpid(), os.getppid(), child.pid, file=pids)
        misbehave()

    with monkeypatch.context() as patch:
        for name, value in limit.items():
            patch.setenv(name, value)
        report = opconform.check("nms", kernel, shrink=False)
    assert not report.ok
    assert words in report.failures[0].message
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), 10)
    assert opconform.check("nms", opconform.torch_function("nms"), checks=["golden"]).ok


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "killed"])
@pytest.mark.slow
def test_no_process_outlives_the_caller(tmp_path, sent):
    script = """
import os, pathlib, signal, opconform
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
def kernel(*inputs, **attrs):
    pathlib.Path("pids").write_text(f"{os.getpid()} {os.getppid()}")
    while True: pass
opconform.check("nms", kernel)
"""
    pids = tmp_path / "pids"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: pids.exists() and pids.read_text())
        caller.send_signal(sent)
        assert caller.wait(30) == -sent
    wait_until(lambda: not any(map(is_running, pids.read_text().split())), 10)


def test_a_failure_that_does_not_repeat_still_fails(tmp_path):
    right = opconform.torch_function("nms")

    def kernel(*inputs, **attrs):
        if not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            print("giving up")
            raise RuntimeError("only once")
        return right(*inputs, **attrs)

    (failure,) = opconform.check("nms", kernel).failures
    assert failure.intermittent
    assert "only once" in failure.message
    assert "giving up" in failure.message


def test_a_module_that_crashes_on_import_spoils_no_other(monkeypatch, tmp_path):
    (tmp_path / "crashing.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    worker = Worker(lambda crash: os.abort() if crash else "colorsys" in sys.modules)
    try:
        assert worker.load("colorsys").problem is None
        assert worker.load("crashing")[0] == "importing crashing crashes or hangs"
        assert worker.load("absent.part")[0] == "absent is not installed"
        with pytest.raises(WorkerCrash, match="SIGABRT"):
            worker.call(True)
        assert worker.call(False)
    finally:
        worker.close()


@pytest.fixture
def preloading(monkeypatch, tmp_path):
    """A worker whose template is inside an import, which ends in `ending` once `go` exists."""
    monkeypatch.syspath_prepend(tmp_path)
    workers = []

    def start(handler, ending="pass"):
        waiting = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
        (tmp_path / "slow.py").write_text(waiting + ending)
        workers.append(Worker(handler))
        workers[0].preload([["colorsys"], ["slow"]])
        return workers[0]

    yield start
    for worker in workers:
        worker.close()


def test_calls_go_on_during_a_slow_import(preloading):
    worker = preloading(lambda name: name in sys.modules)
    assert worker.call("colorsys")
    assert not worker.call("slow")
    Path("go").touch()
    assert worker.load("slow").problem is None
    assert worker.call("slow")


def test_a_crash_in_a_background_import_is_not_blamed_on_a_call(preloading):
    def handler():
        if not Path("go").exists():
            Path("go").touch()
            hang()
        return "answered"

    worker = preloading(handler, "os.abort()")
    assert worker.call() == "answered"
    assert worker.load("slow")[0] == "importing slow crashes or hangs"


def test_a_crash_during_a_background_import_is_still_a_crash(preloading):
    worker = preloading(lambda: (Path("go").touch(), os.abort()))
    with pytest.raises(WorkerCrash, match="SIGABRT"):
        worker.call()


def test_closing_does_not_wait_for_an_import(preloading):
    worker = preloading(lambda: (os.getpid(), os.getppid()))
    pids, start = worker.call(), time.monotonic()
    worker.close()
    assert time.monotonic() - start < 60
    wait_until(lambda: not any(map(is_running, pids)), 10)


@pytest.mark.slow
def test_a_caller_whose_forks_cannot_differentiate_still_survives_a_crash():
    script = """
import os, torch, opconform
with torch._subclasses.FakeTensorMode():
    torch.ones(2)
torch.ones((), requires_grad=True).backward()
right = opconform.torch_function("instance_norm")
report = opconform.check("instance_norm", right, checks=["golden"])
assert report.ok, report
report = opconform.check("instance_norm", lambda *inputs, **attrs: os.abort(), shrink=False)
assert "SIGABRT" in report.failures[0].message
"""
    subprocess.run([sys.executable, "-c", script], check=True)
