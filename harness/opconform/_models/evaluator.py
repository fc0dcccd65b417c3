"""Evaluating an ONNX graph node by node: exactly, or with imagined rounding errors."""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from opconform._spec.dtypes import FLOATS, dtype_name, is_float

from .graph import ModelGraph, Values, reads, writes
from .node_runner import NodeRunner, each_float
from .noise import STEPWISE, Noise

# It is shown each node's position and results, and may give others in their place.
Watcher = Callable[[int, dict[str, Any]], Values | None]


class Evaluator:
    """Runs a whole graph, or some of its nodes."""

    def __init__(self, graph: ModelGraph, libraries: Sequence[Path]) -> None:
        self.graph = graph
        self.weights = {name: numpy_helper.to_array(x) for name, x in graph.stored.items()}
        self.dtypes = {name: dtype_name(x) for name, x in self.weights.items()} | graph.dtypes
        self._runners = [NodeRunner(graph, i, libraries) for i in range(len(graph.nodes))]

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
        known = ChainMap(values, self.weights)
        last_use = {name: index for index in part for name in reads(self.graph.nodes[index])}
        for index in part:
            inputs = {name: known[name] for name in reads(self.graph.nodes[index])}
            with np.errstate(all="ignore"):
                results = self._step(index, inputs, None if index in self.graph.sizing else noise)
            values |= watch(index, results) or results
            for name in inputs:
                if last_use[name] == index and name not in outputs:
                    values.pop(name, None)
        return {name: known[name] for name in outputs}

    def _step(self, index: int, inputs: dict[str, Any], noise: Noise | None) -> dict[str, Any]:
        node = self.graph.nodes[index]
        operands = [inputs[name] for name in node.input if name]
        for name in inputs if noise else ():
            if noise and name in self.graph.data:
                dtype = self.dtypes.get(name, "")
                change = functools.partial(noise.on_input, node, operands, dtype=dtype)
                inputs[name] = each_float(inputs[name], change)
        results = dict(zip(writes(node), self._runners[index](inputs, self.dtypes)))
        for name, value in results.items():
            if name not in self.dtypes:
                self.dtypes[name] = self._guessed_dtype(value, inputs)
            if noise:
                dtype = self.dtypes[name]
                change = functools.partial(noise.on_output, node, operands, dtype=dtype)
                results[name] = each_float(value, change)
        return results

    def _guessed_dtype(self, value: Any, inputs: Mapping[str, Any]) -> str:
        """After a node that ONNX does not know, floats are taken to keep their dtype."""
        array = np.asarray(value[0] if isinstance(value, list) and value else value)
        given = (self.dtypes[name] for name in inputs if self.dtypes.get(name) in FLOATS)
        return next(given, dtype_name(array)) if array.dtype == np.float64 else dtype_name(array)

    def decides(self, index: int) -> bool:
        """Whether the node's result may jump when its data move a little. Known after a run."""
        node = self.graph.nodes[index]
        takes_floats = any(self.dtypes.get(x) in FLOATS for x in self.graph.data & {*reads(node)})
        gives_others = any(self.dtypes[x] not in FLOATS for x in self.graph.data & {*writes(node)})
        return takes_floats and (gives_others or node.op_type in STEPWISE)

    def note(self) -> str:
        """How the nodes that compute floats were evaluated. Known after a run."""
        nodes = [
            (node.op_type, self._runners[index].is_in_float64)
            for index, node in enumerate(self.graph.nodes)
            if any(x in self.graph.data and self.dtypes[x] in FLOATS for x in node.output)
        ]
        narrow = [kind for kind, is_wide in nodes if not is_wide]
        if not narrow:
            return "node by node in float64"
        kinds = ", ".join(sorted(set(narrow)))
        return (
            f"node by node in float64, but {len(narrow)} of {len(nodes)} nodes ({kinds}) "
            "in unoptimised ONNX Runtime at lower precision"
        )


def are_same_decisions(some: Values, others: Values) -> bool:
    """A node that also gives the values that it picked is told by its indices."""
    names = [name for name, x in some.items() if not is_float(np.asarray(x))] or list(some)
    return all(np.array_equal(some[name], others[name]) for name in names)
