"""The adapter of opconform.check, which sets torch up as its caller had it."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from opconform._backends.triton.watch import Watch
from opconform._spec import Array, Case, Export, NotRun, Operator, Runner
from opconform._spec.requests import FarRows

from .adapter import TorchAdapter
from .far_rows import why_no_room
from .lines import Lines
from .placement import Placement
from .settings import CallersSettings

THREADS = 3  # Which divides few extents.


class FunctionAdapter(TorchAdapter):
    """Runs a user's function: with the caller's settings, and at times on several threads."""

    def __init__(
        self,
        placement: Placement,
        arithmetic: str,
        settings: CallersSettings,
        interpret: bool = False,
    ) -> None:
        super().__init__(placement.device)
        self.placement, self._arithmetic, self._settings = placement, arithmetic, settings
        self._interprets = interpret
        self.checks, self._lines = (*self.checks, "offsets"), Lines()

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        if (request := Export.of(case)) and _loses_names(request, case):
            return NotRun("unsupported", "torch's legacy exporter renames an output that it folds")
        if (far := FarRows.of(case)) and (
            reason := why_no_room(case[far.far_rows], self.placement.of(far.far_rows))
        ):
            return NotRun("unsupported", reason)
        runner = super().prepare(call if request else self._settings.with_autocast(call), op, case)
        is_threaded = case.seed % 4 == 1 and not (case.history or case.options)
        if isinstance(runner, NotRun) or self.device != "cpu" or not is_threaded:
            return runner
        return functools.partial(_on_threads, runner)

    def unreached(self) -> list[str]:
        return self._lines.unreached()

    @contextlib.contextmanager
    def _set_up(self, watch: Watch) -> Iterator[None]:
        with super()._set_up(watch), self._settings.applied(), self._lines.followed():
            yield


def _loses_names(request: Export, case: Case) -> bool:
    """That is a known fault of torch, and none of the kernel."""
    is_constant = {*request.initializers} == {*case.inputs}
    return request.exporter == "legacy" and request.constant_folding and is_constant


def _on_threads(runner: Runner, case: Case) -> Iterable[Array]:
    """From a new thread, since the OpenMP pool that a fork inherits has lost its own."""
    results, errors = list[Array](), list[BaseException]()

    def run() -> None:
        torch.set_num_threads(THREADS)
        try:
            results.extend(runner(case))
        except BaseException as error:
            errors.append(error)

    before, thread = torch.get_num_threads(), threading.Thread(target=run)
    thread.start()
    thread.join()
    torch.set_num_threads(before)
    if errors:
        raise errors[0]
    return results
