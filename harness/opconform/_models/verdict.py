"""The verdict on one backend's outputs of a model: by its parts, and as a whole."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from opconform._backends.onnx.values import as_tensors
from opconform._process import Raised, WorkerCrash
from opconform._spec import Case, Precision, Result, Results, Verdict, precision
from opconform._verdict import MOST_RUNS, Steps

from .diagnosis import Diagnosis, Finding
from .evidence import Evidence, once_per_case
from .graph import name_of
from .judging import Closeness, closeness, judge_by_size, shapes
from .lowering import stray_node
from .node_kinds import QUANTISED_INPUTS
from .node_text import describe_node
from .parts import Parts
from .remote import Remote

# As shares of a tensor's size: clipping that is worth a note, and that leaves little to judge.
SOME_CLIPPING, MUCH_CLIPPING = 0.01, 0.3
SATURATES = (
    "on an x86 CPU without VNNI, ONNX Runtime's products of uint8 and int8 saturate: "
    "quantise with reduce_range=True, or with uint8 weights. A bias near 2^31 can wrap its sums"
)
CALIBRATED = "Give inputs like those that it was calibrated on"
STRAY = "If that is meant, pass arithmetic='16bit_throughout'"


@dataclass
class ModelVerdict:
    """Called as an operator's judge is. `runner` gives the backend's PartRunner."""

    evidence: Evidence
    runner: Callable[[], Remote]
    is_onnx_runtime: bool
    folder: Path  # For the backend's tensors.
    _closeness: dict[str, Closeness] = field(default_factory=dict)  # These two go by case.
    _passed_parts: dict[str, list[Parts]] = field(default_factory=dict)
    _lowerings: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._runtimes_parts = once_per_case(self._parts_as_run)
        self.shown = once_per_case(self._shown)

    def __call__(self, case: Case, got: Results, declared: Precision, most_runs: int) -> Verdict:
        assert case.stored is not None
        try:
            return self._by_graph(case, case.stored.results, got, declared, most_runs)
        except (WorkerCrash, Raised) as error:
            verdict, self._closeness[case.name] = judge_by_size(case, got, declared)
            note = f"the bound is only an estimate, since the graph failed to evaluate: {error}"
            return replace(verdict, notes=(note,))

    def _by_graph(
        self, case: Case, expected: Results, got: Results, declared: Precision, most_runs: int
    ) -> Verdict:
        known, own = self.evidence, self.evidence.own
        lowerings = known.lowerings(case)
        known.select(case)
        if dropout := own.training_node():
            return _undecided(f"{dropout} drops values at random: export it in evaluation mode")
        if (random := own.random_node()) and known.is_foreign and not known.has_other_graph:
            return _undecided(f"{random} draws random numbers: give an ONNX reference, or none")
        parts, clipping = known.parts(case, declared), known.clipping(case, declared)
        # What lies behind a quantiser that clips much says nothing of the graph.
        spoilt = min((i for i, x in clipping.items() if x > MUCH_CLIPPING), default=math.inf)
        if parts and parts.fault and max(parts.fault.nodes) < spoilt:
            return _failed(parts)
        if (as_run := self._runtimes_parts(case, declared)) and as_run.fault:
            return _failed(as_run)

        is_right = not known.is_foreign or bool(parts and parts.is_whole)
        have_parts_passed = is_right and bool(as_run and as_run.is_whole)
        # Once the parts have shown the graph right, its own outputs give the narrower bound.
        is_own = is_right and bool(lowerings or not known.is_foreign)
        if random:
            verdict = _only_by_parts(f"{random} draws random numbers")
        elif have_parts_passed and self._has_shapes_of_its_own(case, expected, got):
            verdict = _only_by_parts("rounding decides the shapes of its outputs")
        else:
            arithmetic = known.arithmetic_of(case, declared, is_converted=not is_own)
            known.select(case)
            rest = got, arithmetic, bool(lowerings), most_runs
            verdict, width = own.judge(None if is_own else expected, *rest)
            if lowerings and width >= 1:
                verdict = replace(verdict, discriminating=False)
            if not verdict.problem:
                self._closeness[case.name] = closeness(expected, got, width)

        most, at = max(((x, i) for i, x in clipping.items()), default=(0, 0))
        clipper = name_of(known.graph(case).nodes[at]) if most else ""
        clips = f"the quantiser {clipper} clips {most:.0%} of its input at its calibrated range"
        if verdict.problem and (is_own or most < SOME_CLIPPING):
            return verdict
        if verdict.problem or (known.is_foreign and most > MUCH_CLIPPING):
            return _undecided(f"{clips}, which is no rounding. {CALIBRATED}")
        self._passed_parts[case.name] = [x for x in (parts, as_run) if x]
        self._lowerings |= dict.fromkeys(lowerings)
        is_told = verdict.discriminating or have_parts_passed
        verdict = replace(verdict, discriminating=is_told, notes=(clips,) * (most > SOME_CLIPPING))
        return self._with_what_was_not_judged(case, verdict)

    def _has_shapes_of_its_own(self, case: Case, expected: Results, got: Results) -> bool:
        """Whether its outputs are not shaped as expected, but as in the run that was judged."""
        shown = self.shown(case)
        return bool(shown and shapes(expected) != shapes(got) == shapes(as_tensors(shown[1])))

    def _with_what_was_not_judged(self, case: Case, verdict: Verdict) -> Verdict:
        known, unjudged, is_all = self.evidence, dict(verdict.unjudged), False
        if self.is_onnx_runtime and not known.is_foreign:
            known.select(case)
            kinds, is_all = known.own.unjudged()
            unjudged |= kinds
        if self._wants_its_tensors(case) and not self.shown(case):
            unjudged["each node within the model"] = "the backend could not show its tensors"
        gap = "only the runtime under test can evaluate its nodes: give a reference"
        return replace(verdict, unjudged=unjudged, gaps=(gap,) * is_all)

    def _wants_its_tensors(self, case: Case) -> bool:
        """Outputs that were given outrank our evaluation, where they are fine enough to decide."""
        known = self.evidence
        return not known.is_foreign or bool(known.reference or known.lowerings(case))

    def _shown(self, case: Case) -> tuple[Steps, Results] | None:
        """The backend's own tensors and outputs. None if it cannot show them, or need not."""
        known = self.evidence
        try:
            if not self._wants_its_tensors(case):
                return None
            known.select(case)
            model, inner = known.own.showing_its_steps()
            steps = Steps(Path(tempfile.mkdtemp(dir=self.folder)))
            shown = self.runner().steps(model, known.feeds(case), inner, steps)
        except (WorkerCrash, Raised):
            return None
        return shown and (shown[0], dict(zip(known.graph(case).outputs, shown[1])))

    def _parts_as_run(self, case: Case, declared: Precision) -> Parts | None:
        """Each node against the backend's own tensors."""
        if not (shown := self.shown(case)):
            return None
        arithmetic = self.evidence.arithmetic_of(case, declared, is_converted=False)
        self.evidence.select(case)
        found: Parts = self.evidence.own.walk(*shown, arithmetic)
        return found

    def finding(self, case: Case) -> Finding:
        """Of a case that has failed."""
        assert case.stored is not None
        known = self.evidence
        declared, graph = precision(known.arithmetic, case.dtype), known.graph(case)
        whose = "the export" if known.is_export else "the graph"
        parts, is_lowered = known.parts(case, declared), bool(known.lowerings(case))
        diagnosis = Diagnosis(
            graph, known.own, known.arithmetic_of(case, declared, False), is_lowered
        )
        outputs = dict(zip(graph.outputs, known.own.run(list(known.feeds(case).values()))))
        if parts and parts.fault:
            arithmetic = known.arithmetic_of(case, declared, is_converted=True)
            return diagnosis.of_the_graph(parts, whose, arithmetic if is_lowered else None)
        if stray := stray_node(graph, known.narrow(case)):
            node, dtype = stray
            other = "the module" if known.is_export else "the rest of it"
            lines = [
                f"{whose} computes in {dtype} and {other} does not, from {describe_node(node)}",
                STRAY,
            ]
            return Finding(lines, name_of(node), blames_the_graph=True)
        if known.is_foreign and not (parts and parts.is_whole):
            arithmetic = known.arithmetic_of(case, declared, is_converted=True)
            expected, outputs = case.stored.results, as_tensors(outputs)
            rest = arithmetic, is_lowered, MOST_RUNS
            if (
                outputs.keys() != expected.keys()
                or known.own.judge(expected, outputs, *rest)[0].problem
            ):
                return diagnosis.of_the_graph(parts, whose)
        as_run = self._runtimes_parts(case, declared)
        known.select(case)
        found = diagnosis.of_the_runtime(self.runner(), self.is_onnx_runtime, as_run)
        kinds = {node.op_type for node in graph.nodes if name_of(node) == found.node}
        if self.is_onnx_runtime and any(len(QUANTISED_INPUTS.get(x, ())) > 1 for x in kinds):
            found.lines.append(SATURATES)
        return found

    def account_for(self, result: Result) -> None:
        """Adds what a pass rests on."""
        if found := list(self._closeness.values()):
            error, width = max(x.error for x in found), max(x.width for x in found)
            undecided = result.undecided / max(result.elements, 1)
            result.notes.append(
                f"the largest error is {error:.2g}, the bound {width:.2g} times the outputs' size, "
                f"and {undecided:.1%} of them are undecided"
            )
        if judged := [x for parts in self._passed_parts.values() for x in parts if x.count]:
            error = max(x.largest_error for x in judged)
            count, widest = sum(x.count for x in judged), max(x.widest for x in judged)
            result.notes.append(
                f"{count} parts were judged alone, with errors of up to {error:.2g} "
                f"and bounds of up to {widest:.2g} times their size"
            )
        if self._lowerings:
            result.notes.append(f"it was judged as a {' and '.join(self._lowerings)} model")


def _failed(parts: Parts) -> Verdict:
    assert parts.fault is not None
    return Verdict(parts.fault.words, max(parts.shares.values()), 1)


def _undecided(gap: str) -> Verdict:
    return Verdict(discriminating=False, gaps=(gap,))


def _only_by_parts(reason: str) -> Verdict:
    unjudged = {"the model as a whole": f"{reason}, so only its parts were"}
    return Verdict(discriminating=False, unjudged=unjudged)
