"""Conditions for kernels that check nothing, and so go astray on any input of the wrong form."""

from collections.abc import Callable, Mapping

import numpy as np

from opconform import Array, Case, Operator


def has_forbidden_form(op: Operator) -> Callable[[Case], bool]:
    """Shapes or attributes that the reference rejects, even with all values zero."""

    def condition(case: Case) -> bool:
        zeros = {
            name: np.zeros(tensor.shape, bool if tensor.dtype == bool else float)
            for name, tensor in case.inputs.items()
        }
        return _is_rejected(op, zeros, case)

    return condition


def is_forbidden(op: Operator) -> Callable[[Case], bool]:
    """Input that the reference rejects, and not the wild values of the same check."""
    return lambda case: _is_rejected(op, case.inputs, case)


def _is_rejected(op: Operator, inputs: Mapping[str, Array], case: Case) -> bool:
    try:
        with np.errstate(all="ignore"):
            op.reference(*op.arguments(inputs), **case.attrs)
    except ValueError:
        return True
    return False
