"""The reference as a backend, to hold it against stored results and its own differences."""

from typing import Any

from opconform._spec import DTYPES, Adapter, Backend, Case, Operator, Runner
from opconform._verdict import reference_results


class ReferenceAdapter(Adapter):
    """Runs an operator's reference as if it were a kernel."""

    dtypes = DTYPES
    checks = ("gradients",)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner:
        return lambda case: reference_results(op, case).values()


BACKENDS = [Backend("reference", ReferenceAdapter(), ["reference"])]
