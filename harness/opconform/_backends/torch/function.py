"""The adapter of opconform.check, which sets torch up as its caller had it."""

import contextlib
import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from opconform._spec import Array, Case, Export, NotRun, Operator, Runner
from opconform._spec.guesses import KernelCost
from opconform._torch_private import compiled_graphs

from .adapter import TorchAdapter
from .placement import Placement
from .settings import CallersSettings

THREADS = 3  # Which divides few extents.


class FunctionAdapter(TorchAdapter):
    """Runs a user's function: with the caller's settings, and at times on several threads."""

    def __init__(
        self,
        placement: Placement,
        libraries: Sequence[Path],
        arithmetic: str,
        settings: CallersSettings,
    ) -> None:
        super().__init__(placement.device, libraries)
        self.placement, self._arithmetic, self._settings = placement, arithmetic, settings

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        if (request := Export.of(case)) and _loses_names(request, case):
            return NotRun("unsupported", "torch's legacy exporter renames an output that it folds")
        runner = super().prepare(self._settings.with_autocast(call), op, case)
        is_threaded = case.seed % 4 == 1 and not (case.history or case.options)
        if isinstance(runner, NotRun) or self.device != "cpu" or not is_threaded:
            return runner
        return functools.partial(_on_threads, runner)

    def cost(self, run: Callable[[], object]) -> KernelCost:
        """Counts what one call of the kernel compiles, tunes and interprets."""
        had_triton, graphs = "triton" in sys.modules, compiled_graphs()
        with _counting_triton() as counts:
            run()
        if "triton" in sys.modules and not had_triton:  # The kernel itself has imported it.
            with _counting_triton() as counts:
                run()
        is_compiled = compiled_graphs() > graphs
        compilations = max(counts["configs"], bool(counts["launches"]), is_compiled)
        return KernelCost(compilations, is_compiled, counts["accesses"])

    @contextlib.contextmanager
    def _set_up(self) -> Iterator[None]:
        with super()._set_up(), self._settings.applied():
            yield


@contextlib.contextmanager
def _counting_triton() -> Iterator[Counter[str]]:
    counts = Counter[str]()

    def counted(method: Any, name: str, weight: Callable[[Any], int]) -> Any:
        def call(owner: Any, /, *args: Any, **keywords: Any) -> Any:
            counts[name] += weight(owner)
            return method(owner, *args, **keywords)

        return call

    hooks = [
        ("jit", "JITFunction", "run", "launches", lambda _: 1),
        ("autotuner", "Autotuner", "run", "configs", lambda tuner: len(tuner.configs)),
        ("interpreter", "InterpreterBuilder", "create_masked_load", "accesses", lambda _: 1),
        ("interpreter", "InterpreterBuilder", "create_masked_store", "accesses", lambda _: 1),
    ]
    with contextlib.ExitStack() as stack:
        for module, kind, method, name, weight in hooks:
            if owner := getattr(sys.modules.get(f"triton.runtime.{module}"), kind, None):
                wrapped = counted(getattr(owner, method), name, weight)
                stack.enter_context(mock.patch.object(owner, method, wrapped))
        yield counts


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
