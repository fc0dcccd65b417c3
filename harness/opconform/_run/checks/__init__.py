"""The checks, in the order in which they run. One that makes its own cases has a module."""

import itertools

from opconform._cases.variations import every_fourth, often_refilled, with_history
from opconform._spec.requests import GUARDS, Guarded, Opcheck, SideStream

from .check import Check, Repro
from .deployed import DEPLOYED_CHECK
from .double_backward import DOUBLE_BACKWARD_CHECK
from .export import EXPORT_CHECK
from .invalid import INVALID_CHECK
from .layouts import LAYOUTS_CHECK
from .offsets import OFFSETS_CHECK
from .same_bits import BATCH_INVARIANCE_CHECK, DETERMINISM_CHECK

_ALL = (
    Check("values", gradients=False),
    Check("gradients", needs_gradients=True, optional=True),
    DOUBLE_BACKWARD_CHECK,
    Check("golden", source=lambda corpus: corpus.golden),
    LAYOUTS_CHECK,
    Check(
        "memory",
        lambda corpus, case: Guarded(GUARDS[case.seed % len(GUARDS)]).on(case),
        lambda corpus: corpus.sample(),
        optional=True,
        needs_the_kernel_itself=True,
    ),
    Check(
        "reuse",
        with_history,
        every_fourth,
        for_functions=often_refilled,
        needs_the_kernel_itself=True,
    ),
    DEPLOYED_CHECK,
    INVALID_CHECK,
    EXPORT_CHECK,
    Check(
        "registration",
        lambda corpus, case: Opcheck().on(case),
        # opcheck compiles for each case, so it gets only one.
        lambda corpus: itertools.islice(corpus.richest_first(), 1),
        optional=True,
        one_dtype=True,
        requires=("opconform._backends.torch.opcheck",),
        patience=10,
    ),
    Check(
        "stream",
        lambda corpus, case: SideStream().on(case),
        every_fourth,
        optional=True,
        one_dtype=True,
    ),
    DETERMINISM_CHECK,
    BATCH_INVARIANCE_CHECK,
    OFFSETS_CHECK,
)
CHECKS = {check.name: check for check in _ALL}
