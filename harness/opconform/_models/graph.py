"""An ONNX model as a list of nodes, from which parts can be cut."""

import copy
import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from opconform._backends.onnx.interface import fed_inputs
from opconform._backends.onnx.standard_node import standard_opset
from opconform._backends.onnx.values import described, tensor_type
from opconform._spec.dtypes import FLOATS, ONNX_DTYPES

from .loops import LOOPS, Unrolled, inner_graphs, iteration_cost
from .node_kinds import RANDOM

Values = Mapping[str, Any]  # Arrays by name, and lists of them for sequences.
MOST_UNROLLED = 4000  # Nodes, of all loops together. A loop that needs more counts as one node.
FLAG_STEPS = ("Cast", "Equal", "Gather", "Greater", "Identity", "Not", "Reshape", "Squeeze")


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what the graphs inside it take from outside."""
    names = list(node.input)
    for graph in inner_graphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(x for inner in graph.node for x in reads(inner)), *(x.name for x in graph.output)]
        names += [name for name in used if name not in own]
    return list(filter(None, dict.fromkeys(names)))


def writes(node: NodeProto) -> list[str]:
    return list(filter(None, node.output))


def name_of(node: NodeProto) -> str:
    """A node without a name goes by its first output."""
    return node.name or writes(node)[0]


def _is_tensor_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and node.attribute[0].name == "value"


def _makers(nodes: Sequence[NodeProto]) -> dict[str, int]:
    return {name: index for index, node in enumerate(nodes) for name in writes(node)}


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each after those that it reads, and otherwise as given. Converters append their casts."""
    makers = _makers(nodes)
    sorter = graphlib.TopologicalSorter(
        {i: [makers[x] for x in reads(node) if x in makers] for i, node in enumerate(nodes)}
    )
    sorter.prepare()
    ordered, ready = [], list[int]()
    while ready := sorted([*ready, *sorter.get_ready()]):
        ordered.append(nodes[index := ready.pop(0)])
        sorter.done(index)
    return ordered


def _weights_late(nodes: Sequence[NodeProto], stored: Collection[str]) -> list[NodeProto]:
    """A weight is dequantised or cast just before its use. Converters do them all first."""
    weights, places, first_use = set(stored), list(range(len(nodes))), dict[str, int]()
    for node in nodes:
        weights.update(writes(node) if weights.issuperset(reads(node)) else ())
    for index, node in reversed(list(enumerate(nodes))):
        if weights.issuperset(writes(node)):
            places[index] = min(first_use.get(x, len(nodes)) for x in writes(node))
        first_use |= {x: min(places[index], first_use.get(x, len(nodes))) for x in reads(node)}
    return [nodes[index] for index in sorted(range(len(nodes)), key=places.__getitem__)]


def _branches(node: NodeProto) -> dict[bool, onnx.GraphProto]:
    return {x.name == "then_branch": x.g for x in node.attribute}


class ModelGraph:
    """The nodes that a model's outputs need, in order, and what can be read from them."""

    def __init__(self, model: onnx.ModelProto, taken: Sequence[int] = ()) -> None:
        """Each If and loop in turn is opened, to the branch or the iterations `taken`."""
        self.model = model = inline_local_functions(model) if model.functions else model
        self.inputs, self.outputs = fed_inputs(model), [x.name for x in model.graph.output]
        # ONNX Runtime takes its own nodes without an import, and its tools may write none.
        self.opsets = list(model.opset_import)
        if all(x.domain != "com.microsoft" for x in self.opsets) and any(
            node.domain == "com.microsoft" for node in model.graph.node
        ):
            self.opsets.append(helper.make_opsetid("com.microsoft", 1))
        self.stored: dict[str, TensorProto] = {}
        # By an If and a branch that it takes: whether that is chosen by an input that is a flag.
        self.branches: dict[tuple[str, bool], bool] = {}
        self.nodes: list[NodeProto] = []
        self._room, self._left_closed = MOST_UNROLLED, set[str]()
        self._insert(0, model.graph)
        for course in taken:
            node = self.next_closed
            assert node is not None
            (self._open_branch if node.op_type == "If" else self._open_loop)(node, course)

    def _open_branch(self, node: NodeProto, condition: int) -> None:
        at, before = self.nodes.index(node), self.needed_for(node.input)
        is_flag = all(self.nodes[index].op_type in FLAG_STEPS for index in before)
        is_flag &= not self.stored.keys() >= {*self.inputs_of(before), *node.input[: not before]}
        self.branches[name_of(node), bool(condition)] = is_flag
        branch = _branches(node)[bool(condition)]
        self.nodes[at : at + 1] = [
            helper.make_node("Identity", [x.name], [y], name_of(node))
            for x, y in zip(branch.output, node.output)
            if x.name != y
        ]
        self._insert(at, branch)

    def _open_loop(self, node: NodeProto, count: int) -> None:
        if not 0 < (cost := count * iteration_cost(node)) <= self._room:
            self._left_closed.add(writes(node)[0])
            return
        self._room -= cost
        del self.nodes[at := self.nodes.index(node)]
        self._insert(at, Unrolled(node, count, standard_opset(self.opsets)).graph)

    def _insert(self, at: int, graph: onnx.GraphProto) -> None:
        self.stored |= {x.name: x for x in graph.initializer}
        self.stored |= {x.output[0]: x.attribute[0].t for x in graph.node if _is_tensor_constant(x)}
        nodes = _in_order([node for node in graph.node if not _is_tensor_constant(node)])
        self.nodes[at:at] = _weights_late(nodes, self.stored)
        self.nodes = [self.nodes[index] for index in self.needed_for(self.outputs)]

    @property
    def next_closed(self) -> NodeProto | None:
        """The first loop, or If whose branches can stand here with no name used twice."""
        used = {name for node in self.nodes for name in node.output}
        for node in self.nodes:
            is_old = node.op_type == "Scan" and standard_opset(self.opsets) < 9  # It had a batch.
            if node.op_type in LOOPS and not is_old and writes(node)[0] not in self._left_closed:
                return node
            if node.op_type == "If":
                inner = {y for x in _branches(node).values() for n in x.node for y in writes(n)}
                if inner.isdisjoint(used - {*node.output}):
                    return node
        return None

    def needed_for(self, names: Iterable[str], among: Sequence[int] | None = None) -> list[int]:
        """The positions of the nodes that these tensors come from, near or far."""
        wanted, found = set(names), []
        for index in reversed(range(len(self.nodes)) if among is None else among):
            if not wanted.isdisjoint(self.nodes[index].output):
                wanted.update(reads(self.nodes[index]))
                found.append(index)
        return found[::-1]

    def inputs_of(self, part: Sequence[int]) -> list[str]:
        own = {name for index in part for name in self.nodes[index].output}
        names = (name for index in part for name in reads(self.nodes[index]))
        return [name for name in dict.fromkeys(names) if name not in own]

    def outputs_of(self, part: Sequence[int]) -> list[str]:
        """Those that the rest of the model uses."""
        own = set(part)
        return [
            name
            for index in part
            for name in writes(self.nodes[index])
            if name in self.outputs or not own.issuperset(self.readers.get(name, ()))
        ]

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """For each tensor, the positions of the nodes that read it."""
        readers: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            for name in reads(node):
                readers.setdefault(name, []).append(index)
        return readers

    @cached_property
    def makers(self) -> dict[str, int]:
        """For each tensor, the position of the node that gives it."""
        return _makers(self.nodes)

    def only_reader(self, name: str) -> int | None:
        readers = self.readers.get(name, ())
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    @cached_property
    def data(self) -> set[str]:
        """The tensors that follow the inputs' values or chance, and not just shapes."""
        names = {*self.inputs, *(x.output[0] for x in self.nodes if x.op_type in RANDOM)}
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and not names.isdisjoint(reads(node)):
                names.update(writes(node))
        return names

    @cached_property
    def sizing(self) -> set[int]:
        """The nodes that work out shapes and indices from no data. They must round as written."""
        constants = (x for node in self.nodes for x in writes(node) if x not in self.data)
        sizes = [x for x in constants if x in self.dtypes and self.dtypes[x] not in FLOATS]
        sizes += [x for node in self.nodes if node.op_type == "Resize" for x in node.input[1:]]
        among = [i for i, node in enumerate(self.nodes) if self.data.isdisjoint(node.output)]
        return set(self.needed_for(sizes, among))

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """As far as ONNX can infer them. That of a sequence is its tensors'."""
        graph = self.model.graph
        stored = [
            helper.make_tensor_value_info(name, x.data_type, x.dims)
            for name, x in self.stored.items()
        ]
        inputs = [x for x in graph.input if x.name in self.inputs]
        typed = self.with_nodes(self.nodes, inputs + stored, graph.output)
        typed.graph.value_info.extend(graph.value_info)
        typed = onnx.shape_inference.infer_shapes(typed).graph
        codes = {
            x.name: tensor_type(x).elem_type
            for x in (*typed.input, *typed.value_info, *typed.output)
        }
        return {name: ONNX_DTYPES[code] for name, code in codes.items() if code in ONNX_DTYPES}

    def with_steps(
        self, nodes: Sequence[NodeProto], stored: dict[str, TensorProto]
    ) -> "ModelGraph":
        """A graph that gives the same tensors by these nodes."""
        other = copy.copy(self)
        other.nodes, other.stored = list(nodes), stored
        for name in ("readers", "makers", "data", "sizing"):
            vars(other).pop(name, None)
        return other

    def with_nodes(
        self, nodes: Sequence[NodeProto], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> onnx.ModelProto:
        """A model of the same opsets."""
        graph = helper.make_graph(nodes, self.model.graph.name or "part", inputs, outputs)
        seen = Counter[str]()
        for node in (node for node in graph.node if node.name):
            seen[name := node.name] += 1  # The iterations of a loop share their names.
            node.name += f"/{seen[name]}" * (seen[name] > 1)
        return helper.make_model(
            graph, opset_imports=self.opsets, ir_version=max(self.model.ir_version, 4)
        )

    def cut(
        self, part: Sequence[int], inputs: Values, outputs: Values, fed: Collection[str]
    ) -> onnx.ModelProto:
        """These nodes as a model of fixed shapes. Inputs that are not `fed` are stored in it."""
        model = self.with_nodes(
            [self.nodes[index] for index in part],
            [described(name, inputs[name], has_shape=True) for name in fed],
            [described(name, x, has_shape=True) for name, x in outputs.items()],
        )
        model.graph.initializer.extend(
            numpy_helper.from_array(x, name) for name, x in inputs.items() if name not in fed
        )
        return model
