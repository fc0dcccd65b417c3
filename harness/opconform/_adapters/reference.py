"""The reference as a backend, to hold it against stored results and its own differences."""

from typing import Any

from .._backend import Adapter, Backend, Runner
from .._case import Case
from .._dtypes import Array, cast
from .._operator import Operator
from .._reference import reference_gradients, reference_outputs


class ReferenceAdapter(Adapter):
    checks = ("gradients",)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner:
        return lambda case: reference_results(op, case).values()


def reference_results(op: Operator, case: Case) -> dict[str, Array]:
    """Computed in float64, and rounded once."""
    results = reference_outputs(op, case)
    if case.cotangent is not None:
        results = results + reference_gradients(op, case, results)
    dtypes = op.result_dtypes(case)
    return {name: cast(result, dtypes[name]) for name, result in zip(dtypes, results)}


BACKENDS = [Backend("reference", ReferenceAdapter(), ["reference"])]
