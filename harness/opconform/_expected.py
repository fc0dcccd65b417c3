"""The results to write into a bug report."""

from ._case import Case
from ._differences import difference_gradients
from ._dtypes import Array
from ._operator import Operator
from ._oracle import DIFFERENCE_ELEMENTS
from ._reference import reference_gradients, reference_outputs


def expected_results(op: Operator, case: Case) -> list[Array]:
    """Outputs and then gradients, unrounded. NaN is undecided."""
    results = reference_outputs(op, case)
    if case.cotangent is not None and op.gradient:
        results += reference_gradients(op, case, list(results))
    elif case.cotangent is not None:
        results += [slope for slope, _ in difference_gradients(op, case, DIFFERENCE_ELEMENTS)]
    return results
