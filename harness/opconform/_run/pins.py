"""Known failures: what their pinned inputs do here, and so which failures they excuse."""

from collections.abc import Sequence
from dataclasses import replace

from opconform._spec import KnownFailure, NotRun, Verdict
from opconform._spec.results import CRASH, WRONG_GRADIENTS, WRONG_VALUES

from .checks import CHECKS
from .failures import Investigation

PINNED_TRIES = 10  # Whether a stray access shows depends on what lies beside it in memory.


class Pins:
    """Runs each pinned input once for each backend, when it is first needed."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, str, int], Verdict | NotRun] = {}

    def outcome(self, investigation: Investigation, pin: KnownFailure) -> Verdict | NotRun:
        key = investigation.subject.backend.name, investigation.subject.op.name, id(pin)
        if key not in self._outcomes:
            self._outcomes[key] = run_pinned(investigation, pin)
        return self._outcomes[key]

    def excuse(
        self, investigation: Investigation, pins: Sequence[KnownFailure], failed: Verdict
    ) -> KnownFailure | None:
        """The first of these whose pinned input fails in the same way."""
        # A fault in the forward pass may leave the outputs right by luck, and not the gradients.
        causes = {failed.symptom, WRONG_VALUES if failed.symptom == WRONG_GRADIENTS else None}
        for pin in pins:
            pinned = self.outcome(investigation, pin)
            may_crash = pin.check == "memory"  # A stray access does, if it leaves its page.
            if not (isinstance(pinned, Verdict) and pinned.problem):
                continue
            if pinned.symptom in causes or (may_crash and failed.symptom == CRASH):
                return pin
        return None


def run_pinned(investigation: Investigation, pin: KnownFailure) -> Verdict | NotRun:
    """In a worker of its own, which it may spoil."""
    op, runtime = investigation.subject.op, investigation.runtime
    if pin.check not in CHECKS or pin.dtype not in op.dtypes:
        return NotRun("unsupported", f"{op.name} has no {pin.check} check in {pin.dtype}")
    subject, case = replace(investigation.subject, dtype=pin.dtype), pin.pinned_case(op)
    runtime.worker.replace()
    for _ in range(PINNED_TRIES):
        outcome = subject.attempt(CHECKS[pin.check], case, runtime, investigation.corpus.judge)
        if isinstance(outcome, NotRun) or outcome.problem:
            break
    runtime.worker.replace()
    return outcome
