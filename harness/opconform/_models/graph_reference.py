"""What a worker does with an ONNX model as a reference: it evaluates, judges and cuts it."""

import functools
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from opconform._spec import Array, Precision, Results, Verdict
from opconform._spec.dtypes import FLOATS, unit_roundoff
from opconform._verdict import MOST_RUNS, Sketch, sketch

from .departure import Departure, find_departure
from .evaluator import Evaluator
from .graph import ModelGraph, Values, writes
from .judging import PartRuns, judge, rounded
from .noise import Noise

Arithmetic = tuple[str, Precision]  # A case's dtype, and how exactly a backend computes in it.


class Part(NamedTuple):
    """Some nodes as a model of their own, with right inputs and the results that are due."""

    model: bytes
    feeds: Results
    expected: Results


class GraphReference:
    """An ONNX graph that is evaluated node by node, as the reference for a model.

    Its methods are called in a worker. They work on the inputs that `run` was last given.
    """

    def __init__(self, model: onnx.ModelProto, libraries: Sequence[Path]) -> None:
        self._graph, self._libraries = ModelGraph(model), libraries
        self._all = range(len(self._graph.nodes))
        self._feeds: Results = {}

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._graph, self._libraries)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, rounded once to their dtypes."""
        feeds = dict(zip(self._graph.inputs, inputs))
        if not (self._feeds and all(map(_are_same, self._feeds.values(), inputs))):
            self._feeds, self._tensors = feeds, dict[str, Any]()
            self._whole = PartRuns(self._evaluator, self._all, feeds, self._graph.outputs)
        return [self._whole.rounded[name] for name in self._graph.outputs]

    def note(self) -> str:
        return self._evaluator.note()

    def judge(
        self, expected: Results, got: Results, arithmetic: Arithmetic, most_runs: int = MOST_RUNS
    ) -> Verdict:
        return judge(self._whole, expected, got, *arithmetic, most_runs)

    def sketches(self, inputs: Sequence[Array], noise: Noise | None = None) -> dict[str, Sketch]:
        """Of each tensor that follows the data, by name."""
        feeds = dict(zip(self._graph.inputs, inputs))
        found = {name: sketch(x) for name, x in feeds.items()}

        def watch(index: int, results: Values) -> None:
            for name, x in results.items():
                if name in self._graph.data and isinstance(x, np.ndarray):
                    found[name] = sketch(x)

        self._evaluator.run(self._all, feeds, [], noise, watch)
        return found

    def tensors(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Any]:
        feeds, part = dict(zip(self._graph.inputs, inputs)), self._graph.needed_for(names)
        return rounded(self._evaluator, self._evaluator.run(part, feeds, names))

    def departure(
        self, theirs: Mapping[str, Sketch], outputs: Sequence[str], arithmetic: Arithmetic
    ) -> Departure:
        inputs = list(self._feeds.values())
        ours, noisy = self.sketches(inputs), self.sketches(inputs, Noise(0, *arithmetic))

        def scale(name: str, exact: Sketch) -> float:
            dtype = self._evaluator.dtypes[name]
            unit = unit_roundoff(dtype) if dtype in FLOATS else 0
            distance = exact.distance(noisy[name])
            least = unit * float(np.linalg.norm(exact.numbers))
            return max(least, distance if np.isfinite(distance) else 0)

        scales = {name: scale(name, exact) for name, exact in ours.items()}
        return find_departure(self._graph, ours, scales, theirs, outputs)

    def part(self, nodes: Sequence[int], outputs: Sequence[str]) -> Part | None:
        """It becomes the one that `judge_part` judges. None if a sequence goes in or out."""
        names = self._graph.inputs_of(nodes)
        self._keep([name for name in names if name not in self._evaluator.weights])
        inputs = {name: (self._tensors | self._evaluator.weights)[name] for name in names}
        self._part = PartRuns(self._evaluator, nodes, inputs, outputs)
        expected = self._part.rounded
        if any(isinstance(x, list) for x in (*inputs.values(), *expected.values())):
            return None
        feeds = {name: x for name, x in inputs.items() if name in self._graph.data}
        model = self._graph.cut(nodes, inputs, expected, feeds)
        return Part(model.SerializeToString(), feeds, expected)

    def judge_part(self, got: Results, arithmetic: Arithmetic) -> Verdict:
        verdict = judge(self._part, self._part.rounded, got, *arithmetic)
        self._tensors = self._part.rounded | self._tensors
        return verdict

    def _keep(self, names: Sequence[str]) -> None:
        """Goes on from the tensors that are kept, so that a walk along the graph is one run."""
        self._tensors |= self._feeds
        if missing := [name for name in names if name not in self._tensors]:
            made = (writes(node) for node in self._graph.nodes)
            unknown = [i for i, names in enumerate(made) if not self._tensors.keys() >= {*names}]
            part = self._graph.needed_for(missing, unknown)
            keep = functools.partial(rounded, self._evaluator)
            self._evaluator.run(
                part, self._tensors, [], watch=lambda _, new: self._tensors.update(keep(new))
            )


def _are_same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
