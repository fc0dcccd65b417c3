"""The adapter of opconform.check, which sets torch up as the kernel's declarations say."""

import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opconform._spec import Array, Case, Export, NotRun, Operator, Runner

from .adapter import TorchAdapter

THREADS = 3  # Which divides few extents.


class FunctionAdapter(TorchAdapter):
    """Runs a user's function: with TF32 off unless declared, and at times on several threads."""

    def __init__(self, device: str, libraries: Sequence[Path], arithmetic: str) -> None:
        super().__init__(device, libraries)
        self._uses_tf32 = arithmetic == "tf32"

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        if (request := Export.of(case)) and _loses_names(request, case):
            return NotRun("unsupported", "torch's legacy exporter renames an output that it folds")
        runner = super().prepare(call, op, case)
        if isinstance(runner, NotRun):
            return runner
        if not self.device.startswith("cuda"):
            is_threaded = case.seed % 4 == 1 and not (case.history or case.options)
            return functools.partial(_on_threads, runner) if is_threaded else runner

        def read(results: Any) -> Iterator[Array]:
            with _tf32(self._uses_tf32):  # The backward pass runs only now.
                arrays = list(results)
            yield from arrays

        def run(case: Case) -> Iterator[Array]:
            with _tf32(self._uses_tf32):
                return read(runner(case))

        return run


def _loses_names(request: Export, case: Case) -> bool:
    """That is a known fault of torch, and none of the kernel."""
    is_constant = {*request.initializers} == {*case.inputs}
    return request.exporter == "legacy" and request.constant_folding and is_constant


def _on_threads(runner: Runner, case: Case) -> Iterable[Array]:
    """From a new thread, since the OpenMP pool that a fork inherits has lost its own."""
    import torch

    results, errors = list[Array](), list[BaseException]()

    def run() -> None:
        torch.set_num_threads(THREADS)
        try:
            results.extend(runner(case))
        except BaseException as error:
            errors.append(error)

    if torch.is_autocast_enabled("cpu"):
        return runner(case)  # It is a setting of this thread.
    before, thread = torch.get_num_threads(), threading.Thread(target=run)
    thread.start()
    thread.join()
    torch.set_num_threads(before)
    if errors:
        raise errors[0]
    return results


@contextmanager
def _tf32(is_allowed: bool) -> Iterator[None]:
    """torch has two sets of flags, and raises where they disagree. The older ones set both."""
    import torch

    backends: Any = torch.backends
    older = (backends.cuda.matmul, backends.cudnn)
    newer = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [flags.fp32_precision for flags in newer]
    for flags in older:
        flags.allow_tf32 = is_allowed
    try:
        yield
    finally:
        for flags, value in zip(older, before):
            flags.allow_tf32 = value == "tf32"
        for flags, value in zip(newer, before):
            flags.fp32_precision = value
