"""After a model has failed: the first node, or fused group, that is wrong given right inputs."""

import bisect
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from opconform._backends.onnx.interface import checker_problem
from opconform._backends.onnx.whole_model import load
from opconform._backends.onnxruntime.sessions import unoptimised
from opconform._process import Raised, WorkerCrash
from opconform._spec import Array, NotRun, Results, Verdict
from opconform._verdict import Steps

from .graph import ModelGraph, name_of
from .graph_reference import Part
from .node_text import describe_node
from .noise import Arithmetic
from .parts import Miss, Parts, main_node
from .remote import Remote

SHOWN_NODES = 8
NOT_RUN = 1e300  # Stands for the error over the bound.
UNDER_ROUNDINGS = (
    "the change is smaller than this part's roundings, and shows once those are taken out. "
    "If it is meant, pass arithmetic='16bit_throughout'"
)


@dataclass
class Finding:
    """What the search has shown."""

    lines: list[str]
    node: str | None = None
    part: Part | None = None  # A small model that shows the fault.
    shares: dict[str, float] = field(default_factory=dict)  # Error over bound, node by node.
    blames_the_graph: bool = False


class PartRunner:
    """Runs small models on one backend. Its method is called in a worker."""

    def __init__(self, adapter: Any, weights_folder: Path | None) -> None:
        self._adapter, self._folder = adapter, weights_folder

    def run(self, model: bytes, feeds: Results, optimise: bool) -> list[Array] | None:
        with contextlib.nullcontext() if optimise else unoptimised():
            session = load(self._adapter, model, feeds, self._folder)
        return None if isinstance(session, NotRun) else list(session(feeds))

    def steps(
        self, model: bytes, feeds: Results, inner: Sequence[str], steps: Steps
    ) -> tuple[Steps, list[Array]] | None:
        """Adds the model's last outputs, which are named `inner`, and gives the others."""
        if (results := self.run(model, feeds, optimise=True)) is None:
            return None
        count = len(results) - len(inner)
        for name, x in zip(inner, results[count:], strict=True):
            steps.add(name, x, "float64" if x.dtype == "float64" else "float32")
        return steps, results[:count]


@dataclass
class Diagnosis:
    """The search in one failed case. `own` is the model's GraphReference, which has run on it."""

    graph: ModelGraph
    own: Remote
    arithmetic: Arithmetic
    is_lowered: bool

    def of_the_graph(
        self, parts: Parts | None, whose: str, rounding: Arithmetic | None = None
    ) -> Finding:
        """For a graph that is wrong however it is run. `parts` are those against the reference.

        `rounding` is the arithmetic of a graph that is coarser than float32.
        """
        lines = [f"{whose} is wrong: evaluated node by node, it differs from what is expected"]
        found, nodes = Finding(lines, blames_the_graph=True), self.graph.nodes
        if parts is None:
            lines.append("to have the node named, give `reference` and not `expected`")
            return found
        found.shares = self._named(parts.shares)
        if miss := parts.fault or parts.suspect:
            node = nodes[main_node(miss, [x.op_type for x in nodes])]
            lines.append(f"the first node to depart from the reference is {describe_node(node)}")
            others = [name_of(nodes[i]) for i in miss.nodes if nodes[i] is not node]
            lines += [f"or another of its part: {', '.join(others[:SHOWN_NODES])}"] * bool(others)
            found.node = name_of(node)
            if part := self.own.part(miss.nodes, [miss.name], miss.twins):
                meant = {miss.name: miss.meant.astype(part.expected[miss.name].dtype)}
                alone = rounding and self.own.judge_part(meant, rounding, True)
                if alone and alone.discriminating and not alone.problem:
                    lines.append(UNDER_ROUNDINGS)
                else:
                    found.part = part._replace(expected=meant)
        return found

    def of_the_runtime(self, backend: Remote, can_unoptimise: bool, parts: Parts | None) -> Finding:
        """For a right graph that a backend runs wrongly. `parts` are those against its tensors."""
        shares: dict[int, float] = {}
        miss = parts.fault if parts else None
        # The nodes that its tensors point to come first.
        for index in dict.fromkeys([*(miss.nodes if miss else ()), *range(len(self.graph.nodes))]):
            verdict = self._verdict(backend, nodes := [index])
            shares[index] = verdict.worst_share or NOT_RUN * bool(verdict.problem)
            if verdict.problem:
                line = (
                    f"the first node that it gets wrong is {describe_node(self.graph.nodes[index])}"
                )
                outputs = self.graph.outputs_of(nodes)
                break
        else:
            if not (group := self._wrong_group(backend)):
                return self._only_in_place(miss, shares)
            nodes, outputs, verdict = group
            line = self._describe_group(nodes)
        part = self.own.part(nodes, outputs)
        whose = "the runtime is wrong, and not the graph"
        if verdict.worst_share == NOT_RUN and checker_problem(onnx.load_from_string(part.model)):
            whose = "the runtime does not take the graph, and neither does onnx.checker"
        lines = [whose, line, f"alone: {verdict.problem}"]
        if can_unoptimise and not self._verdict(backend, nodes, outputs, optimise=False).problem:
            lines.append("it is wrong only with graph optimisation on")
        shares = (parts.shares if parts else {}) | shares
        shares = {index: x for index, x in shares.items() if index <= nodes[-1]}
        name = name_of(self.graph.nodes[nodes[0]])
        return Finding(lines, name, part, self._named(shares))

    def _only_in_place(self, miss: Miss | None, shares: dict[int, float]) -> Finding:
        found = Finding(["no node or group of nodes is wrong alone"], shares=self._named(shares))
        if miss:
            node = self.graph.nodes[main_node(miss, [x.op_type for x in self.graph.nodes])]
            found.lines.append(f"within the model, the first to be wrong is {describe_node(node)}")
            found.node = name_of(node)
        return found

    def _named(self, shares: Mapping[int, float]) -> dict[str, float]:
        return {name_of(self.graph.nodes[index]): shares[index] for index in sorted(shares)}

    def _wrong_group(self, backend: Remote) -> tuple[list[int], list[str], Verdict] | None:
        """The shortest start of the graph that is wrong, and then the shortest end of that."""
        count = len(self.graph.nodes)

        def is_wrong(start: int, end: int) -> bool:
            return bool(self._verdict(backend, range(start, end)).problem)

        end = 2 + bisect.bisect(range(2, count + 1), False, key=lambda end: is_wrong(0, end))
        if end > count:
            return None
        start = bisect.bisect(range(1, end), False, key=lambda start: not is_wrong(start, end))
        nodes = list(range(start, end))
        verdict, outputs = self._verdict(backend, nodes), self.graph.outputs_of(nodes)
        if verdict.wrong_tensor in outputs:
            needed = self.graph.needed_for([verdict.wrong_tensor], nodes)
            if (again := self._verdict(backend, needed, [verdict.wrong_tensor])).problem:
                return needed, [verdict.wrong_tensor], again
        return (nodes, outputs, verdict) if verdict.problem else None

    def _describe_group(self, nodes: Sequence[int]) -> str:
        lines = [
            f"each node is right alone, and these {len(nodes)} are wrong together, as if fused:"
        ]
        lines += [f"  {describe_node(self.graph.nodes[index])}" for index in nodes[:SHOWN_NODES]]
        return "\n".join(lines + ["  ..."] * (len(nodes) > SHOWN_NODES))

    def _verdict(
        self,
        backend: Remote,
        nodes: Sequence[int],
        outputs: Sequence[str] | None = None,
        optimise: bool = True,
    ) -> Verdict:
        part = self.own.part(nodes, outputs or self.graph.outputs_of(nodes))
        try:
            results = part and backend.run(part.model, part.feeds, optimise)
        except (WorkerCrash, Raised) as error:
            return Verdict(
                f"it {'raised ' * isinstance(error, Raised)}{error}", worst_share=NOT_RUN
            )
        if not results:
            return Verdict()
        got = dict(zip(part.expected, results))
        verdict: Verdict = self.own.judge_part(got, self.arithmetic, self.is_lowered)
        return verdict
