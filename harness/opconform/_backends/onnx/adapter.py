"""The base of every adapter for a runtime that reads ONNX."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opconform._spec import Adapter, Array, Case, NotRun, Operator, Runner

from .graph import build_model

Session = Callable[[Mapping[str, Array]], Sequence[Array]]


class OnnxAdapter(Adapter):
    """The base of an adapter for a runtime that reads ONNX, which need only define `load`."""

    def load(self, model: bytes) -> Session | NotRun:
        """Gives a function from the model's inputs, by name, to its outputs, in order."""
        raise NotImplementedError

    def load_for(self, model: bytes, example: Mapping[str, Array]) -> Session | NotRun:
        """As `load`. A runtime that compiles for given shapes takes them from these inputs."""
        return self.load(model)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        session = self.load_for(build_model(call, op, case).SerializeToString(), case.tensors)
        return session if isinstance(session, NotRun) else lambda case: session(case.tensors)
