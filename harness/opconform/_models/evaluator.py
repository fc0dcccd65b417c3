"""Evaluating an ONNX graph node by node: exactly, or with imagined rounding errors."""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from opconform._backends.onnx.standard_node import each_float
from opconform._backends.onnx.values import as_tensors
from opconform._spec.dtypes import FLOATS, Array, cast, dtype_name, is_float, widen
from opconform._verdict.neighbours import magnitude

from .graph import ModelGraph, Values, reads, writes
from .lowering import Quantiser
from .node_kinds import (
    CONVERTING,
    MOVING,
    QUANTISED_INPUTS,
    QUANTISERS,
    SELF_QUANTISING,
    STEPWISE,
    is_requantising,
)
from .node_runner import AS_WRITTEN, By, NodeRunner
from .noise import Noise
from .weights import Weights

# It is shown each node's position and results, and may give others in their place.
Watcher = Callable[[int, dict[str, Any]], Values | None]


class Evaluator:
    """Runs a whole graph, or some of its nodes."""

    def __init__(self, graph: ModelGraph, libraries: Sequence[Path], weights: Weights) -> None:
        self.graph, self.libraries = graph, libraries
        self.weights = weights
        self.dtypes = {name: dtype_name(x) for name, x in self.weights.items()} | graph.dtypes
        self._runners = [
            NodeRunner(node, graph.opsets, libraries, index in graph.sizing)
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
        node, runner = self.graph.nodes[index], self._runners[index]
        if noise is None or index in self.graph.sizing:
            results = dict(zip(writes(node), runner(inputs, self.dtypes)))
            for name in results.keys() - self.dtypes.keys():
                self.dtypes[name] = self._guessed_dtype(index, results[name], inputs)
            return results
        given = {name: self._noisy(noise, node, name, x) for name, x in inputs.items()}
        dtypes = (self.dtypes.get(name) for name in (*writes(node), *node.input))
        dtype = next((x for x in dtypes if x in FLOATS), "float32")
        found = noise.results(
            node, lambda x, follow: runner(x, self.dtypes, follow), given, self.graph.data, dtype
        )
        return {name: self._stored(noise, node, name, x) for name, x in zip(writes(node), found)}

    def rounded(self, values: Values) -> dict[str, Any]:
        """To the dtypes that the model gives them."""
        return {
            name: each_float(x, functools.partial(cast, dtype=self.dtypes[name]))
            for name, x in values.items()
        }

    def _noisy(self, noise: Noise, node: NodeProto, name: str, value: Any) -> Any:
        dtype, is_data = self.dtypes.get(name, ""), name in self.graph.data
        if not (is_data or noise.arithmetic.is_converted):
            return value
        if is_data and name in node.input[:1] and self._may_quantise_its_data(node, noise):
            return noise.as_8_bits(widen(value))
        if node.op_type in QUANTISED_INPUTS and name in node.input:
            return noise.on_quantised(node, list(node.input).index(name), value)
        if is_data or dtype not in FLOATS:
            return value
        return each_float(value, functools.partial(noise.on_weight, node, dtype=dtype))

    def _may_quantise_its_data(self, node: NodeProto, noise: Noise) -> bool:
        """A runtime may fuse a product and its quantised weight into a node that does."""
        if node.op_type not in ("MatMul", "Gemm") or noise.arithmetic.is_evaluated:
            return node.op_type in SELF_QUANTISING
        maker, weight = self.graph.makers.get(node.input[1]), node.input[1]
        is_dequantised = maker is not None and self.graph.nodes[maker].op_type == "DequantizeLinear"
        return is_dequantised and weight not in self.graph.data

    def _stored(self, noise: Noise, node: NodeProto, name: str, value: Any) -> Any:
        """Rounded to its dtype, so that a later step which is exact stays so."""
        if noise.arithmetic.is_converted and self._reads_a_table(node):
            return noise.on_stored(value, self.dtypes[node.input[0]], may_be_flushed=True)
        if node.op_type in MOVING or (dtype := self.dtypes.get(name, "")) not in FLOATS:
            return value
        return each_float(value, functools.partial(cast, dtype=noise.arithmetic.allowed(dtype)))

    def _reads_a_table(self, node: NodeProto) -> bool:
        """Of floats, which were rounded when the model was converted."""
        is_stored = node.op_type in ("Gather", "Cast") and node.input[0] in self.weights
        return is_stored and self.dtypes[node.input[0]] in FLOATS

    def _guessed_dtype(self, index: int, value: Any, inputs: Mapping[str, Any]) -> str:
        """After a node that ONNX does not know, floats are taken to keep their dtype."""
        array = np.asarray(value[0] if isinstance(value, list) and value else value)
        given = (self.dtypes[name] for name in inputs if self.dtypes.get(name) in FLOATS)
        is_widened = is_float(array) and not self.is_as_written(index)
        return next(given, dtype_name(array)) if is_widened else dtype_name(array)

    def clipped_share(self, index: int, values: Values) -> float:
        """Of the input of a QuantizeLinear: how much lies beyond its calibrated range."""
        x = widen(values[(node := self.graph.nodes[index]).input[0]])
        clipped = Quantiser.of(node, values, x).clipped(x)
        x, clipped = (self._activated(node.output[0], y) for y in (x, clipped))
        return float(np.linalg.norm(magnitude(x - clipped)) / (np.linalg.norm(magnitude(x)) or 1))

    def _activated(self, name: str, x: Array) -> Array:
        """A quantiser just before a Relu or a Clip has the range of that one's result."""
        for kinds in (("DequantizeLinear",), ("Relu", "Clip")):
            index = self.graph.only_reader(source := name)
            if index is None or (node := self.graph.nodes[index]).op_type not in kinds:
                return x
            name = node.output[0]
        assert index is not None
        known = self.with_weights({source: x})
        if not known.keys() >= set(reads(node)):
            return x
        return widen(self.step(index, {y: known[y] for y in reads(node)}, None)[name])

    def decides(self, index: int, outputs: Sequence[str]) -> bool:
        """Whether the node's result may jump when its data move a little. Known after a run."""
        node = self.graph.nodes[index]
        if node.op_type in QUANTISERS or is_requantising(node.op_type):
            return node.output[0] in outputs  # Further on, its steps are noise.
        if node.op_type == "IsNaN":
            return False  # No rounding turns it. torch exports one after each attention's softmax.
        takes_floats = any(self.dtypes.get(x) in FLOATS for x in self.graph.data & {*reads(node)})
        gives_others = any(self.dtypes[x] not in FLOATS for x in self.graph.data & {*writes(node)})
        return takes_floats and (gives_others or node.op_type in STEPWISE)

    def is_as_written(self, index: int) -> bool:
        """Whether the node could be evaluated only in its own dtypes. Known after a run."""
        way = self._runners[index].way
        return bool(way and way.width is AS_WRITTEN)

    def computing_nodes(self) -> list[tuple[str, bool]]:
        """The type of each, and whether no runtime evaluated it. Known after a run."""
        return [
            (node.op_type, is_ours)
            for node, runner in zip(self.graph.nodes, self._runners)
            for is_ours in [bool(runner.way and runner.way.by is not By.RUNTIME)]
            if node.output[0] in self.graph.data and not (node.op_type in CONVERTING and is_ours)
        ]


def are_same_decisions(some: Values, others: Values) -> bool:
    """A node that also gives the values that it picked is told by its indices."""
    names = [name for name, x in some.items() if not isinstance(x, list) and not is_float(x)]
    return are_equal(*({name: x[name] for name in names or some} for x in (some, others)))


def are_equal(some: Values, others: Values) -> bool:
    some, others = as_tensors(some), as_tensors(others)
    return some.keys() == others.keys() and all(
        np.array_equal(x, others[name], equal_nan=is_float(x)) for name, x in some.items()
    )
