"""The core: an operator, a backend, a dtype and a check give a Result. It knows no pytest."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Self

from opconform._cases.corpus import Corpus
from opconform._process import OutOfTime, Start, Worker
from opconform._spec import Answer, Backend, Case, Operator, Registry, Result
from opconform._spec.dtypes import numpy_dtype
from opconform._spec.limits import require_valid_limits
from opconform._spec.results import OVER_LIMIT
from opconform._verdict import Judge

from .availability import Availability, find_availability
from .baseline import Earlier
from .checks import CHECKS, Check
from .failures import Investigation
from .pins import Pins
from .plan import OUT_OF_TIME, Plan
from .remote_oracle import RemoteOracle, oracle_worker
from .runtime import Runtime
from .settings import PROFILES, Settings
from .subject import Subject


class Session:
    """Runs checks and gives their Results.

    It owns the cases, a worker for each runtime and one for the references. A worker sees what was
    registered when it started. `judge` takes the place of the references' worker.
    """

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        start: Start = Start.FORK,
        judge: Callable[[Operator], Judge] | None = None,
    ) -> None:
        require_valid_limits()
        self.registry, self.settings, self._start, self._judge = registry, settings, start, judge
        self._runtimes: dict[tuple[str, ...], Runtime] = {}
        self._references: Worker | None = None
        self._corpora: dict[tuple[Operator, str, bool], Corpus] = {}
        self._found: dict[Hashable, Availability] = {}
        self._pins = Pins()
        self._first_results: Sequence[tuple[Subject, Check]] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._runtimes:
            self._runtimes.popitem()[1].worker.close()
        if self._references:
            self._references.close()
            self._references = None

    def runtime(self, backend: Backend) -> Runtime:
        # A runtime may keep the first plugin of each name for good, so libraries get their own.
        libraries = map(str, getattr(backend.adapter, "libraries", ()))
        key = (*(backend.adapter.requires[:1] or ["numpy"]), *libraries)
        if key not in self._runtimes:
            self._runtimes[key] = Runtime(self.registry, self._start, key[0])
        return self._runtimes[key]

    def judge(self, op: Operator) -> Judge:
        if self._judge:
            return self._judge(op)
        assert self.registry.operators[op.name] is op  # Workers know it by its name.
        self._references = self._references or oracle_worker(self.registry, self._start)
        return RemoteOracle(op, self._references)

    def start(self, op: Operator, backend: Backend) -> None:
        """Starts their workers now, with the registry and this process as they are."""
        self.runtime(backend)
        self.judge(op)

    def expect(self, results: Iterable[tuple[Subject, Check]], preload: bool = True) -> None:
        """Starts the workers for these results. With `preload`, their imports start too."""
        supported = [pair for pair in results if not pair[0].why_unsupported(pair[1])]
        for dtype in {subject.dtype for subject, _ in supported}:
            numpy_dtype(dtype)  # It may need a slow import, which the workers then inherit.
        imports: dict[Runtime, list[Sequence[str]]] = {}
        for subject, check in supported:
            self.start(subject.op, subject.backend)
            requires = subject.backend.adapter.requires
            groups = imports.setdefault(self.runtime(subject.backend), [requires])
            if check.requires and check.requires not in groups:
                groups.append(check.requires)
        for runtime, groups in imports.items() if preload else ():
            runtime.worker.preload(groups)
            self._first_results = [pair for pair in supported if pair[0].op is supported[0][0].op]

    def corpus(self, subject: Subject) -> Corpus:
        """Only the latest operator's are kept, and on disk only its latest dtype's."""
        op, dtype, count = subject.op, subject.dtype, self.settings.count
        if (key := (op, dtype, _in_families(subject, count))) not in self._corpora:
            self._corpora = {
                key: corpus
                for key, corpus in self._corpora.items()
                if corpus.op is op and (corpus.dtype == dtype or not corpus.is_on_disk)
            }
            self._corpora[key] = self._new_corpus(subject, self.settings.seed, count)
        return self._corpora[key]

    def results(
        self, op: Operator, backend: Backend, due: Mapping[str, Sequence[str]]
    ) -> Iterator[Result]:
        """Of the checks that are due in each dtype. A failure ends its dtype, and a hang all."""
        for dtype, checks in due.items():
            for name in checks:
                yield (result := self.result(op, backend, dtype, name, companions=checks))
                if result.failure and not self.settings.keep_going:
                    if OVER_LIMIT in result.symptoms:
                        return
                    break

    def result(
        self,
        op: Operator,
        backend: Backend,
        dtype: str,
        check: Check | str,
        cases: Iterable[Case] | None = None,
        *,
        earlier: Earlier | None = None,
        companions: Sequence[str] = (),
    ) -> Result:
        """Runs the check's own cases or the given ones, and then those that a baseline recorded."""
        subject = Subject(self.registry, op, backend, dtype)
        check = CHECKS[check] if isinstance(check, str) else check
        result = Result(op.name, backend.name, dtype, check.name)
        if reason := subject.why_unsupported(check):
            return result.add(Answer.LEFT_OUT, reason, cases=0)
        try:
            self._make_cases_while_waiting(backend)
            op._for_run(self.settings, None if check.name == "golden" else dtype)
            found = self.availability(subject, check)
            result.versions |= found.versions
            if found.problem:
                answer = Answer.FAILED if found.is_broken else Answer.UNAVAILABLE
                return result.add(answer, found.problem, cases=0)
            passed = {x for x, fault in earlier.identities.items() if not fault} if earlier else ()
            plan = Plan(self.investigation(subject, check), self._pins, result, passed)
            if cases is None:
                subject.count_cost(self.corpus(subject), self.runtime(backend))
                plan.run_own(companions)
            else:
                plan.run_given(cases)
            if earlier:
                plan.run_again(earlier.saved, self._earlier_cases(subject, check, earlier))
            plan.finish()
        except OutOfTime:
            result.add(Answer.UNFINISHED, OUT_OF_TIME, cases=0)
        if not result.reasons:
            result.add(Answer.LEFT_OUT, f"there are no {check.name} cases", cases=0)
        return result

    def investigation(self, subject: Subject, check: Check) -> Investigation:
        runtime = self.runtime(subject.backend)
        return Investigation(subject, check, self.corpus(subject), runtime, self.settings)

    def availability(self, subject: Subject, check: Check) -> Availability:
        key = subject.backend.name, subject.op.name, check.requires
        if key not in self._found:
            worker = self.runtime(subject.backend).worker
            self._found[key] = find_availability(subject, check, worker)
        return self._found[key]

    def _new_corpus(self, subject: Subject, seed: int, count: int) -> Corpus:
        op, in_families = subject.op, _in_families(subject, count)
        return Corpus(op, subject.dtype, seed, count, in_families, self.judge(op))

    def _earlier_cases(self, subject: Subject, check: Check, earlier: Earlier) -> Iterator[Case]:
        """A baseline's own cases, where it had another seed or profile."""
        plan = earlier.seed, PROFILES.get(earlier.profile, 0)
        if earlier.identities and plan != (self.settings.seed, self.settings.count):
            cases = subject.cases(check, self._new_corpus(subject, *plan))
            yield from (case for case in cases if case.identity in earlier.identities)

    def _make_cases_while_waiting(self, backend: Backend) -> None:
        coming, self._first_results = self._first_results, ()
        # A mistake in a description is raised again by the result that meets it.
        with contextlib.suppress(Exception):
            for subject, check in (pair for pair in coming if pair[1].name != "golden"):
                subject.op._for_run(self.settings, subject.dtype)
                corpus = self.corpus(subject)
                if corpus.is_on_disk or not self.runtime(backend).worker.is_importing:
                    return
                list(subject.cases(check, corpus))


def _in_families(subject: Subject, count: int) -> bool:
    """Whether cases are to share their shapes, since each new one takes seconds to build."""
    is_slow = getattr(subject.backend.adapter, "builds_engines", False)
    return is_slow and count >= PROFILES["nightly"]
