"""The adapter of opconform.check, which sets torch up as the kernel's declarations say."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opconform._spec import Array, Case, NotRun, Operator, Runner

from .adapter import TorchAdapter


class FunctionAdapter(TorchAdapter):
    """Runs a user's function with TF32 off, unless that is its arithmetic."""

    def __init__(self, device: str, libraries: Sequence[Path], arithmetic: str) -> None:
        super().__init__(device, libraries)
        self._uses_tf32 = arithmetic == "tf32"

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        runner = super().prepare(call, op, case)
        if isinstance(runner, NotRun) or not self.device.startswith("cuda"):
            return runner

        def read(results: Any) -> Iterator[Array]:
            with _tf32(self._uses_tf32):  # The backward pass runs only now.
                arrays = list(results)
            yield from arrays

        def run(case: Case) -> Iterator[Array]:
            with _tf32(self._uses_tf32):
                return read(runner(case))

        return run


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
