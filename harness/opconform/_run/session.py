"""The core: an operator, a backend, a dtype and a check give a Result. It knows no pytest."""

import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from opconform._backends.tensorrt.adapter import builds_engines
from opconform._cases.corpus import Corpus
from opconform._process import Died, Raised, Worker, WorkerType
from opconform._spec import Backend, Case, KnownFailure, NotRun, Operator, Registry, Result, Verdict
from opconform._spec.dtypes import FOREIGN_TO_NUMPY, numpy_dtype
from opconform._spec.limits import require_valid_limits

from .availability import Availability, find_availability
from .checks import CHECKS, Check
from .execute import serve
from .failures import Investigation
from .kinds import Kinds
from .pins import Pins
from .settings import PROFILES, Settings
from .subject import Subject

EXCUSED_RUNS = 2  # A case that may fail anyway is not worth the whole bound.
CONTROL_CASES = 5


class Session:
    """Runs checks and gives their Results. It owns the workers, one for each runtime, and the
    cases.

    A worker sees what was registered when it started.
    """

    def __init__(
        self, registry: Registry, settings: Settings, worker_type: WorkerType = Worker
    ) -> None:
        require_valid_limits()
        self.registry, self.settings = registry, settings
        self._worker_type = worker_type
        self._workers: dict[tuple[str, ...], Worker] = {}
        self._corpora: dict[tuple[Operator, str, bool], Corpus] = {}
        self._found: dict[Hashable, Availability] = {}
        self._pins = Pins()
        self._first_results: Sequence[tuple[Subject, Check]] = ()
        for dtype in FOREIGN_TO_NUMPY:
            numpy_dtype(dtype)  # A slow import, once and not in each worker.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    @property
    def warnings(self) -> list[str]:
        """Why some kernels ran in this process."""
        return [worker.warning for worker in self._workers.values() if worker.warning]

    def worker(self, backend: Backend) -> Worker:
        # A runtime may keep the first plugin of each name for good, so libraries get their own.
        libraries = map(str, getattr(backend.adapter, "libraries", ()))
        runtime = (*backend.adapter.requires[:1], *libraries)
        if runtime not in self._workers:
            self._workers[runtime] = self._worker_type(functools.partial(serve, self.registry))
        return self._workers[runtime]

    def expect(self, results: Iterable[tuple[Subject, Check]]) -> None:
        """Lets the imports for these results, in this order, run beside other work."""
        supported = [pair for pair in results if not pair[0].why_unsupported(pair[1])]
        imports: dict[Worker, list[Sequence[str]]] = {}
        for subject, check in supported:
            groups = imports.setdefault(
                self.worker(subject.backend), [subject.backend.adapter.requires]
            )
            if check.requires and check.requires not in groups:
                groups.append(check.requires)
        for worker, groups in imports.items():
            worker.preload(groups)
        self._first_results = [pair for pair in supported if pair[0].op is supported[0][0].op]

    def corpus(self, subject: Subject) -> Corpus:
        """Only the latest operator's are kept, and on disk only its latest dtype's."""
        op, dtype, count = subject.op, subject.dtype, self.settings.count
        in_families = count >= PROFILES["nightly"] and builds_engines(subject.backend.adapter)
        if (key := (op, dtype, in_families)) not in self._corpora:
            self._corpora = {
                key: corpus
                for key, corpus in self._corpora.items()
                if corpus.op is op and (corpus.dtype == dtype or not corpus.is_on_disk)
            }
            self._corpora[key] = Corpus(op, dtype, self.settings.seed, count, in_families)
        return self._corpora[key]

    def result(
        self,
        op: Operator,
        backend: Backend,
        dtype: str,
        check: Check | str,
        cases: Iterable[Case] | None = None,
        failed_before: Sequence[Case] = (),
    ) -> Result:
        """Runs the check's own cases, or the given ones, up to the first failure.

        Cases that `failed_before` are run after them. They count only for a symptom not yet seen.
        """
        subject = Subject(self.registry, op, backend, dtype)
        check = CHECKS[check] if isinstance(check, str) else check
        result = Result(op.name, backend.name, dtype, check.name)
        if reason := subject.why_unsupported(check):
            return result.add("unsupported", reason, cases=0)
        self._make_cases_while_waiting(backend)
        found = self.availability(subject, check)
        result.versions |= found.versions
        if found.problem:
            return result.add("failed" if found.is_broken else "unavailable", found.problem, 0)
        pins = [x for x in subject.known_failures if (x.check, x.dtype) == (check.name, dtype)]
        if cases is None:
            cases = subject.cases(check, self.corpus(subject))
        else:
            pins = []
        corpus, worker = self.corpus(subject), self.worker(backend)
        kinds = Kinds(Investigation(subject, check, corpus, worker, self.settings), result)
        for case in cases:
            self._try(case, kinds)
            if kinds.is_done:
                break
        for case in failed_before:
            self._try(case, kinds, only_if_new=True)
        if result.failure:
            return result
        for pin in pins:
            self._try_pin(pin, kinds)
            if result.failure:
                return result
        if check is CHECKS["invalid"] and result.counts["passed"]:
            self._require_a_valid_call(subject, result)
        if not result.reasons:
            result.add("unsupported", f"there are no {check.name} cases", cases=0)
        return result

    def availability(self, subject: Subject, check: Check) -> Availability:
        key = subject.backend.name, subject.op.name, check.requires
        if key not in self._found:
            self._found[key] = find_availability(subject, check, self.worker(subject.backend))
        return self._found[key]

    def _make_cases_while_waiting(self, backend: Backend) -> None:
        coming, self._first_results = self._first_results, ()
        # A mistake in a description is raised again by the result that meets it.
        with contextlib.suppress(Exception):
            for subject, check in coming:
                corpus = self.corpus(subject)
                if corpus.is_on_disk or not self.worker(backend).is_importing:
                    return
                list(subject.cases(check, corpus))

    def _try(self, case: Case, kinds: Kinds, only_if_new: bool = False) -> None:
        subject, check, result = (
            kinds.investigation.subject,
            kinds.investigation.check,
            kinds.result,
        )
        corpus, worker = self.corpus(subject), self.worker(subject.backend)
        pins = [] if self.settings.unpinned else subject.pins_covering(case)
        if pins and pins[0].check == "invalid":
            # Each would cost a crash or a hang. The pinned input stands for them.
            result.add("unsupported", f"left out for a known failure: {pins[0].reason}")
            return
        attempt = functools.partial(subject.attempt, check, case, worker, corpus.oracle)
        outcome, excuse = attempt(EXCUSED_RUNS) if pins else attempt(), None
        if pins and isinstance(outcome, Verdict) and outcome.problem:
            excuse = self._pins.excuse(subject, pins, outcome, worker)
            if not excuse and outcome.wrong_tensor:
                outcome = attempt()  # It may pass with the whole bound.
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason)
            return
        if only_if_new and outcome.problem and outcome.symptom in result.symptoms:
            return
        result.corners.update(case.corners)
        result.covered.update({pin.reason for pin in pins})
        if excuse:
            result.add("known_failure", excuse.reason)
            result.excused[excuse.reason] += 1
        elif outcome.problem:
            remarks = [
                f"a known failure covers this case, but its pinned input does not give "
                f"{outcome.symptom}: {pin.reason}"
                for pin in pins
            ]
            kinds.add(case, outcome, remarks)
            if outcome.elements:  # JSON has no infinity.
                result.worst_share = min(max(result.worst_share, outcome.worst_share), 1e300)
        else:
            _count_pass(result, outcome)

    def _try_pin(self, pin: KnownFailure, kinds: Kinds) -> None:
        subject, result = kinds.investigation.subject, kinds.result
        case, worker = pin.pinned_case(subject.op), self.worker(subject.backend)
        if not pin._covers(case):
            result.add("failed", f"the pinned input does not meet its condition: {pin.reason}", 0)
            return
        outcome = self._pins.outcome(subject, pin, worker)
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason)
        elif outcome.problem and self.settings.unpinned:
            kinds.add(case, outcome)
        elif outcome.problem:
            result.add("known_failure", pin.reason)
        elif pin.was_seen_on(result.versions) and not self.settings.unpinned:
            result.add(
                "failed", f"the pinned input of a known failure passes: {pin.reason}\n{case}"
            )
        else:
            result.notes.append(f"a known failure does not show on this version: {pin.reason}")
            _count_pass(result, outcome)

    def _require_a_valid_call(self, subject: Subject, result: Result) -> None:
        """Refusing invalid input shows nothing of a kernel that refuses all input."""
        worker, problem = self.worker(subject.backend), None
        claimed = filter(subject.claims, self.corpus(subject).generated())
        for case in itertools.islice(claimed, CONTROL_CASES):
            try:
                worker.call(subject.backend.name, subject.op.name, case, patience=10)
                return
            except (Died, Raised) as error:
                problem = error
        if problem:
            result.add("failed", f"it refuses valid input too: {problem}", cases=0)


def _count_pass(result: Result, verdict: Verdict) -> None:
    result.add("passed" if verdict.telling else "inconclusive")
    result.worst_share = max(result.worst_share, verdict.worst_share)
    result.elements += verdict.elements
    result.undecided += verdict.undecided
    result.notes[:] = dict.fromkeys([*result.notes, *verdict.notes])
