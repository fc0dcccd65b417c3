"""One operator on one backend in one dtype: what applies to it, and trying a case on it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opconform._backends.torch.function import FunctionAdapter
from opconform._cases.corpus import Corpus
from opconform._process import Died, OverLimit, Raised, Worker
from opconform._spec import (
    Case,
    Inferred,
    Invalid,
    Operator,
    Precision,
    Registry,
    Results,
    Verdict,
    precision,
    widen,
)
from opconform._spec.backend import Backend, Implementation, NotRun
from opconform._spec.declarations import Arithmetic, KnownFailure, Unsupported
from opconform._spec.dtypes import usual_dtype
from opconform._spec.errors import Accident, NoGradient, TableError, Violation
from opconform._spec.limits import CASE_SECONDS
from opconform._spec.requests import DoubleBackward
from opconform._spec.results import CRASH, WRONG_GRADIENTS
from opconform._verdict import MOST_RUNS, Oracle, with_declared_cotangents

from .checks import CHECKS, Check
from .checks.layouts import refuses_layouts

# A reference's own gradient is held against differences at this many elements of each input.
SELF_CHECK_ELEMENTS = 12
EXTENT_PER_PATIENCE = 4096  # A kernel may loop over a long axis in Python, or in an interpreter.
TOO_SLOW = "at its pace, large cases would take too long (see OPCONFORM_CASE_SECONDS)"


@dataclass(frozen=True)
class Death(Verdict):
    """The worker crashed, or was stopped at a limit."""

    over_limit: bool = False


@dataclass(frozen=True)
class Subject:
    """What is under test: one operator, on one backend, in one dtype."""

    registry: Registry
    op: Operator
    backend: Backend
    dtype: str
    arithmetic: str | None = None  # In place of the declared one.

    @cached_property
    def implementation(self) -> Implementation | None:
        return self.registry.implementation(self.backend, self.op)

    @cached_property
    def known_failures(self) -> list[KnownFailure]:
        return self.registry.declared(KnownFailure, self.backend, self.op)

    @cached_property
    def precision(self) -> Precision:
        declared = self.registry.declared(Arithmetic, self.backend, self.op)
        names = [entry.name for entry in declared if self.dtype in entry.dtypes]
        return precision(self.arithmetic or (names[-1] if names else "float32"), self.dtype)

    @cached_property
    def _limits(self) -> list[Unsupported]:
        declared = self.registry.declared(Unsupported, self.backend, self.op)
        return [entry for entry in declared if self.dtype in entry.dtypes]

    @property
    def is_registered(self) -> bool:
        """Not once a user's operator or backend has taken the name of a shipped one."""
        return (
            self.registry.operators.get(self.op.name) is self.op
            and self.registry.backends.get(self.backend.name) is self.backend
        )

    @property
    def is_reference(self) -> bool:
        return "reference" in self.backend.dialects

    @property
    def has_gradients(self) -> bool:
        return (
            self.op.has_gradient(self.dtype)
            and "gradients" in self.backend.adapter.checks
            and bool(self.implementation and self.implementation.gradients)
        )

    @property
    def has_autograd(self) -> bool:
        """Whether the kernel is a torch function, which takes a cotangent for any output."""
        is_native = self.implementation is None or self.implementation.dialect == "native"
        return "double_backward" in self.backend.adapter.checks and not is_native

    @cached_property
    def _later_outputs(self) -> list[str]:
        """Those after the first that it is given cotangents for."""
        return self.op.later_outputs(self.dtype, undeclared=self.has_autograd)

    def checks(self) -> list[str]:
        """Those that get a result. What is wholly unsupported gets one, to say so."""
        if self.is_reference:
            own_gradient = ["gradients"] if self.has_gradients and self.dtype == "float64" else []
            return own_gradient + (["golden"] if self.op.golden else [])
        if self.why_unsupported(CHECKS["values"]):
            return ["values"]
        left_out = {"golden": not self.op.golden, "gradients": not self.op.has_gradient(self.dtype)}
        return [
            name
            for name, check in CHECKS.items()
            if (name == "gradients" or not self.why_unsupported(check))
            and not left_out.get(name)
            and (self.dtype == usual_dtype(self.op.dtypes) or not check.one_dtype)
        ]

    def why_unsupported(self, check: Check) -> str | None:
        if self.implementation is None:
            return "it has no such operator"
        if self.dtype not in self.backend.adapter.dtypes:
            return "the runtime cannot carry this dtype"
        if self.is_reference and check.name not in ("golden", "gradients"):
            return "the reference is not compared with itself"
        if reason := next((limit.reason for limit in self._limits if limit.when is None), None):
            return reason
        if check.needs_gradients and not self.has_gradients:
            return "it has no gradients"
        if check.name == "double_backward" and not self.has_autograd:
            return "only a torch function can be differentiated twice"
        if check.name == "double_backward" and (self.op.judge or not self.op.gradient):
            return "it needs a torch reference or a gradient function, and no judge"
        if check.name == "export" and not self.implementation.is_exported:
            return "it is not declared to export"
        if check.optional and check.name not in self.backend.adapter.checks:
            return f"the adapter has no {check.name} check"
        return None

    def why_declined(self, case: Case) -> str | None:
        for name, cotangent in case.later_cotangents.items():
            if name not in self._later_outputs and cotangent.any():
                return f"it takes no cotangent for {name}"
        limits = (limit for limit in self._limits if limit._covers(case))
        return next((limit.reason for limit in limits), None)

    def pins_covering(self, case: Case) -> list[KnownFailure]:
        """A pin for invalid input excuses nothing else, and no other pin excuses a crash there."""
        is_invalid = Invalid.of(case) is not None
        pins = [pin for pin in self.known_failures if (pin.check == "invalid") == is_invalid]
        return [pin for pin in pins if pin._covers(case)]

    def cases(self, check: Check, corpus: Corpus) -> Iterator[Case]:
        for number, base in enumerate(check.source(corpus)):
            yield self.derive(check, corpus, base, number)
        yield from check.costly(corpus, self.claims)

    def claims(self, case: Case) -> bool:
        return not (self.why_declined(case) or self.pins_covering(case))

    def with_cotangent(self, corpus: Corpus, case: Case) -> Case:
        """For a case that was not generated."""
        return corpus.with_cotangent(case, self._later_outputs) if self.has_gradients else case

    def derive(self, check: Check, corpus: Corpus, base: Case, number: int | None = None) -> Case:
        """The check's own form of a case, less what the backend is declared not to run.

        With its number in the check's source, it is kept for the next backend.
        """

        later = tuple(self._later_outputs)

        def form(gradients: bool) -> Case:
            def build() -> Case:
                if not gradients:
                    return check.derive(corpus, forward_only(base))
                adds = base.cotangent is None and base.choices
                return check.derive(corpus, corpus.with_cotangent(base, later) if adds else base)

            key = (check.name, number, gradients, gradients and later)
            return build() if number is None else corpus.cache.remember(key, build)

        case = form(check.gradients and self.has_gradients)
        if not check.needs_gradients and case.cotangent is not None and self.why_declined(case):
            case = form(False)
        usable = list(filter(self.claims, case.history))
        return case if len(usable) == len(case.history) else replace(case, history=tuple(usable))

    def attempt(
        self, check: Check, case: Case, worker: Worker, oracle: Oracle, most_runs: int = MOST_RUNS
    ) -> Verdict | NotRun:
        if reason := self.why_declined(case):
            return NotRun("unsupported", reason)
        invalid = Invalid.of(case)
        if not invalid:
            case = _keeping(with_declared_cotangents(self.op, case), self._later_outputs)
        try:
            answer = self._call(check, case, worker)
        except Died as death:
            is_over = isinstance(death, OverLimit)
            symptom = "too long or large a call" if is_over else CRASH
            return Death(_with_output(str(death), worker), symptom=symptom, over_limit=is_over)
        except Raised as error:
            if invalid and str(error).startswith(TableError.__name__):
                return NotRun("unsupported", "no model can express some forbidden input")
            if invalid:
                return Verdict()
            kind = str(error).partition(":")[0]
            if direction := self.novelty(case):
                return NotRun("unsupported", f"it raised on cases with {direction}: {kind}")
            frames = (error.frames,) if error.frames and self.backend.own_code else ()
            problem = _with_output(f"raised {error}", worker)
            return Verdict(problem, notes=frames, symptom=f"the error {kind}")
        if isinstance(answer, NotRun):
            return answer
        if isinstance(answer, NoGradient):
            return self._attempt_without(str(answer), check, case, worker, oracle, most_runs)
        if isinstance(answer, Violation):
            return Verdict(str(answer), symptom="a broken rule")
        if isinstance(answer, Accident) and self.backend.own_code:
            return Verdict(f"raised {answer}, which is a bug and no refusal", symptom="an accident")
        if isinstance(answer, Accident):
            return NotRun("unsupported", "some invalid input trips the code that calls the runtime")
        if invalid:
            accepted = invalid == Invalid("forbidden") and self.backend.own_code
            return Verdict(f"accepted forbidden input ({case.name})" if accepted else None)
        differences = SELF_CHECK_ELEMENTS if self.is_reference else 0
        *earlier, last = (
            self._with_symptom(
                step,
                oracle.judge(
                    step, got, self.precision, most_runs=most_runs, differences=differences
                ),
            )
            for step, got in zip((*case.history, case), answer)
        )
        if objection := check.review(self.backend.name, case, answer[-1]):
            last &= Verdict(objection)
        for number, verdict in enumerate(earlier, 1):
            if verdict.problem:
                return replace(
                    verdict, problem=f"in call {number} of {len(answer)}, {verdict.problem}"
                )
        telling = any(verdict.telling for verdict in (*earlier, last))
        absent = tuple(
            f"{output.name} was not compared, since the kernel does not give it"
            for output in self.op.outputs
            if output.optional and output.name not in answer[-1]
        )
        notes = last.notes + absent + self._left_out(check) + _unrepeatable(case, answer)
        return replace(last, telling=telling, notes=notes)

    def _with_symptom(self, case: Case, verdict: Verdict) -> Verdict:
        is_gradient = verdict.wrong_tensor and verdict.wrong_tensor in self.op.gradient_dtypes(case)
        return replace(verdict, symptom=WRONG_GRADIENTS) if is_gradient else verdict

    def _call(self, check: Check, case: Case, worker: Worker) -> Any:
        patience, compiles = check.patience, None
        if isinstance(self.backend.adapter, FunctionAdapter):
            compiles = case.dtype, case.cotangent is None
        request = self.backend.name, self.op.name, case
        if not isinstance(self.op, Inferred):
            return worker.timed_call(*request, patience=patience, compiles=compiles)
        steps, before = (case, *case.history), worker.seconds
        shapes = [{name: x.shape for name, x in step.inputs.items()} for step in steps]
        pace = worker.paces[case.cotangent is None]
        expected = sum(map(pace.expected_seconds, shapes))
        if expected > CASE_SECONDS.value / 4 and self.novelty(case):
            return NotRun("unsupported", TOO_SLOW)  # Or a slow kernel would be taken to hang.
        longest = max((n for shape in shapes[0].values() for n in shape), default=0)
        patience += longest // EXTENT_PER_PATIENCE
        answer = worker.timed_call(*request, patience=patience, compiles=compiles)
        if not isinstance(answer, NotRun):
            pace.note(shapes[0], worker.seconds - before)
        return answer

    def novelty(self, case: Case) -> str | None:
        """How the case goes beyond the user's examples, so that the kernel may decline it."""
        if not isinstance(self.op, Inferred):
            return None
        if case.layouts and refuses_layouts(self.op, case):
            return "layouts that the reference refuses too"
        return next(filter(None, map(self.op.novelty, (case, *case.history))), None)

    def _attempt_without(
        self, output: str, check: Check, case: Case, worker: Worker, oracle: Oracle, most_runs: int
    ) -> Verdict | NotRun:
        """A kernel may return a statistic that has no gradient. That is told, and is no fault."""
        note = f"no gradient was checked through {output}, since the kernel gives it none"
        case = _keeping(case, case.later_cotangents.keys() - {output})
        if not any(x.any() for x in case.cotangent_tensors.values()):
            return NotRun("unsupported", note)
        found = self.attempt(check, case, worker, oracle, most_runs)
        return found if isinstance(found, NotRun) else replace(found, notes=(*found.notes, note))

    def _left_out(self, check: Check) -> tuple[str, ...]:
        every = self.op.later_outputs(self.dtype, undeclared=check.needs_gradients)
        return tuple(
            f"no gradient was checked through {name}, since its Output lacks grad=True"
            for name in every
            if name not in self._later_outputs
        )


def forward_only(case: Case) -> Case:
    """The case and its history, with no gradients asked for."""
    history = tuple(map(forward_only, case.history))
    options = {} if DoubleBackward.of(case) else case.options
    return replace(case, cotangent=None, later_cotangents={}, history=history, options=options)


def _keeping(case: Case, outputs: Collection[str]) -> Case:
    """With only these outputs' among the later cotangents, also in its history."""
    if all(name in outputs for step in (case, *case.history) for name in step.later_cotangents):
        return case
    later = {name: x for name, x in case.later_cotangents.items() if name in outputs}
    history, stored = tuple(_keeping(step, outputs) for step in case.history), case.stored
    if stored and any(x.any() for name, x in case.later_cotangents.items() if name not in later):
        # The stored gradients were of those cotangents too.
        gradients = [f"grad_{name}" for name in case.inputs]
        stored = replace(
            stored, results={n: x for n, x in stored.results.items() if n not in gradients}
        )
    return replace(case, later_cotangents=later, history=history, stored=stored)


def _unrepeatable(case: Case, answers: Sequence[Results]) -> tuple[str, ...]:
    """The reuse check makes the same call first and last."""
    if not case.history or case.history[0].fingerprint != case.fingerprint:
        return ()
    return tuple(
        f"two calls on the same input gave different {name}, both within the bound"
        for name, first in answers[0].items()
        if not np.array_equal(widen(first), widen(answers[-1].get(name, first)), equal_nan=True)
    )


def _with_output(problem: str, worker: Worker) -> str:
    printed = worker.printed()
    return f"{problem}\nit printed: {printed}" if printed else problem
