"""One operator on one backend in one dtype: what applies to it, and trying a case on it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._process import OutOfMemory, OverLimit, Raised, Start, WorkerCrash
from opconform._spec import (
    Case,
    Invalid,
    Operator,
    Precision,
    Registry,
    Results,
    Verdict,
    precision,
    widen,
)
from opconform._spec.arithmetic import coarsest, default_precisions
from opconform._spec.backend import Backend, Implementation, NotRun
from opconform._spec.backward import as_run
from opconform._spec.declarations import Arithmetic, KnownFailure, Unsupported
from opconform._spec.dtypes import usual_dtype
from opconform._spec.errors import (
    CannotRun,
    DescriptionError,
    NoGradient,
    ReferenceCrash,
    Violation,
    one_line,
)
from opconform._spec.guesses import Arguments, KernelCost
from opconform._spec.requests import DoubleBackward, FarRows
from opconform._spec.results import CRASH, OVER_LIMIT, WRONG_GRADIENTS
from opconform._verdict import MOST_RUNS, Judge, reference_results, with_declared_cotangents

from .checks import CHECKS, Check
from .checks.layouts import refuses_layouts
from .execute import CostOf, KernelError, Unreached
from .refusals import Cause
from .runtime import Runtime

# A reference's own gradient is held against differences at this many elements of each input.
SELF_CHECK_ELEMENTS = 12
AS_A_COPY = (
    "it ran as a copy in a new interpreter. If it works in your own process, the copy lacks "
    "something that you have set up there: pass in_process=True"
)
WRAPS_A_SESSION = (
    "the kernel runs an ONNX Runtime session, whose buffers and state this check cannot reach: "
    "give opconform.Node as the kernel"
)
DETACHED = (
    "the gradient through {0} was not judged, since the kernel gives it none and the reference "
    "does. If that is meant, add no_gradient=[{0!r}], or give its Output grad=False"
)


@dataclass(frozen=True)
class Refused(NotRun):
    """The kernel deliberately turned down a case that is not the user's own."""


@dataclass(frozen=True)
class Subject:
    """What is under test: one operator, on one backend, in one dtype."""

    registry: Registry
    op: Operator
    backend: Backend
    dtype: str
    arithmetic: str | None = None  # In place of the declared one.
    _detached: set[str] = field(default_factory=set)  # Outputs that are known to lack a gradient.
    _unmet: set[str] = field(default_factory=set)  # The arithmetics that some case was too far for.
    _runs_a_session: list[bool] = field(default_factory=list)  # Empty until it is known.

    @cached_property
    def implementation(self) -> Implementation | None:
        return self.registry.implementation(self.backend, self.op)

    @cached_property
    def known_failures(self) -> list[KnownFailure]:
        return self.registry.declared(KnownFailure, self.backend, self.op)

    @cached_property
    def _precisions(self) -> dict[str, Precision]:
        """Those that it may meet, by name. The finest is first."""
        declared = self.registry.declared(Arithmetic, self.backend, self.op)
        names = [entry.name for entry in declared if self.dtype in entry.dtypes]
        if name := self.arithmetic or next(reversed(names), "float32" * self.is_reference):
            return {name: precision(name, self.dtype)}
        return default_precisions(self.dtype, self.op.may_overflow)

    @property
    def precision(self) -> Precision:
        """The coarsest that it may have."""
        return list(self._precisions.values())[-1]

    @cached_property
    def _limits(self) -> list[Unsupported]:
        declared = self.registry.declared(Unsupported, self.backend, self.op)
        return [entry for entry in declared if self.dtype in entry.dtypes]

    @property
    def is_registered(self) -> bool:
        """False if a user's operator or backend has replaced this one."""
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

    def checks(self, in_every_dtype: bool = False) -> list[str]:
        """Those that get a result. What is wholly unsupported gets one, to say so."""
        has_golden = bool(self.op.golden or self.op._stored_cases(self.dtype))
        if self.is_reference:
            own_gradient = ["gradients"] if self.has_gradients and self.dtype == "float64" else []
            return own_gradient + (["golden"] if has_golden else [])
        if self.why_unsupported(CHECKS["values"]):
            return ["values"]
        left_out = {"golden": not has_golden, "gradients": not self.op.has_gradient(self.dtype)}
        return [
            name
            for name, check in CHECKS.items()
            if (name == "gradients" or not self.why_unsupported(check))
            and not left_out.get(name)
            and (in_every_dtype or self.dtype == usual_dtype(self.op.dtypes) or not check.one_dtype)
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
        if check.name == "double_backward" and (self.op.judge or not self.op.has_written_gradient):
            return "it needs a torch reference or a gradient function, and no judge"
        if check.name == "export" and not self.implementation.is_exported:
            return "it is not declared to export"
        adapter = self.backend.adapter
        if check.optional and check.name not in (*adapter.checks, *getattr(adapter, "_checks", ())):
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

    def derive_given(self, check: Check, corpus: Corpus, case: Case) -> Case:
        """As `derive`, for a case that was not generated."""
        if check.gradients and self.has_gradients:
            case = corpus.with_cotangent(case, self._later_outputs)
        return self.derive(check, corpus, case)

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
        if self.has_autograd and self.backend.own_code:
            case = check.for_functions(case)
        usable = list(filter(self.claims, case.history))
        return case if len(usable) == len(case.history) else replace(case, history=tuple(usable))

    def count_cost(self, corpus: Corpus, runtime: Runtime) -> None:
        """Lets a generator that guesses know what the kernel compiles or interprets."""

        def cost_of(arguments: Arguments) -> KernelCost | None:
            case = replace(self.op.case(self.dtype, **arguments), seed=1)  # With no trial runs.
            if self.has_gradients and judge.is_valid(case):
                case = corpus.with_cotangent(case, self._later_outputs)
            return self.cost(case, runtime) if self.claims(case) else None

        judge = corpus.judge
        if self.op.guesses and self.op.guesses.cost is None:
            self.op.guesses.count_cost(cost_of)
            runtime.worker.replace()  # So that the plan has the first call, with all that it does.

    def cost(self, case: Case, runtime: Runtime) -> KernelCost | None:
        if not hasattr(self.backend.adapter, "cost"):
            return None
        try:
            found: KernelCost = runtime.run(self.backend, self.op, CostOf(case))
        except (Raised, WorkerCrash):  # The plan's own cases will show it, if it is a fault.
            return None
        return found

    def unreached(self, runtime: Runtime) -> list[str]:
        if not hasattr(self.backend.adapter, "unreached"):
            return []
        return list(runtime.worker.call(self.backend.name, self.op.name, Unreached()))

    def why_not_taken(self, case: Case, runtime: Runtime) -> str | None:
        """The error or the crash that a case ends in, whatever its results."""
        try:
            reply = runtime.run(self.backend, self.op, case, times=10)
        except WorkerCrash as crash:
            return str(crash)
        return str(reply.raised) if isinstance(reply, KernelError) else None

    def attempt(
        self,
        check: Check,
        case: Case,
        runtime: Runtime,
        judge: Judge,
        most_runs: int = MOST_RUNS,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Verdict | NotRun:
        """`meanwhile` may give the runtime its next case, before this one's results are judged."""
        if reason := self.why_declined(case):
            return NotRun("unsupported", reason)
        invalid, case = Invalid.of(case), self.as_sent(case, judge)
        try:
            reply = runtime.run(self.backend, self.op, case, check.patience)
        except WorkerCrash as crash:
            if FarRows.of(case) and isinstance(
                crash, OutOfMemory
            ):  # As a copy with its strides does.
                return NotRun(
                    "unsupported", "the kernel takes memory for the gaps between the rows"
                )
            symptom = OVER_LIMIT if isinstance(crash, OverLimit) else CRASH
            return Verdict(_with_output(str(crash), runtime), symptom=symptom)
        if isinstance(reply, NotRun):
            return reply
        if isinstance(reply, KernelError):
            return self._on_error(reply, case, runtime, judge)
        if isinstance(reply, NoGradient):
            return self._attempt_without(str(reply), check, case, runtime, judge, most_runs)
        if isinstance(reply, CannotRun):
            return Verdict(discriminating=False, gaps=(str(reply),))
        if isinstance(reply, Violation):
            return Verdict(str(reply), symptom="a broken rule")
        if invalid:
            accepted = invalid == Invalid("forbidden") and self.backend.own_code
            return Verdict(f"accepted forbidden input ({case.name})" if accepted else None)
        meanwhile()
        verdict = self.judged(check, case, reply, judge, most_runs)
        if verdict.symptom == "a wrong shape" and self._has_fewer_axes(case):
            return Refused(
                "unsupported", str(verdict.problem)
            )  # As for a vector that it broadcasts.
        if check.needs_the_kernel_itself and not verdict.problem and self._wraps(case, runtime):
            return NotRun("unsupported", WRAPS_A_SESSION)
        return verdict

    def _wraps(self, case: Case, runtime: Runtime) -> bool:
        """Whether the kernel is a function that runs an ONNX Runtime session."""
        if not self._runs_a_session:
            is_function = self.has_autograd and self.backend.own_code
            cost = (
                self.cost(replace(case, history=(), options={}), runtime) if is_function else None
            )
            self._runs_a_session.append(bool(cost and cost.runs_a_session))
        return self._runs_a_session[0]

    def _has_fewer_axes(self, case: Case) -> bool:
        guesses = None if self.op.is_optional else self.op.guesses
        return bool(guesses and any(guesses.rank_change(x) < 0 for x in (case, *case.history)))

    def as_sent(self, case: Case, judge: Judge) -> Case:
        """With the cotangents that this kernel takes. It is the same object if it has them."""
        if Invalid.of(case):
            return case
        return _keeping(_with_declared_cotangents(case, judge), self._later_outputs)

    def judged(
        self, check: Check, case: Case, answers: Sequence[Results], judge: Judge, most_runs: int
    ) -> Verdict:
        """The verdict on what the kernel gave for each call of a case."""
        try:
            *earlier, last = (
                self._with_symptom(step, self._verdict(step, got, judge, most_runs))
                for step, got in zip((*case.history, case), answers)
            )
        except DescriptionError:
            if self._is_a_guess(case) and not judge.apply(_has_results, case):
                return Verdict(discriminating=False)
            raise
        except ReferenceCrash as crash:
            gap = f"{case.name} was not judged, since {crash}"
            return Verdict(discriminating=False, gaps=() if self._is_a_guess(case) else (gap,))
        if objection := check.review(self.backend.name, case, answers[-1]):
            last &= Verdict(objection)
        if not any(x.problem for x in (*earlier, last)) and (found := check.across(case, answers)):
            last = Verdict(found, symptom="other bits")
        for number, verdict in enumerate(earlier, 1):
            if verdict.problem:
                problem = f"in call {number} of {len(answers)}, {verdict.problem}"
                return replace(verdict, problem=problem, answers=answers)
        absent = [x.name for x in self.op.outputs if x.optional and x.name not in answers[-1]]
        return replace(
            last,
            discriminating=any(verdict.discriminating for verdict in (*earlier, last)),
            notes=last.notes + _unrepeatable(case, answers),
            judged=tuple(answers[-1]),
            unjudged={
                **last.unjudged,
                **dict.fromkeys(absent, "the kernel does not give it"),
                **self._left_out(check),
            },
            answers=answers,
            arithmetic=coarsest(x.arithmetic for x in (*earlier, last)),
        )

    def _verdict(self, case: Case, got: Results, judge: Judge, most_runs: int) -> Verdict:
        """By the finest arithmetic that it meets. One that it has missed before is tried last."""
        differences = SELF_CHECK_ELEMENTS if self.is_reference else 0
        found: dict[str, Verdict] = {}
        for name in sorted(self._precisions, key=lambda name: name in self._unmet):
            exactness, guesses = self._precisions[name], self.op.guesses
            exactness = guesses.precision_on(case, exactness) if guesses else exactness
            verdict = found[name] = judge.verdict(case, got, exactness, most_runs, differences)
            if not verdict.problem:
                self._unmet.update(found.keys() - {name})
                return replace(verdict, arithmetic=name if len(self._precisions) > 1 else None)
        return found[list(self._precisions)[-1]]

    def _with_symptom(self, case: Case, verdict: Verdict) -> Verdict:
        is_gradient = verdict.wrong_tensor and verdict.wrong_tensor in self.op.gradient_dtypes(case)
        return replace(verdict, symptom=WRONG_GRADIENTS) if is_gradient else verdict

    def _is_a_guess(self, case: Case) -> bool:
        """Whether the case is other than the user's own, so that the kernel may refuse it."""
        guesses = self.op.guesses
        steps = (case, *case.history)
        return bool(guesses and (case.layouts or not all(map(guesses.is_example, steps))))

    def _on_error(
        self, error: KernelError, case: Case, runtime: Runtime, judge: Judge
    ) -> Verdict | NotRun:
        raised, cause = error
        if Invalid.of(case):
            return self._on_invalid_input(error)
        notes = [raised.frames] * bool(raised.frames and self.backend.own_code)
        if FarRows.of(case) and (
            cause is Cause.REFUSAL or (cause is Cause.SLIP and judge.apply(refuses_layouts, case))
        ):
            return NotRun("unsupported", f"the kernel refuses them: {one_line(str(raised), 100)}")
        if self.op.is_optional and cause in (Cause.REFUSAL, Cause.SLIP):
            return Refused("unsupported", one_line(str(raised), 160))
        if (guesses := self.op.guesses) and self._is_a_guess(case):
            is_excused = cause is Cause.SLIP and (
                any(map(guesses.rank_change, (case, *case.history)))
                or (bool(case.layouts) and judge.apply(refuses_layouts, case))
            )
            if cause is Cause.REFUSAL or is_excused:
                return Refused("unsupported", one_line(str(raised), 100))
            if cause is Cause.BUG and not judge.apply(_has_results, case):
                return Verdict(discriminating=False)
            notes.append("that is a slip: only its own check, in the forward pass, refuses a call")
        elif runtime.worker.start is Start.NEW_INTERPRETER and self.backend.own_code:
            notes.append(AS_A_COPY)
        problem = _with_output(f"raised {raised}", runtime)
        return Verdict(problem, notes=tuple(notes), symptom=f"the error {raised.type_name}")

    def _on_invalid_input(self, error: KernelError) -> Verdict | NotRun:
        if error.cause is Cause.TABLE:
            return NotRun("unsupported", "no model can express some forbidden input")
        if error.cause is Cause.REFUSAL:
            return Verdict()
        if not self.backend.own_code:
            return NotRun("unsupported", "some invalid input trips the code that calls the runtime")
        problem = f"raised {error.raised}, which is a bug and no refusal"
        return Verdict(problem, symptom="an error that is no refusal")

    def _attempt_without(
        self, output: str, check: Check, case: Case, runtime: Runtime, judge: Judge, most_runs: int
    ) -> Verdict | NotRun:
        """The kernel has no gradient through an output. That is a gap, if the reference has one."""
        steps = (case, *case.history)
        without = _keeping(case, {name for x in steps for name in x.later_cotangents} - {output})
        is_optional = any(x.optional for x in self.op.outputs if x.name == output)
        is_alone = not any(x.any() for x in without.cotangent_tensors.values())
        is_stuck = not any(np.any(x.later_cotangents.get(output, 0)) for x in steps)
        if is_optional and (is_alone or is_stuck):
            return NotRun("unsupported", f"the kernel gives no {output} to differentiate")
        found = self.attempt(check, without, runtime, judge, most_runs)
        if (
            Invalid.of(case)
            or isinstance(found, NotRun)
            or found.problem
            or output in found.unjudged
        ):
            return found
        is_known = output in self._detached or not found.answers
        if is_known or self.judged(check, case, found.answers, judge, most_runs).problem:
            self._detached.add(output)
            return replace(found, gaps=(*found.gaps, DETACHED.format(output)))
        return found

    def _left_out(self, check: Check) -> dict[str, str]:
        every = self.op.later_outputs(self.dtype, undeclared=check.needs_gradients)
        return {
            f"the gradient through {name}": "its Output lacks grad=True"
            for name in every
            if name not in self._later_outputs
        }


def _with_declared_cotangents(case: Case, judge: Judge) -> Case:
    declared = judge.op.later_outputs(case.dtype)
    if case.cotangent is None or case.later_cotangents.keys() >= set(declared):
        return case
    return judge.apply(with_declared_cotangents, case)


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


def _with_output(problem: str, runtime: Runtime) -> str:
    printed = runtime.worker.printed()
    return f"{problem}\nit printed: {printed}" if printed else problem


def _has_results(op: Operator, case: Case) -> bool:
    """A reference may take a call and raise in its backward pass, as at a singular matrix."""
    try:
        for step in (case, *case.history):
            if step.cotangent is not None and op.has_autograd:
                reference_results(*as_run(op, step))
    except DescriptionError:
        return False
    return True
