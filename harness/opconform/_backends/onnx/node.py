"""opconform.Node: an operator as one ONNX node, and the libraries that have its kernels."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from opconform._spec import Implementation, UsageError, as_list, require_known
from opconform._spec.paths import beside_the_caller

from .graph import Graph

Paths = str | os.PathLike[str] | list[str | os.PathLike[str]] | None


class Node:
    """One ONNX node, such as "com.acme::MyOp", or a standard one, such as "Softmax".

    It takes the operator's tensors in order, and its attributes by name.

    Args:
        onnxruntime: Its custom-op library, or several.
        tensorrt: Its plugin library, or several. "libplugin.so:initPlugins" names an init function.
        attrs: The node's names for attributes, with None to leave one out. Or a function from the
            operator's attributes, as keywords, to a dict of the node's.
        opset: That of the model's standard nodes.
    """

    def __init__(
        self,
        name: str,
        *,
        onnxruntime: Paths = None,
        tensorrt: Paths = None,
        attrs: Mapping[str, str | None] | Callable[..., Mapping[str, Any]] | None = None,
        opset: int | None = None,
    ) -> None:
        self.domain, _, self.op_type = str(name).rpartition("::")
        if not self.op_type.isidentifier():
            raise UsageError(f'a node is named like "com.acme::MyOp" or "Softmax", not {name!r}')
        self.attrs, self.opset = attrs or {}, opset
        self.libraries: dict[str, tuple[Path, ...]] = {
            runtime: tuple(map(beside_the_caller, as_list(paths)))
            for runtime, paths in (("onnxruntime", onnxruntime), ("tensorrt", tensorrt))
            if paths
        }

    def __call__(self, graph: Graph, *inputs: str, **attrs: Any) -> Any:
        if callable(self.attrs):
            own = dict(self.attrs(**attrs))
        else:
            for name in self.attrs:
                require_known("attribute in Node's attrs", name, attrs)
            own = {new: x for name, x in attrs.items() if (new := self.attrs.get(name, name))}
        graph.opset = self.opset or max(graph.opset, self._first_opset())
        given = {name: x for name, x in own.items() if x is not None}
        return graph.node(self.op_type, *inputs, outputs=graph.outputs, domain=self.domain, **given)

    def _first_opset(self) -> int:
        from onnx import defs

        if self.domain:
            return 0
        schemas = [x for x in defs.get_all_schemas_with_history() if not x.domain]
        require_known("standard node", self.op_type, {x.name for x in schemas})
        return min(x.since_version for x in schemas if x.name == self.op_type)

    def _implementations(self, op: str) -> Iterator[Implementation]:
        """For each runtime that it has a library of, or else for all that read ONNX."""
        runtimes = list(self.libraries) or ["onnxruntime"] * (self.domain == "com.microsoft")
        for dialect in [f"{runtime}_node" for runtime in runtimes] or ["onnx"]:
            yield Implementation(dialect, op, self, gradients=False)


def libraries_of(call: object, runtime: str) -> tuple[Path, ...]:
    return call.libraries.get(runtime, ()) if isinstance(call, Node) else ()
