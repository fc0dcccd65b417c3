"""Evaluating an ONNX graph node by node: exactly, or with imagined rounding errors."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from opconform._backends.onnx.standard_node import each_float
from opconform._spec.dtypes import FLOATS, dtype_name, is_float

from .graph import ModelGraph, Values, reads, writes
from .node_kinds import CONVERTING, QUANTISERS, STEPWISE
from .node_runner import By, NodeRunner
from .noise import Noise
from .weights import Weights, weights_folder

# It is shown each node's position and results, and may give others in their place.
Watcher = Callable[[int, dict[str, Any]], Values | None]


class Evaluator:
    """Runs a whole graph, or some of its nodes."""

    def __init__(self, graph: ModelGraph, libraries: Sequence[Path], weights: Values) -> None:
        """`weights` are those that have been read already."""
        self.graph = graph
        self.weights = Weights(graph.stored, weights_folder(graph.model), weights)
        self.dtypes = {name: dtype_name(x) for name, x in self.weights.items()} | graph.dtypes
        self._runners = [
            NodeRunner(node, graph.model.opset_import, libraries, index in graph.sizing)
            for index, node in enumerate(graph.nodes)
        ]

    def with_weights(self, values: dict[str, Any]) -> Values:
        return ChainMap(values, self.weights)  # type: ignore[arg-type]

    def run(
        self,
        part: Sequence[int],
        feeds: Values,
        outputs: Sequence[str],
        noise: Noise | None = None,
        watch: Watcher = lambda index, results: None,
    ) -> dict[str, Any]:
        """Without noise, floats come back unrounded."""
        values = dict(feeds)
        known = self.with_weights(values)
        last_use = {name: index for index in part for name in reads(self.graph.nodes[index])}
        for index in part:
            inputs = {name: known[name] for name in reads(self.graph.nodes[index])}
            results = self.step(index, inputs, noise)
            values |= watch(index, results) or results
            for name in inputs:
                if last_use[name] == index and name not in outputs:
                    values.pop(name, None)
        return {name: known[name] for name in outputs}

    @np.errstate(all="ignore")
    def step(self, index: int, inputs: Values, noise: Noise | None) -> dict[str, Any]:
        node = self.graph.nodes[index]
        noise = None if index in self.graph.sizing else noise
        operands = [inputs[name] for name in node.input if name]
        given = {
            name: self._noisy(noise, node, operands, name, x) if noise else x
            for name, x in inputs.items()
        }
        with noise.on_marks(index) if noise else contextlib.nullcontext():
            results = dict(zip(writes(node), self._runners[index](given, self.dtypes)))
        for name, value in results.items():
            if name not in self.dtypes:
                self.dtypes[name] = self._guessed_dtype(value, inputs)
            if noise:
                change = functools.partial(noise.on_output, node, operands, dtype=self.dtypes[name])
                if noise.arithmetic.is_converted and self._reads_a_table(node):
                    change = functools.partial(
                        noise.on_stored, dtype=self.dtypes[node.input[0]], may_be_flushed=True
                    )
                results[name] = each_float(value, change)
        return results

    def _noisy(self, noise: Noise, node: NodeProto, operands: Any, name: str, value: Any) -> Any:
        dtype, is_data = self.dtypes.get(name, ""), name in self.graph.data
        if not (is_data or noise.arithmetic.is_converted):
            return value
        if dtype not in FLOATS and name in node.input and not isinstance(value, list):
            return noise.on_quantised(node, list(node.input).index(name), value)
        if is_data:
            return each_float(value, functools.partial(noise.on_input, node, operands, dtype=dtype))
        return each_float(value, functools.partial(noise.on_weight, node, dtype=dtype))

    def _reads_a_table(self, node: NodeProto) -> bool:
        """Of floats, which were rounded when the model was converted."""
        is_stored = node.op_type in ("Gather", "Cast") and node.input[0] in self.weights
        return is_stored and self.dtypes[node.input[0]] in FLOATS

    def _guessed_dtype(self, value: Any, inputs: Mapping[str, Any]) -> str:
        """After a node that ONNX does not know, floats are taken to keep their dtype."""
        array = np.asarray(value[0] if isinstance(value, list) and value else value)
        given = (self.dtypes[name] for name in inputs if self.dtypes.get(name) in FLOATS)
        return next(given, dtype_name(array)) if array.dtype == np.float64 else dtype_name(array)

    def decides(self, index: int) -> bool:
        """Whether the node's result may jump when its data move a little. Known after a run."""
        node = self.graph.nodes[index]
        if node.op_type in QUANTISERS and {*node.output}.isdisjoint(self.graph.outputs):
            return False  # Its steps are noise.
        if node.op_type == "IsNaN":
            return False  # No rounding turns it. torch exports one after each attention's softmax.
        takes_floats = any(self.dtypes.get(x) in FLOATS for x in self.graph.data & {*reads(node)})
        gives_others = any(self.dtypes[x] not in FLOATS for x in self.graph.data & {*writes(node)})
        return takes_floats and (gives_others or node.op_type in STEPWISE)

    def computing_nodes(self) -> list[tuple[str, bool]]:
        """The type of each, and whether no runtime evaluated it. Known after a run."""
        return [
            (node.op_type, bool(runner.way and runner.way.by is not By.RUNTIME))
            for node, runner in zip(self.graph.nodes, self._runners)
            if node.output[0] in self.graph.data and node.op_type not in CONVERTING
        ]


def are_same_decisions(some: Values, others: Values) -> bool:
    """A node that also gives the values that it picked is told by its indices."""
    names = [name for name, x in some.items() if not is_float(np.asarray(x))] or list(some)
    return all(np.array_equal(some[name], others[name]) for name in names)
