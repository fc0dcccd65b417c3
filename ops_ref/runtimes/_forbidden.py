"""A condition for kernels that check nothing, and so go astray on any input of the wrong form."""

from collections.abc import Callable

import numpy as np

from opconform import Case, Operator


def has_forbidden_form(op: Operator) -> Callable[[Case], bool]:
    """Shapes or attributes that the reference rejects, even with all values zero."""

    def condition(case: Case) -> bool:
        zeros = {name: np.zeros(tensor.shape) for name, tensor in case.inputs.items()}
        try:
            op.reference(*op.arguments(zeros), **case.attrs)
        except ValueError:
            return True
        return False

    return condition
