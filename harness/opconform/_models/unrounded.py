"""A 16-bit or quantised graph with its roundings taken out, so that they hide no other change.

Its weights are the reference's wherever they were rounded from those, and its quantisers do not
round. Such a graph must agree with the reference as closely as one in float32. See docs/models.md.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from opconform._spec import Array
from opconform._spec.dtypes import ONNX_DTYPES, cast, widen

from .evaluator import Evaluator
from .graph import ModelGraph, Values, reads, writes
from .lowering import Quantiser
from .node_kinds import MOVING, QUANTISERS
from .noise import Noise
from .originals import FEWEST, Originals
from .parts import Miss, Parts
from .qdq import CONSTANTS, UNPACK, spelled_out, unpacked
from .restoring import RESTORE, Restored, as_rounded, exactly, quantised_layers, restored
from .weights import Weights

ROUNDED = "/rounded"  # Ends the name of a stored weight that a Restore stands for.
FEW_BIASES = 0.2  # A converter that corrects biases changes a larger share of them.
# The weights of these set sizes or steps, and must stay as they are.
AS_STORED = (
    *QUANTISERS,
    "DequantizeLinear",
    "MatMulNBits",
    "OneHot",
    "Range",
    "Resize",
    "Upsample",
)


class Unrounded(Evaluator):
    """Evaluates the graph of `written`, which has run, without its roundings."""

    def __init__(self, written: Evaluator, originals: Originals, narrow: frozenset[str]) -> None:
        """`narrow` are the 16-bit dtypes that the model may use."""
        self._written, self._originals, self._narrow = written, originals, narrow
        nodes, self._origins = list[NodeProto](), list[int]()
        names = _restorable(written.graph, narrow)
        for origin, node in _rewritten(written, names):
            nodes.append(node)
            self._origins.append(origin)

        def renamed(weights: Values) -> dict[str, Any]:
            return {name + ROUNDED * (name in names): x for name, x in weights.items()}

        graph = written.graph.with_steps(nodes, renamed(written.graph.stored) | CONSTANTS)
        weights = Weights(graph.stored, written.weights.folder, renamed(written.weights.in_memory))
        super().__init__(graph, written.libraries, weights)
        self.dtypes |= written.dtypes
        self._coarse = set(filter(self._is_coarse, range(len(nodes))))
        self._latest: dict[int, Restored] = {}  # All runs need it, one after the other.
        # A converter that changes biases makes up for the rounding of their matrices.
        layers = dict(quantised_layers(graph))
        changed = {index for index, bias in layers.items() if not self._is_original(bias)}
        self._corrected = changed if len(changed) > FEW_BIASES * len(layers) else set()

    @np.errstate(all="ignore")
    def step(self, index: int, inputs: Values, noise: Noise | None) -> dict[str, Any]:
        node = self.graph.nodes[index]
        if node.op_type == UNPACK:
            return dict(zip(node.output, unpacked(node, inputs)))
        if self._gives_a_weight(node):
            if index not in self._latest:
                originals = None if index in self._corrected else self._originals
                self._latest = {
                    index: restored(node, as_rounded(node, inputs, self.dtypes), originals)
                }
            self.dtypes.setdefault(node.output[0], "float32")
            weight = self._latest[index]
            return {node.output[0]: weight.with_errors(noise.rng) if noise else weight.values}
        if node.op_type in QUANTISERS and self._is_dequantised(node.output[0]):
            results = super().step(index, inputs, None)
            known = {**inputs, **results}
            return results | {node.output[0]: _in_steps(node, known, results[node.output[0]])}
        if noise and index in self._coarse:
            noise = noise.allowing(self._narrow)
        results = super().step(index, inputs, noise)
        for name, x in results.items():
            if self.dtypes[name] == "int32" and getattr(x, "dtype", None) == np.float64:
                self.dtypes[name] = "float32"  # Such sums are no longer whole.
        return results

    def as_written(self, parts: Parts) -> Parts:
        """With the positions of the nodes in the model."""

        def placed(miss: Miss | None) -> Miss | None:
            if miss is None:
                return None
            nodes, strays = (
                sorted({self._origins[i] for i in x}) for x in (miss.nodes, miss.strays)
            )
            return miss._replace(nodes=nodes, strays=strays)

        def by_node(figures: dict[int, float]) -> dict[int, float]:
            return {self._origins[index]: x for index, x in figures.items()}

        return replace(
            parts,
            fault=placed(parts.fault),
            suspect=placed(parts.suspect),
            shares=by_node(parts.shares),
            clipping=by_node(parts.clipping),
        )

    def _gives_a_weight(self, node: NodeProto) -> bool:
        is_fixed = node.output[0] not in self.graph.data
        return node.op_type == RESTORE or (node.op_type == "DequantizeLinear" and is_fixed)

    def _is_dequantised(self, name: str) -> bool:
        """Whether quantised data only go to nodes that take parts of a step."""
        readers = [self.graph.nodes[index] for index in self.graph.readers.get(name, ())]
        return (name in self.graph.data and name not in self.graph.outputs) and all(
            node.op_type in ("DequantizeLinear", "Shape")
            or (
                node.op_type in (*MOVING, "MaxPool")
                and all(map(self._is_dequantised, writes(node)))
            )
            for node in readers
        )

    def _is_coarse(self, index: int) -> bool:
        """Whether a node keeps its 16-bit errors, since it has rounded numbers of its own."""
        node, stored = self.graph.nodes[index], self.graph.stored
        if node.op_type in ("Add", "Sub", RESTORE):
            return False
        attrs = np.array([x.f for x in node.attribute if x.f % 1], np.float32)
        weights = [stored.get(name + ROUNDED) for name in reads(node)]
        return (
            self._written.is_as_written(self._origins[index])
            or any((cast(attrs, dtype) == attrs).any() for dtype in self._narrow)
            or any(x and np.prod(x.dims) < FEWEST for x in weights)
            or any(name in stored and self.dtypes[name] in self._narrow for name in reads(node))
        )

    @np.errstate(all="ignore")
    def _is_original(self, bias: int | str) -> bool:
        """Whether a stored weight, or a node's, is the reference's but for its own rounding."""
        if isinstance(bias, str):
            return self._originals.has(exactly(bias, self.weights[bias]))
        part = self.graph.needed_for(reads(node := self.graph.nodes[bias]))
        if not (
            self._gives_a_weight(node) and self.weights.keys() >= {*self.graph.inputs_of(part)}
        ):
            return False
        return self._originals.has(as_rounded(node, self.run(part, {}, reads(node)), self.dtypes))


def _restorable(graph: ModelGraph, narrow: frozenset[str]) -> set[str]:
    kept = {
        name
        for index, node in enumerate(graph.nodes)
        if index in graph.sizing or node.op_type in AS_STORED
        for name in reads(node)
    }
    return {
        name for name, x in graph.stored.items() if ONNX_DTYPES.get(x.data_type) in narrow
    } - kept


def _rewritten(evaluator: Evaluator, restorable: set[str]) -> Iterator[tuple[int, NodeProto]]:
    """Each with the position of the node that it stands for."""
    graph, waiting = evaluator.graph, set(restorable)
    for origin, nodes in enumerate(spelled_out(graph, evaluator.weights)):
        for name in sorted(waiting.intersection(reads(graph.nodes[origin]))):
            waiting.remove(name)
            yield origin, helper.make_node(RESTORE, [name + ROUNDED], [name])
        yield from ((origin, node) for node in nodes)


def _in_steps(node: NodeProto, known: Values, whole: Array) -> Array:
    """A quantiser's result in parts of a step, unless its steps wipe its input out."""
    x = widen(known[node.input[0]])
    quantiser = Quantiser.of(node, known, x)
    steps = np.where(quantiser.is_relu(x) | (quantiser.scale == 0), 0, x / quantiser.scale)
    unrounded = np.asarray(steps + quantiser.zero)
    error = np.linalg.norm(widen(whole) - unrounded) / max(x.size, 1) ** 0.5
    return whole if quantiser.wipes(steps, float(error)) else unrounded
