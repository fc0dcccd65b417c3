"""The core: an operator, a backend, a dtype and a check give a Result. It knows no pytest."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Self

from opconform._cases.corpus import Corpus
from opconform._process import Died, Raised, Worker, WorkerType
from opconform._spec import Backend, Case, KnownFailure, NotRun, Operator, Registry, Result, Verdict
from opconform._spec.dtypes import FOREIGN_TO_NUMPY, numpy_dtype

from .checks import CHECKS, Check
from .execute import serve
from .failures import Investigation
from .settings import Settings
from .subject import Subject

EXCUSED_RUNS = 2  # A case that may fail anyway is not worth the whole bound.
PINNED_TRIES = 10  # Whether a stray access shows depends on what lies beside it in memory.


class Session:
    """Runs checks and gives their Results. It owns the workers, one for each runtime, and the
    cases.

    A worker sees what was registered when it started.
    """

    def __init__(
        self, registry: Registry, settings: Settings, worker_type: WorkerType = Worker
    ) -> None:
        self.registry, self.settings = registry, settings
        self._worker_type = worker_type
        self._workers: dict[tuple[str, ...], Worker] = {}
        self._corpora: dict[tuple[Operator, str], Corpus] = {}
        self._found: dict[tuple[str, str], tuple[str | None, dict[str, str]]] = {}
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

    def corpus(self, op: Operator, dtype: str) -> Corpus:
        """Only the latest operator's are kept, and on disk only its latest dtype's."""
        if (op, dtype) not in self._corpora:
            self._corpora = {
                key: corpus
                for key, corpus in self._corpora.items()
                if corpus.op is op and not corpus.is_on_disk
            }
            self._corpora[op, dtype] = Corpus(op, dtype, self.settings.seed, self.settings.count)
        return self._corpora[op, dtype]

    def result(
        self,
        op: Operator,
        backend: Backend,
        dtype: str,
        check: Check | str,
        cases: Iterable[Case] | None = None,
    ) -> Result:
        """Runs the check's own cases, or the given ones, up to the first failure."""
        subject = Subject(self.registry, op, backend, dtype)
        check = CHECKS[check] if isinstance(check, str) else check
        result = Result(op.name, backend.name, dtype, check.name)
        if reason := subject.why_unsupported(check):
            return result.add("unsupported", reason, cases=0)
        self._make_cases_while_waiting(backend)
        if reason := self.why_unavailable(subject, check, result.versions):
            return result.add("unavailable", reason, cases=0)
        pins = [] if self.settings.unpinned else subject.known_failures
        if cases is None:
            cases = subject.cases(check, self.corpus(op, dtype))
        else:
            pins = []
        for case in cases:
            self._try(subject, check, case, result)
            if result.failure:
                return result
        for pin in pins:
            if (pin.check, pin.dtype) == (check.name, dtype):
                self._try_pin(subject, check, pin, result)
        if not result.reasons:
            result.add("unsupported", f"there are no {check.name} cases", cases=0)
        return result

    def why_unavailable(
        self, subject: Subject, check: Check, versions: dict[str, str]
    ) -> str | None:
        assert subject.implementation is not None
        backend, worker = subject.backend, self.worker(subject.backend)
        for module in (
            *backend.adapter.requires,
            *subject.implementation.requires,
            *check.requires,
        ):
            problem, version = worker.load(module)
            if problem:
                return problem
            if version:
                versions[module] = version
        key = (backend.name, subject.op.name)
        if key not in self._found:
            try:
                self._found[key] = worker.call(*key, None, patience=10)
            except (Died, Raised) as error:
                self._found[key] = f"looking for the runtime failed: {error}", {}
        reason, more_versions = self._found[key]
        versions |= more_versions
        return reason

    def _make_cases_while_waiting(self, backend: Backend) -> None:
        coming, self._first_results = self._first_results, ()
        # A mistake in a description is raised again by the result that meets it.
        with contextlib.suppress(Exception):
            for subject, check in coming:
                corpus = self.corpus(subject.op, subject.dtype)
                if corpus.is_on_disk or not self.worker(backend).is_importing:
                    return
                list(subject.cases(check, corpus))

    def _try(self, subject: Subject, check: Check, case: Case, result: Result) -> None:
        corpus, worker = self.corpus(subject.op, subject.dtype), self.worker(subject.backend)
        pin = None if self.settings.unpinned else subject.known_failure(case)
        if pin and pin.check == "invalid":
            # Each would cost a crash or a hang. The pinned input stands for them.
            result.add("unsupported", f"left out for a known failure: {pin.reason}")
            return
        runs = [EXCUSED_RUNS] if pin else []
        outcome = subject.attempt(check, case, worker, corpus.oracle, *runs)
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason)
            return
        result.corners.update(case.corners)
        if outcome.problem and pin:
            result.add("known_failure", pin.reason)
        elif outcome.problem:
            investigation = Investigation(subject, check, corpus, worker, self.settings)
            result.fail(investigation.failure(case, outcome))
            if outcome.elements:
                result.worst_share = min(outcome.worst_share, 1e300)  # JSON has no infinity.
        else:
            _count_pass(result, outcome)

    def _try_pin(self, subject: Subject, check: Check, pin: KnownFailure, result: Result) -> None:
        worker, oracle = self.worker(subject.backend), self.corpus(subject.op, subject.dtype).oracle
        case = pin.pinned_case(subject.op)
        if not pin.when(case):
            result.add("failed", f"the pinned input does not meet its condition: {pin.reason}", 0)
            return
        for _ in range(PINNED_TRIES):
            outcome = subject.attempt(check, case, worker, oracle)
            if isinstance(outcome, NotRun) or outcome.problem:
                break
        worker.replace()
        if isinstance(outcome, NotRun):
            result.add(outcome.status, outcome.reason)
        elif outcome.problem:
            result.add("known_failure", pin.reason)
        elif pin.was_seen_on(result.versions):
            result.add(
                "failed", f"the pinned input of a known failure passes: {pin.reason}\n{case}"
            )
        else:
            result.notes.append(f"a known failure does not show on this version: {pin.reason}")
            _count_pass(result, outcome)


def _count_pass(result: Result, verdict: Verdict) -> None:
    result.add("passed" if verdict.telling else "inconclusive")
    result.worst_share = max(result.worst_share, verdict.worst_share)
    result.elements += verdict.elements
    result.undecided += verdict.undecided
    result.notes[:] = dict.fromkeys([*result.notes, *verdict.notes])
