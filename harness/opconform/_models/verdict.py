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
from .judging import Closeness, closeness, judge_by_size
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
            gap = f"{dropout} drops values at random: export the model in evaluation mode"
            return Verdict(discriminating=False, gaps=(gap,))
        if (random := own.random_node()) and known.is_foreign and not known.has_other_graph:
            gap = f"{random} draws random numbers: check the ONNX file alone, or against another"
            return Verdict(discriminating=False, gaps=(gap,))
        has_shapes = random or all(got[name].shape == x.shape for name, x in expected.items())
        parts = known.parts(case, declared) if has_shapes else None
        known.select(case)
        clipping: dict[int, float] = parts.clipping if parts else own.clipping()
        # What lies behind a quantiser that clips much says nothing of the graph.
        spoilt = min((i for i, x in clipping.items() if x > MUCH_CLIPPING), default=math.inf)
        if parts and parts.fault and max(parts.fault.nodes) < spoilt:
            return _failed(parts)
        as_run = self._runtimes_parts(case, declared) if has_shapes else None
        if as_run and as_run.fault:
            return _failed(as_run)
        # Once the parts have shown the graph right, its own outputs give the narrower bound.
        is_graph_right = not known.is_foreign or bool(
            (lowerings or random) and parts and parts.is_whole
        )
        known.select(case)
        if random:
            reason = f"{random} draws random numbers, so only parts were"
            verdict = Verdict(discriminating=False, unjudged={"the model as a whole": reason})
        else:
            arithmetic = known.arithmetic_of(case, declared, is_converted=not is_graph_right)
            verdict, width = own.judge(
                None if is_graph_right else expected, got, arithmetic, bool(lowerings), most_runs
            )
            if lowerings and width >= 1:
                verdict = replace(verdict, discriminating=False)
        most, at = max(((x, i) for i, x in clipping.items()), default=(0, 0))
        clipper = name_of(known.graph(case).nodes[at]) if most else ""
        clips = f"the quantiser {clipper} clips {most:.0%} of its input at its calibrated range"
        if verdict.problem and (is_graph_right or most < SOME_CLIPPING):
            return verdict
        if verdict.problem or (known.is_foreign and most > MUCH_CLIPPING):
            gap = f"{clips}, which is no rounding. Give inputs like those that it was calibrated on"
            return Verdict(discriminating=False, gaps=(gap,))
        if not random:
            self._closeness[case.name] = closeness(expected, got, width)
        self._passed_parts[case.name] = [x for x in (parts, as_run) if x]
        self._lowerings |= dict.fromkeys(lowerings)
        is_right = not known.is_foreign or bool(parts and parts.is_whole)
        unjudged, is_all = dict(verdict.unjudged), False
        if self.is_onnx_runtime and not known.is_foreign:
            kinds, is_all = own.unjudged()
            unjudged |= kinds
        if not as_run and self._wants_its_tensors(case):
            unjudged["each node within the model"] = "it could not show its tensors"
        gap = "only the runtime under test can evaluate its nodes: give a reference"
        return replace(
            verdict,
            discriminating=verdict.discriminating or bool(is_right and as_run and as_run.is_whole),
            unjudged=unjudged,
            notes=(clips,) * (most > SOME_CLIPPING),
            gaps=(gap,) * is_all,
        )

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
            count, widest = sum(x.count for x in judged), max(x.widest for x in judged)
            result.notes.append(
                f"{count} parts were judged alone, each within {widest:.2g} times its size"
            )
        if self._lowerings:
            result.notes.append(f"it was judged as a {' and '.join(self._lowerings)} model")


def _failed(parts: Parts) -> Verdict:
    assert parts.fault is not None
    return Verdict(parts.fault.words, max(parts.shares.values()), 1)
