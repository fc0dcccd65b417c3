"""Running the plan of one result, so that each of its cases ends in one Answer."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from opconform._cases.corpus import Corpus
from opconform._process import OutOfTime
from opconform._spec import Answer, Case, KnownFailure, NotRun, Result, Verdict
from opconform._spec.arithmetic import coarsest

from .checks import Check
from .failures import Investigation
from .kinds import Kinds
from .pins import Pins
from .stand_ins import StandIns
from .subject import Refused

EXCUSED_RUNS = 2  # A case that may fail anyway is not worth the whole bound.
CONTROL_CASES = 5
# An estimate may be too narrow for a few cases. One that most of so many exceed is not to blame.
OVER_ESTIMATE = 8
LARGEST_REPEATED, LARGEST_OVERLAPPED = 2**14, 2**16
OUT_OF_TIME = "the time limit ended the run: raise time_limit, or leave it out"
ESTIMATE = (
    "the bound is only an estimate for {steps}, and {count} of the cases exceeded it. "
    "Write that step of the reference in simpler ones, or if the kernel is right there, add "
    "supports=lambda case: case.name not in {names}\n{problem}\ncase {case.name}: {case}"
)

Planned = Callable[[], Case]  # Making a check's own form of a case may be slow.


@dataclass
class Plan:
    """The cases of one check, which follow from the operator, dtype, effort and seed alone."""

    investigation: Investigation
    pins: Pins
    result: Result
    passed_before: Collection[str] = ()  # The identities of the cases that a baseline passed.
    _over_estimate: list[tuple[Case, Verdict]] = field(default_factory=list)

    def __post_init__(self) -> None:
        found = self.investigation
        self._subject, self._check, self._corpus = found.subject, found.check, found.corpus
        self._settings, self._coverage = found.settings, self.result.coverage
        self._kinds = Kinds(found, self.result)
        self._stand_ins = StandIns(found, self._kinds, self._coverage)

    def run_own(self, companions: Sequence[str]) -> None:
        """Runs the check's own cases. `companions` are all the checks of this run."""
        subject, check, result = self._subject, self._check, self.result
        self._run(self._own_cases(companions))
        for case in () if self._kinds.is_done else check.costly(self._corpus, subject.claims):
            self._run([functools.partial(replace, case)])
        for pin in subject.known_failures:
            if (pin.check, pin.dtype) == (check.name, subject.dtype) and not result.failure:
                self._try_pin(pin)
        if check.name == "gradients":
            self._coverage.gaps |= dict.fromkeys(subject.op.gradient_gaps)

    def run_given(self, cases: Iterable[Case]) -> None:
        self._run((functools.partial(replace, case) for case in cases), may_replace=False)

    def run_again(self, saved: Iterable[Case], earlier: Iterable[Case]) -> None:
        """Runs what a baseline has recorded. `saved` failures count only for a new symptom."""
        for case in saved:
            self._try(case, only_if_new=True)
        for case in earlier:
            if case.identity not in self.result.cases_run and not self._kinds.has_given_up:
                self._try(case, only_if_new=True)

    def finish(self) -> None:
        for name in self._coverage.judged:  # An optional output may be in only some cases.
            self._coverage.unjudged.pop(name, None)
        if self.result.cases and not self.result.failure:
            self._coverage.unreached = self._subject.unreached(self.investigation.runtime)
        if self._over_estimate and not self.result.failure:
            (case, verdict), names = (
                self._over_estimate[0],
                [x.name for x, _ in self._over_estimate],
            )
            words = {"steps": ", ".join(verdict.estimated), "count": len(names), "names": names}
            self._coverage.gaps[ESTIMATE.format(**words, problem=verdict.problem, case=case)] = None
        if (
            self._check.name == "invalid"
            and not self.result.failure
            and self.result.counts[Answer.PASSED]
        ):
            self._require_a_valid_call()

    def _own_cases(self, companions: Sequence[str]) -> Iterator[Planned]:
        subject, check, corpus = self._subject, self._check, self._corpus
        for number, base in enumerate(check.source(corpus)):
            yield functools.partial(subject.derive, check, corpus, base, number)
        if check.name in ("values", "gradients") and companions and "reuse" not in companions:
            yield from _one_twice(subject.claims, corpus, functools.partial(subject.derive, check))
        # They come last, so that a fault is found on a small case if it can be.
        for example in corpus.large_examples():
            if _takes_large(check, example, companions, subject.has_gradients):
                yield functools.partial(subject.derive_given, check, corpus, example)

    def _run(self, planned: Iterable[Planned], may_replace: bool = True) -> None:
        """The kernel runs each case while the one before it is judged."""
        subject, found = self._subject, self.investigation
        left = iter(planned)
        ahead: list[Planned] = []

        def send_the_next() -> None:
            # No one watches its memory in the meantime, so both are small.
            if case.size <= LARGEST_OVERLAPPED and not self.result.failure:
                ahead.extend(itertools.islice(left, 1))
            if ahead:
                following = subject.as_sent(ahead[0](), self._corpus.judge)
                ahead[0] = lambda: following
                if following.size <= LARGEST_OVERLAPPED and subject.claims(following):
                    found.runtime.send_ahead(subject.backend, subject.op, following)

        def count_unfinished(reason: str | None = None, begun: int = 0) -> None:
            if count := begun + len(ahead) + sum(1 for _ in left):
                self.result.add(Answer.UNFINISHED, reason, count)

        while not self._kinds.is_done and (make := ahead.pop() if ahead else next(left, None)):
            try:
                case = make()
                self._settings.progress(self.result)
                if refused := self._try(case, meanwhile=send_the_next):
                    self._stand_ins.replace(case, refused, self._try if may_replace else None)
            except OutOfTime:
                count_unfinished(OUT_OF_TIME, begun=1)
                raise
        count_unfinished()

    def _try(
        self, case: Case, only_if_new: bool = False, meanwhile: Callable[[], None] = lambda: None
    ) -> Refused | None:
        """Counts the case under its Answer, unless the kernel refuses it."""
        subject, result = self._subject, self.result
        pins = [] if self._settings.unpinned else subject.pins_covering(case)
        if pins and pins[0].check == "invalid":
            # Each would cost a crash or a hang. The pinned input stands for them.
            result.add(Answer.LEFT_OUT, f"left out for a known failure: {pins[0].reason}")
            return None
        attempt = functools.partial(self.investigation.attempt, case)
        # After a failure, the rest are only recorded. A wrong case is what takes longest to judge.
        is_recorded = bool(result.failure) and not self._settings.keep_going
        is_quick = bool(pins) or (is_recorded and case.identity not in self.passed_before)
        outcome, excuse = attempt(EXCUSED_RUNS) if is_quick else attempt(meanwhile=meanwhile), None
        is_new = isinstance(outcome, Verdict) and outcome.symptom not in result.symptoms
        if is_quick and not pins and is_new and getattr(outcome, "wrong_tensor", None):
            outcome = attempt()
        if pins and isinstance(outcome, Verdict) and outcome.problem:
            excuse = self.pins.excuse(self.investigation, pins, outcome)
            if not excuse and outcome.wrong_tensor:
                outcome = attempt()  # It may pass with the whole bound.
        if isinstance(outcome, Refused):
            return outcome
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason, cases=int(not only_if_new))
            return None
        is_wrong = bool(outcome.problem) and not excuse
        if self._settings.records_cases and not (is_wrong and outcome.estimated):
            result.cases_run[case.identity] = outcome.extent if is_wrong else None
        if only_if_new and (not is_wrong or outcome.symptom in result.symptoms):
            if is_wrong:
                self.investigation.recover(outcome)
            return None
        self._count(case, outcome, pins, excuse)
        return None

    def _count(
        self, case: Case, verdict: Verdict, pins: Sequence[KnownFailure], by: KnownFailure | None
    ) -> None:
        result = self.result
        result.corners.update(case.corners)
        result.covered.update({pin.reason for pin in pins})
        self._coverage.note(case)
        if by:
            result.add(Answer.KNOWN_FAILURE, by.reason)
            result.excused[by.reason] += 1
        elif not verdict.problem:
            self._count_pass(verdict)
        elif verdict.estimated and self._may_be_the_estimate():
            self._over_estimate.append((case, replace(verdict, answers=())))
            result.add(Answer.UNDECIDED)
        else:
            remarks = [
                f"a known failure covers this case, but its pinned input does not give "
                f"{verdict.symptom}: {pin.reason}"
                for pin in pins
            ]
            self._kinds.add(case, verdict, remarks)
            if verdict.elements:  # JSON has no infinity.
                result.worst_share = min(max(result.worst_share, verdict.worst_share), 1e300)

    def _may_be_the_estimate(self) -> bool:
        over = len(self._over_estimate) + 1
        return over < OVER_ESTIMATE or over <= self.result.counts[Answer.PASSED]

    def _count_pass(self, verdict: Verdict) -> None:
        result, coverage = self.result, self._coverage
        result.add(Answer.PASSED if verdict.discriminating else Answer.UNDECIDED)
        result.worst_share = max(result.worst_share, verdict.worst_share)
        result.elements += verdict.elements
        result.undecided += verdict.undecided
        result.notes[:] = dict.fromkeys([*result.notes, *verdict.notes])
        coverage.judged |= dict.fromkeys(verdict.judged)
        coverage.arithmetic = coarsest([coverage.arithmetic, verdict.arithmetic])
        coverage.unjudged |= verdict.unjudged
        coverage.gaps |= dict.fromkeys(verdict.gaps)

    def _try_pin(self, pin: KnownFailure) -> None:
        result, case = self.result, pin.pinned_case(self._subject.op)
        if not pin._covers(case):
            problem = f"the pinned input does not meet its condition: {pin.reason}"
            result.add(Answer.FAILED, problem, cases=0)
            return
        outcome = self.pins.outcome(self.investigation, pin)
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason)
        elif outcome.problem and self._settings.unpinned:
            self._kinds.add(case, outcome)
        elif outcome.problem:
            result.add(Answer.KNOWN_FAILURE, pin.reason)
        elif pin.was_seen_on(result.versions) and not self._settings.unpinned:
            problem = f"the pinned input of a known failure passes: {pin.reason}\n{case}"
            result.add(Answer.FAILED, problem)
        else:
            result.notes.append(f"a known failure does not show on this version: {pin.reason}")
            self._count_pass(outcome)

    def _require_a_valid_call(self) -> None:
        """Refusing invalid input shows nothing of a kernel that refuses all input."""
        claimed, problem = filter(self._subject.claims, self._corpus.generated()), None
        for case in itertools.islice(claimed, CONTROL_CASES):
            if not (problem := self._subject.why_not_taken(case, self.investigation.runtime)):
                return
        if problem:
            self.result.add(Answer.FAILED, f"it refuses valid input too: {problem}", cases=0)


def _one_twice(
    claims: Callable[[Case], bool], corpus: Corpus, derive: Callable[[Corpus, Case], Case]
) -> Iterator[Planned]:
    """Shows whether calls repeat, as the reuse check would. A large case has most to differ in."""

    def twice(base: Case) -> Case:
        return replace(case := derive(corpus, base), history=(case,))

    fitting = (x for x in corpus.generated() if x.size <= LARGEST_REPEATED and claims(x))
    if largest := max(fitting, key=lambda case: case.size, default=None):
        yield functools.partial(twice, largest)


def _takes_large(check: Check, example: Case, companions: Sequence[str], gradients: bool) -> bool:
    """A very large example runs only in the check that judges most of it."""
    able = ("gradients",) * gradients + ("values", "layouts", "memory")
    main = next((name for name in able if name in companions), check.name)
    return check.name in able and (check.name == main or example.size <= 2**20)
