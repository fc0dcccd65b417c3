"""The worker that a backend's kernels run in."""

import functools
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from opconform._process import Start, Worker
from opconform._spec import Backend, Case, Operator, Registry
from opconform._spec.limits import memory_for

from .execute import CostOf, KernelError, serve
from .patience import Patience


class Runtime:
    """Sends cases to a worker, each with its own limits on time and memory."""

    def __init__(self, registry: Registry, start: Start, name: str) -> None:
        self.worker = Worker(functools.partial(serve, registry), start, name)
        self._registry = registry
        self._sent: tuple[Case | None, float] = None, 0
        self._patience = defaultdict[Hashable, Patience](Patience)

    def send_ahead(self, backend: Backend, op: Operator, case: Case) -> None:
        self._sent = case, time.monotonic()
        self.worker.send_ahead(backend.name, op.name, case)

    def run(self, backend: Backend, op: Operator, request: Case | CostOf, times: float = 1) -> Any:
        """What `serve` answers. `times` multiplies the limit on time. Raises WorkerCrash."""
        case = request.case if isinstance(request, CostOf) else request
        implementation = self._registry.implementation(backend, op)
        may_compile = backend.own_code and not (
            implementation and implementation.dialect == "native"
        )
        patience = self._patience[backend.name, op.name]
        start = self._sent[1] if self._sent[0] is request else time.monotonic()
        self._sent = None, 0
        limit = functools.cache(lambda: times - 1 + patience.for_case(case, may_compile))
        memory = memory_for(case.size, op._weight_bytes)
        reply = self.worker.call(backend.name, op.name, request, patience=limit, memory=memory)
        if not isinstance(reply, KernelError):
            patience.note(case, time.monotonic() - start)
        elif reply.raised.spoils_device:
            self.worker.replace()
        return reply
