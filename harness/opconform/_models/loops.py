"""Loop and Scan nodes, written out as one copy of their body for each iteration."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from opconform._backends.onnx.schemas import attributes_of

LOOPS = ("Loop", "Scan")
COUNTER = "opconform/iteration"
INNER_GRAPH_COST = 50  # In nodes. The whole graph is laid out anew for each that is opened.


def inner_graphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def iteration_cost(node: NodeProto) -> int:
    body = attributes_of(node)["body"]
    return len(body.input) + sum(1 + INNER_GRAPH_COST * bool(inner_graphs(x)) for x in body.node)


def stated_iterations(node: NodeProto, inputs: Mapping[str, Any]) -> int | None:
    """None for a Loop that ends on a condition."""
    if node.op_type == "Scan":
        attrs = attributes_of(node)
        scanned = inputs[node.input[-attrs["num_scan_inputs"]]]
        return int(scanned.shape[attrs.get("scan_input_axes", [0])[0]])
    return None if any(node.input[1:2]) else int(inputs[node.input[0]].item())


def counting(node: NodeProto) -> NodeProto:
    """The Loop with no scanned outputs. It carries COUNTER too, and sets it to each iteration."""
    node, carried = copy.deepcopy(node), len(node.input[2:])
    (body,) = inner_graphs(node)
    del body.output[1 + carried :], node.output[carried:]
    body.node.append(helper.make_node("Identity", [body.input[0].name], [f"{COUNTER}/new"]))
    for listed, name in ((body.input, "old"), (body.output, "new")):
        listed.append(helper.make_tensor_value_info(f"{COUNTER}/{name}", TensorProto.INT64, None))
    node.input.append(COUNTER)
    node.output.append(f"{COUNTER}/last")
    return node


def is_misread_by_onnx(node: NodeProto) -> bool:
    """onnx.reference joins the scanned outputs of a Loop wrongly, and may need its condition."""
    is_plain = any(node.input[1:2]) and len(node.output) == len(node.input[2:])
    return node.op_type == "Loop" and not is_plain


class Unrolled:
    """The nodes of so many iterations. They keep their names, and their tensors get prefixes."""

    def __init__(self, loop: NodeProto, count: int, opset: int) -> None:
        self._loop, self._count, self._opset = loop, count, opset
        self._attrs, self._prefix = attributes_of(loop), next(filter(None, loop.output))
        self.graph = GraphProto()
        body, is_scan = self._attrs["body"], loop.op_type == "Scan"
        kept = len(loop.input) - self._attrs["num_scan_inputs"] if is_scan else len(loop.input) - 2
        carried = list(loop.input[:kept] if is_scan else loop.input[2:])
        if not is_scan:
            carried.insert(0, loop.input[1] or self._constant(np.array(True)))
        shared, nodes = self._keep_weights(body)
        defined, rounds = set(_defined(body)), []
        for number in range(count):
            names = {x: f"{self._prefix}/{number}/{x}" for x in defined} | shared
            if is_scan:
                given = [*carried, *self._slices(loop.input[kept:], number)]
            else:
                given = [self._constant(np.array(number, np.int64)), *carried]
            for name, formal in zip(given, body.input, strict=True):
                self._add("Identity", [name], names[formal.name])
            self.graph.node.extend(_renamed(node, names) for node in nodes)
            results = [names.get(x.name, x.name) for x in body.output]
            carried = results[: len(carried)]
            rounds.append(results[len(carried) :])
        for name, output in zip(carried[not is_scan :], loop.output):
            self._add("Identity", [name], output)
        for position, (names_, output) in enumerate(zip(zip(*rounds), loop.output[kept:])):
            self._stack(names_, output, *self._way("output", position))

    def _keep_weights(self, body: GraphProto) -> tuple[dict[str, str], list[NodeProto]]:
        """Once for all iterations. Gives their new names, and the body's other nodes."""
        constants = [x for x in body.node if x.op_type == "Constant"]
        names = {x: f"{self._prefix}/{x}" for node in constants for x in node.output}
        names |= {x.name: f"{self._prefix}/{x.name}" for x in body.initializer}
        self.graph.node.extend(_renamed(node, names) for node in constants)
        for weight in body.initializer:
            self.graph.initializer.append(weight)
            self.graph.initializer[-1].name = names[weight.name]
        return names, [x for x in body.node if x.op_type != "Constant"]

    def _way(self, side: str, position: int) -> tuple[int, int]:
        """The axis of a scanned input or output, and whether it runs backwards."""
        axes, directions = (self._attrs.get(f"scan_{side}_{x}") for x in ("axes", "directions"))
        return axes[position] if axes else 0, directions[position] if directions else 0

    def _slices(self, scanned: Sequence[str], number: int) -> Iterator[str]:
        for position, name in enumerate(scanned):
            axis, is_backward = self._way("input", position)
            index = np.array(self._count - 1 - number if is_backward else number, np.int64)
            yield self._add("Gather", [name, self._constant(index)], axis=axis)

    def _stack(self, names: Sequence[str], output: str, axis: int, is_backward: int) -> None:
        if self._opset < 13:
            slices = [self._add("Unsqueeze", [x], axes=[axis]) for x in names]
        else:
            axes = self._constant(np.array([axis], np.int64))
            slices = [self._add("Unsqueeze", [x, axes]) for x in names]
        self._add("Concat", slices[:: -1 if is_backward else 1], output, axis=axis)

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}/constant {len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _add(self, kind: str, inputs: Sequence[str], output: str = "", **attrs: Any) -> str:
        output, name = output or f"{self._prefix}/step {len(self.graph.node)}", self._loop.name
        self.graph.node.append(helper.make_node(kind, inputs, [output], name, **attrs))
        return output


def _defined(graph: GraphProto) -> Iterator[str]:
    yield from (x.name for x in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from filter(None, node.output)
        for inner in inner_graphs(node):
            yield from _defined(inner)


def _renamed(original: NodeProto, names: Mapping[str, str]) -> NodeProto:
    def rename(node: NodeProto) -> None:
        node.name = node.name or next(filter(None, node.output))
        for listed in (node.input, node.output):
            listed[:] = [names.get(x, x) for x in listed]
        for graph in inner_graphs(node):
            for x in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
                x.name = names.get(x.name, x.name)
            for inner in graph.node:
                rename(inner)

    rename(node := copy.deepcopy(original))
    return node
