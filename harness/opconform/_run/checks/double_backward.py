"""The double_backward check: the gradients of the backward pass itself."""

from opconform._cases.corpus import Corpus
from opconform._spec import Case
from opconform._spec.requests import DoubleBackward

from .check import Check


def _derive(corpus: Corpus, case: Case) -> Case:
    if not corpus.op.has_autograd:
        case = corpus.with_cotangent(case)  # Only those that its gradient function takes.
    return DoubleBackward().on(case)


DOUBLE_BACKWARD_CHECK = Check(
    "double_backward", _derive, needs_gradients=True, optional=True, only_by_name=True
)
