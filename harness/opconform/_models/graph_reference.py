"""What a worker does with an ONNX model as a reference: it evaluates, judges and cuts it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from opconform._backends.onnx.standard_node import standard_opset
from opconform._backends.onnx.values import as_tensors
from opconform._spec import Array, Results, Verdict
from opconform._spec.dtypes import FLOATS, ONNX_CODES
from opconform._verdict import Steps

from .evaluator import Evaluator, are_equal
from .graph import ModelGraph, Values, name_of, reads, writes
from .judging import PartRuns, judge
from .loops import COUNTER, counting, stated_iterations
from .lowering import is_quantised
from .node_kinds import MOVING, RANDOM, is_requantising
from .node_runner import NodeRunner
from .noise import Arithmetic
from .originals import Originals
from .parts import Parts, Walk
from .unrounded import Unrounded
from .weights import OnnxFile, Weights

LARGEST_SHOWN = 2**22  # In elements: of the tensors inside a model that a backend is asked for.


class Part(NamedTuple):
    """Some nodes as a model of their own, with right inputs and the results that are due."""

    model: bytes
    feeds: Results
    expected: Results


class GraphReference:
    """An ONNX graph that is evaluated node by node, as the reference for a model.

    Its methods are called in a worker. They work on the inputs that it was last given.
    """

    def __init__(self, file: OnnxFile, libraries: Sequence[Path]) -> None:
        (self._model, self._folder), self._libraries = file, libraries
        self._weights: Values = {}
        self._evaluator_for = functools.cache(self._new_evaluator)
        self._feeds: Results | None = None

    def _new_evaluator(self, taken: tuple[int, ...]) -> Evaluator:
        graph = ModelGraph(self._model, taken)
        evaluator = Evaluator(
            graph, self._libraries, Weights(graph.stored, self._folder, self._weights)
        )
        # Only the outer graph's, since two branches may use one name.
        self._weights = self._weights or evaluator.weights.in_memory
        return evaluator

    def select(self, inputs: Sequence[Array]) -> list[int]:
        """Makes these the inputs that it works on. Gives the branches and iterations they take."""
        if self._feeds is None or not are_equal(self._feeds, dict(zip(self._feeds, inputs))):
            self._feeds, self._taken, self._tensors = None, list[int](), dict[str, Any]()
            while True:
                self._evaluator = self._evaluator_for(tuple(self._taken))
                self._graph = graph = self._evaluator.graph
                self._tensors |= (feeds := dict(zip(graph.inputs, inputs)))
                if not (node := graph.next_closed):
                    break
                self._taken.append(self._course(node))
            self._all = range(len(graph.nodes))
            self._feeds, self._whole = (
                feeds,
                PartRuns(self._evaluator, self._all, feeds, graph.outputs),
            )
        return self._taken

    def _course(self, node: onnx.NodeProto) -> int:
        """The condition of an If, or how often a loop goes round."""
        if node.op_type == "If":
            return int(self._values(node.input)[node.input[0]].item())
        inputs = self._values(reads(node))
        if (count := stated_iterations(node, inputs)) is not None:
            return count
        runner = NodeRunner(counting(node), self._graph.opsets, self._libraries, True)
        return int(runner(inputs | {COUNTER: np.array(-1)}, self._evaluator.dtypes)[-1].item()) + 1

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, rounded once to their dtypes."""
        self.select(inputs)
        return [self._whole.rounded[name] for name in self._graph.outputs]

    def roundings(self, inputs: Sequence[Array]) -> set[str]:
        self.select(inputs)
        return {*self._graph.dtypes.values(), *["quantised"] * is_quantised(self._graph)}

    def unjudged(self) -> tuple[dict[str, str], bool]:
        """The types of node that only ONNX Runtime could evaluate, and whether that is all."""
        nodes = self._evaluator.computing_nodes()
        kinds = sorted({kind for kind, is_independent in nodes if not is_independent})
        is_all = bool(kinds) and not any(is_independent for _, is_independent in nodes)
        return {f"the node type {x}": "only ONNX Runtime can evaluate it" for x in kinds}, is_all

    def clipping(self) -> dict[int, float]:
        assert self._whole.exact
        return self._whole.clipping

    def training_node(self) -> str | None:
        """The first Dropout that drops anything."""
        for node in self._graph.nodes:
            if node.op_type == "Dropout" and any(node.input[2:]):
                settings = self._values(list(filter(None, node.input[1:])))
                if all(settings.values()):  # Its ratio and its training mode.
                    return name_of(node)
        return None

    def random_node(self) -> str | None:
        return self._whole.random_node

    def judge(self, expected: Results | None, got: Results, *rest: Any) -> tuple[Verdict, float]:
        """With nothing `expected`, against the graph's own outputs."""
        return judge(self._whole, expected or as_tensors(self._whole.rounded), got, *rest)

    def steps(self, inputs: Sequence[Array], steps: Steps) -> tuple[Steps, list[Array]]:
        """Adds each tensor that follows the data. Also gives the outputs."""

        def watch(_: int, results: Values) -> None:
            for name, x in results.items():
                if name in self._graph.data and isinstance(x, np.ndarray):
                    steps.add(name, x, self._evaluator.dtypes.get(name, ""))

        self.select(inputs)
        watch(0, feeds := self._feeds or {})
        self._evaluator.run(self._all, feeds, [], watch=watch)
        for name, weight in self._evaluator.weights.items() if steps.weights is not None else ():
            steps.add_weight(name, weight)
        return steps, self.run(inputs)

    def walk(self, theirs: Steps, expected: Results, arithmetic: Arithmetic) -> Parts:
        """If `theirs` has weights, the graph is judged without its roundings."""
        feeds, sizes = self._feeds or {}, self._whole.error_sizes
        if theirs.weights is None:
            return Walk(self._evaluator, theirs, arithmetic, sizes).run(feeds, expected)
        assert self._whole.exact
        unrounded = Unrounded(self._evaluator, Originals(theirs.weights), arithmetic.narrow)
        fine = arithmetic._replace(narrow=frozenset())
        return unrounded.as_written(Walk(unrounded, theirs, fine, sizes).run(feeds, expected))

    def showing_its_steps(self) -> tuple[bytes, list[str]]:
        """The model with its floats and requantised tensors as further outputs, and their names."""
        graph, dtypes = self._graph, self._evaluator.dtypes
        assert self._whole.exact
        inner = [
            name
            for node in graph.nodes
            for name in writes(node)
            if name in graph.data and name not in graph.outputs and node.op_type not in MOVING
            if dtypes[name] in (("int8", "uint8") if is_requantising(node.op_type) else ()) + FLOATS
            if 0 < self._whole.sizes[name] <= LARGEST_SHOWN
        ]
        shown = [onnx.helper.make_tensor_value_info(x, ONNX_CODES[dtypes[x]], None) for x in inner]
        inputs = [x for x in graph.model.graph.input if x.name in graph.inputs]
        model = graph.with_nodes(graph.nodes, inputs, [*graph.model.graph.output, *shown])
        for name in set(graph.inputs_of(self._all)) & graph.stored.keys():
            (weight := model.graph.initializer.add()).CopyFrom(graph.stored[name])
            weight.name = name
        return model.SerializeToString(), inner

    def part(
        self, nodes: Sequence[int], outputs: Sequence[str], twins: Values | None = None
    ) -> Part | None:
        """It becomes the one that `judge_part` judges. None if it cannot be judged alone.

        Its inputs are the graph's own tensors, or these `twins` of them.
        """
        members = [self._graph.nodes[index] for index in nodes]
        made = {x for node in members for x in writes(node)}
        if not made.issuperset(outputs) or not all(map(self._can_stand_alone, members)):
            return None
        inputs = self._values(self._graph.inputs_of(nodes))
        inputs |= self._evaluator.rounded({n: x for n, x in (twins or {}).items() if n in inputs})
        self._part = PartRuns(self._evaluator, nodes, inputs, outputs)
        expected = self._part.rounded
        feeds = {n: x for n, x in inputs.items() if n in self._graph.data or isinstance(x, list)}
        model = self._graph.cut(nodes, inputs, expected, feeds)
        return Part(model.SerializeToString(), feeds, expected)

    def _can_stand_alone(self, node: onnx.NodeProto) -> bool:
        """An opened branch or loop hands sequences on by Identity, which takes none before 14."""
        if node.op_type == "Identity" and standard_opset(self._graph.opsets) < 14:
            return not isinstance(self._values(node.input)[node.input[0]], list)
        return node.op_type not in RANDOM

    def judge_part(self, got: Results, arithmetic: Arithmetic, is_lowered: bool) -> Verdict:
        expected, got = as_tensors(self._part.rounded), as_tensors(got)
        if got.keys() != expected.keys():
            return Verdict(f"it gave {', '.join(got)}, and not {', '.join(expected)}")
        for name, want in expected.items():
            if got[name].dtype != want.dtype:
                return Verdict(f"{name} has dtype {got[name].dtype}, expected {want.dtype}")
        verdict, _ = judge(self._part, expected, got, arithmetic, is_lowered)
        self._tensors = self._part.rounded | self._tensors
        return verdict

    def _values(self, names: Sequence[str]) -> dict[str, Any]:
        """Goes on from the tensors that are kept, so that a walk along the graph is one run."""
        known = self._evaluator.with_weights(self._tensors)
        if missing := [name for name in names if name not in known]:
            made = (writes(node) for node in self._graph.nodes)
            unknown = [i for i, names in enumerate(made) if not self._tensors.keys() >= {*names}]
            part = self._graph.needed_for(missing, unknown)
            keep = self._evaluator.rounded
            self._evaluator.run(
                part, self._tensors, [], watch=lambda _, new: self._tensors.update(keep(new))
            )
        return {name: known[name] for name in names}
