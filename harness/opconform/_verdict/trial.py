"""Holding one backend's results for one case against the reference's, within the bound."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from opconform._spec import FLOATS, Array, Case, Operator, Precision, Results, Verdict, cast, widen

from .bound import ExpectedTensor
from .cache import Cache, digest
from .compare import Expectation, compare, guess_terms
from .differences import DIFFERENCE_ELEMENTS, DifferenceErrors, Differences
from .neighbours import magnitude, neighbours_size, row_size
from .reference import Change, reference_gradients, reference_outputs
from .steps import Picks, Trace


@dataclass
class Trial:
    """The judging of one case's results. The outputs come first, since they may hold picks."""

    op: Operator
    case: Case
    got: Results
    precision: Precision
    most_runs: int
    cache: Cache
    _picks: list[Picks] = field(default_factory=list)

    def judge_outputs(self, wanted: Sequence[Array]) -> Verdict:
        """Those that the kernel gave, since it may leave out optional ones."""
        is_given = [spec.name in self.got for spec in self.op.outputs]
        specs, wanted = list(compress(self.op.outputs, is_given)), list(compress(wanted, is_given))

        def evaluate(change: Change, real: type) -> list[Array]:
            return list(compress(reference_outputs(self.op, self.case, change, real), is_given))

        own = {
            spec.name: want
            for spec, want in zip(specs, wanted)
            if want.dtype.kind in "iu" and want.shape == self.got[spec.name].shape
            if not (spec.copied or self.case.exact)
        }
        self._picks = [Picks(want, want) for want in own.values()]
        trace = Trace(evaluate, self.case, self.precision, self._picks)
        if any((self.got[name] != want).any() for name, want in own.items()):
            self._picks = trace.allowed_picks([self.got[name] for name in own])
            trace = Trace(evaluate, self.case, self.precision, self._picks)
            wanted = trace.results if self._follows_the_kernel else wanted

        def tensors() -> list[ExpectedTensor]:
            dtypes = self.op.output_dtypes(self.case)
            return [
                self._tensor(spec.name, dtypes[spec.name], want, copied=spec.copied)
                for spec, want in zip(specs, wanted)
            ]

        return self._compare(("outputs", *is_given), [], tensors, trace)[0]

    def judge_gradients(self, outputs: Sequence[Array]) -> Verdict:
        """By the operator's gradient function, and by differences where that gives NaN."""
        evaluate = partial(reference_gradients, self.op, self.case, outputs)
        trace = Trace(evaluate, self.case, self.precision, self._picks, of_gradients=True)

        def tensors() -> list[ExpectedTensor]:
            wanted = trace.results if self._follows_the_kernel else evaluate()
            return self._gradient_tensors([(want, None) for want in wanted])

        keyed = [*self.case.cotangent_tensors.values(), *outputs]
        verdict, expectation = self._compare("gradients", keyed, tensors, trace)
        if verdict.problem:
            return verdict
        # A kernel whose own gradient is NaN there agrees with its reference.
        gaps = [np.isnan(x.want) & ~np.isnan(widen(self.got[x.name])) for x in expectation.tensors]
        if not any(gap.any() for gap in gaps):
            return verdict
        filled = self.judge_by_differences(DIFFERENCE_ELEMENTS, gaps)
        decided = filled.elements - filled.undecided
        undecided, discriminating = (
            verdict.undecided - decided,
            verdict.discriminating or filled.discriminating,
        )
        return (
            filled
            if filled.problem
            else replace(verdict, undecided=undecided, discriminating=discriminating)
        )

    def judge_by_differences(self, elements: int, among: Sequence[Array] | None = None) -> Verdict:
        differences = Differences(self.op, self.case, elements, among)
        got = [self.got[name] for name in self.op.gradient_dtypes(self.case)]
        if all(x.shape == self.case[name].shape for x, name in zip(got, differences.samples)):
            differences.add_suspects(got)
        evidence = DifferenceErrors(differences, self.precision)
        keyed = [*self.case.cotangent_tensors.values(), *differences.samples.values()]
        verdict = self._compare(
            ("differences", elements),
            keyed,
            lambda: self._gradient_tensors(evidence.slopes),
            evidence,
        )[0]
        return replace(verdict, undecided=max(verdict.undecided - differences.tested_in_groups, 0))

    @property
    def _follows_the_kernel(self) -> bool:
        return any((picks.own != picks.followed).any() for picks in self._picks)

    def _compare(
        self,
        label: object,
        keyed: Sequence[Array],
        tensors: Callable[[], list[ExpectedTensor]],
        evidence: Trace | DifferenceErrors,
    ) -> tuple[Verdict, Expectation]:
        """The expectation is kept for the next backend, under the label and the `keyed` tensors."""
        followed = [picks.followed for picks in self._picks]
        key = digest((label, self.case.fingerprint, self.precision), *keyed, *followed)
        kept = self.cache.get(key)
        expectation = kept or Expectation(tensors())
        runs = expectation.runs
        verdict = compare(expectation, evidence, self.got, self.most_runs)
        if not kept or expectation.runs > runs:
            self.cache.put(key, expectation)
        if any(x.name == verdict.wrong_tensor and not x.copied for x in expectation.tensors):
            verdict = replace(verdict, estimated=evidence.unknown_steps)
        return verdict, expectation

    def _gradient_tensors(
        self, wanted: Sequence[tuple[Array, Array | None]]
    ) -> list[ExpectedTensor]:
        """From each gradient, and its uncertainty if it was found by differences."""
        dtypes, inputs = self.op.gradient_dtypes(self.case), self.op.differentiable(self.case)
        gradients = {of: slope[0] for of, slope in zip(inputs, wanted)}
        return [
            self._tensor(
                name, dtype, *slope, self._gate_size(of, gradients), gradient_of=self.case[of]
            )
            for (name, dtype), of, slope in zip(dtypes.items(), inputs, wanted)
        ]

    def _gate_size(self, name: str, gradients: Mapping[str, Array]) -> float:
        """A log-gate's gradient may be a difference of terms of this size, however small it is.

        They are inputs times their gradients, as in q * dq - k * dk, or outputs times theirs.
        """
        gates = self.precision.log_gates
        if name not in gates or not (size := self.case[name].size):
            return 0.0
        given, outputs = self.op.cotangents(self.case), reference_outputs(self.op, self.case)
        terms = [widen(self.case[of]) * x for of, x in gradients.items() if of not in gates]
        terms += [
            widen(given[spec.name]) * output
            for spec, output in zip(self.op.outputs, outputs)
            if spec.name in given
        ]
        return sum(magnitude(x).max(initial=0) * (x.size / size) ** 0.5 for x in terms)

    def _tensor(
        self,
        name: str,
        dtype: str,
        want: Array,
        uncertainty: Array | None = None,
        least_size: float = 0,
        **more: Any,
    ) -> ExpectedTensor:
        op, precision = self.op, self.precision
        terms = op.accumulation(self.case) if op.accumulation else guess_terms(self.case, want)
        if precision.coarse_sums and not op.accumulation:
            terms = 1  # In 16 bits a guess would cost too much. The steps show the real sums.
        size: Array | float = 0.0
        if more.get("copied"):
            want = cast(want, dtype)
        elif name in op.independent_axes or uncertainty is not None:
            size = neighbours_size(want, op.independent_axes.get(name, ()))
        elif dtype in FLOATS:
            size = row_size(want, borrowing=not precision.coarse)
        if uncertainty is not None:
            more["uncertainty"] = uncertainty
        return ExpectedTensor(
            name, dtype, want, precision, terms, np.maximum(size, least_size), **more
        )
