"""An ONNX model in ncnn: our nodes as custom layers, and all between them through pnnx."""

import json
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from opconform._backends.native import native_kernels, node_type
from opconform._spec import Array

from .kernel_net import kernel_net
from .pnnx import ConvertedNet


class ConvertedModel:
    """An ONNX model as ncnn runs it after conversion.

    pnnx crashes on our nodes, so the graph is cut at them, and each piece is converted alone.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._own = [node for node in graph.node if node.domain == "opconform"]
        self._nets: dict[object, tuple[list[str], ConvertedNet]] = {}
        self._stored = {x.name: x for x in graph.initializer} | {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        }

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        known = dict(feeds)
        for node in self._own:
            known |= zip(node.output, _run_own(node, self._compute(node.input, known)))
        return self._compute([x.name for x in self._model.graph.output], known)

    def _compute(self, names: Sequence[str], known: dict[str, Array]) -> list[Array]:
        found = {x: numpy_helper.to_array(self._stored[x]) for x in names if x in self._stored}
        if missing := list(dict.fromkeys(x for x in names if x not in known | found)):
            key = (*missing, *((name, x.shape) for name, x in known.items()))
            if key not in self._nets:
                piece = self._piece(missing, known)
                read = [x.name for x in piece.graph.input]
                self._nets[key] = (
                    read,
                    ConvertedNet(piece.SerializeToString(), [known[x] for x in read]),
                )
            read, net = self._nets[key]
            known |= zip(missing, net([known[x] for x in read]), strict=True)
        return [(found | known)[name] for name in names]

    def _piece(self, outputs: Sequence[str], known: Mapping[str, Array]) -> onnx.ModelProto:
        """The standard nodes that lead from known tensors to these."""
        graph, needed, nodes = self._model.graph, set(outputs), []
        for node in reversed(graph.node):
            if any(name in needed and name not in known for name in node.output):
                nodes.append(node)
                needed.update(node.input)
        made = {name for node in nodes for name in node.output}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in known.items()
            if name in needed - made
        ]
        declared = {x.name: x for x in graph.output}
        results = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in outputs]
        weights = [x for x in graph.initializer if x.name in needed and x.name not in known]
        piece = helper.make_model(
            helper.make_graph(nodes[::-1], graph.name, inputs, results, weights),
            opset_imports=[x for x in self._model.opset_import if x.domain != "opconform"],
            functions=self._model.functions,
            ir_version=self._model.ir_version,
        )
        return onnx.shape_inference.infer_shapes(piece)


def _run_own(node: onnx.NodeProto, inputs: Sequence[Array]) -> list[Array]:
    kernels = {
        node_type(name): (library, name)
        for op, library in native_kernels()
        for name in (op.name, f"{op.name}_grad")
    }
    attrs = {x.name: x.s.decode() for x in node.attribute}
    absent = json.loads(attrs.get("absent", "[]"))
    net = kernel_net(*kernels[node.op_type], attrs["attributes"])
    return net([None if i in absent else x for i, x in enumerate(inputs)])
