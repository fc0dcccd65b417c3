"""The checks of one kernel, in order and within their time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from opconform._cases.from_examples import Example, NearExamples
from opconform._run.checks import CHECKS
from opconform._run.session import Session
from opconform._run.subject import Death, Subject
from opconform._spec import Backend, Case, Operator, Result

from .pacing import Clock, until, with_progress

DEFAULT_CHECKS = ("values", "gradients", "golden", "layouts", "memory", "reuse")
TIME_SHARES = {"cases": 3, "values": 3, "gradients": 6}  # Any other check has 1.
LARGEST_IN_EVERY_CHECK = 2**20


@dataclass
class CheckRun:
    """Runs the generated cases of one operator, and keeps what `notes` needs."""

    session: Session
    op: Operator
    backend: Backend
    clock: Clock
    near: NearExamples | None
    results: list[Result] = field(default_factory=list)
    _tried: dict[str, Example] = field(default_factory=dict)

    def run(self, dtypes: Sequence[str], checks: Sequence[str] | None, share: float) -> None:
        """Each dtype stops at its first failure. `share` is of the time that is left."""
        for number, dtype in enumerate(dtypes):
            subject = Subject(self.session.registry, self.op, self.backend, dtype)
            names = (
                [n for n in DEFAULT_CHECKS if n in subject.checks()] if checks is None else checks
            )
            self._run_dtype(subject, names, share / (len(dtypes) - number))
            if (
                self.results
                and (last := self.results[-1].failure)
                and isinstance(last.verdict, Death)
                and not self.session.settings.keep_going
            ):
                return

    def notes(self) -> Iterator[str]:
        if self.near and self._tried:
            yield self.near.table(list(self._tried.values()))
        if not any(result.cases for result in self.results):
            return
        result = max(self.results, key=lambda result: result.counts["unsupported"])
        if count := result.counts["unsupported"]:
            reasons = "; ".join(result.reasons["unsupported"])
            total = result.counts.total()
            yield f"the kernel declined {count} of {total} {result.check} cases: {reasons}"

    def _run_dtype(self, subject: Subject, names: Sequence[str], share: float) -> None:
        weights = Counter({name: TIME_SHARES.get(name, 1) for name in ("cases", *names)})
        later_dtypes = weights.total() * (1 / share - 1)

        def is_late(part: str, label: str) -> Callable[[], bool]:
            fraction = weights[part] / (weights.total() + later_dtypes or 1)
            del weights[part]
            return self.clock.share(fraction, f"{label} in {subject.dtype}")

        self.session.worker(self.backend)  # Before the reference can start threads here.
        corpus = self.session.corpus(subject)
        corpus.is_late = is_late("cases", "drawing cases")
        for name in names:

            def cases(name: str = name) -> Iterator[Case]:
                if name != "golden" and self.near:
                    list(corpus.generated())  # On its own share of the time.
                drawn = until(is_late(name, name), subject.cases(CHECKS[name], corpus))
                repeats = name in ("values", "gradients") and "reuse" not in names
                yield from _then_one_twice(drawn, subject) if repeats else drawn
                yield from self._large_examples(subject, name, names)

            label = f"{self.op.name} {name} {subject.dtype}"
            with closing(with_progress(label, self._noted(cases()))) as shown:  # type: ignore[type-var]
                self.results.append(
                    self.session.result(self.op, self.backend, subject.dtype, name, shown)
                )
            if self.results[-1].failure and not self.session.settings.keep_going:
                return

    def _large_examples(self, subject: Subject, check: str, names: Sequence[str]) -> Iterator[Case]:
        """They come last, so that a fault is found on a small case if it can be."""
        if not self.near or check not in ("values", "gradients", "layouts", "memory"):
            return
        corpus = self.session.corpus(subject)
        main = "gradients" if "gradients" in names and subject.has_gradients else names[0]
        for name, example in self.near.large_examples.items():
            case = replace(
                self.op.case(subject.dtype, **example.inputs, **example.attrs), name=name
            )
            if check == main or case.size <= LARGEST_IN_EVERY_CHECK:
                asked = subject.with_cotangent(corpus, case) if check != "values" else case
                yield subject.derive(CHECKS[check], corpus, asked)

    def _noted(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            shapes = {name: np.broadcast_to(0, x.shape) for name, x in case.inputs.items()}
            self._tried[case.fingerprint] = Example(shapes, case.attrs)
            yield case


def _then_one_twice(cases: Iterable[Case], subject: Subject) -> Iterator[Case]:
    """Shows whether calls repeat, as the reuse check would. A large case has most to differ in."""
    largest = None
    for case in cases:
        yield case
        if subject.claims(case) and not subject.novelty(case):
            largest = max(largest or case, case, key=lambda case: case.size)
    if largest:
        yield replace(largest, history=(largest,))
