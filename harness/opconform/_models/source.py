"""Where the outputs come from that a model is held against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opconform._backends.onnx.interface import fed_inputs
from opconform._process import Raised, Start, WorkerCrash
from opconform._spec import Array, Results, UsageError
from opconform._verdict import Steps

from .given import grouped, listed
from .graph_reference import GraphReference
from .node_runner import UnknownNode
from .remote import Remote
from .weights import OnnxFile


class CannotJudge(UsageError):
    """Nothing is known of the right outputs."""


@dataclass
class Source:
    """Torch code or an ONNX model, in a worker. It takes inputs in the tested model's order."""

    remote: Remote
    label: str
    input_order: Sequence[int] | None = None  # Ours, by its position.
    output_names: Sequence[str] | None = None  # None for torch code.

    def outputs(self, inputs: Results) -> list[Array]:
        """In its own order."""
        try:
            found: list[Array] = self.remote.run(self._ordered(inputs))
        except (WorkerCrash, Raised) as error:
            if isinstance(error, Raised) and error.type_name == UnknownNode.__name__:
                raise CannotJudge(
                    f"{self.label} {what_happened(error)}. Give a library, or a reference"
                ) from error
            raise UsageError(f"{self.label} {what_happened(error)}") from error
        return found

    def keys(self, inputs: Results) -> Sequence[str]:
        """The names of its outputs, if it has any."""
        return self.output_names or self.remote.output_keys(self._ordered(inputs))

    def named_outputs(
        self, inputs: Results, names: Sequence[str], sequences: Sequence[str]
    ) -> dict[str, Any]:
        """By name if it has these names, and otherwise by position. Some may be `sequences`."""
        return self._named(self.outputs(inputs), inputs, names, sequences)

    def steps(
        self, inputs: Results, steps: Steps, names: Sequence[str], sequences: Sequence[str]
    ) -> tuple[Steps, dict[str, Any]]:
        """With the outputs of that very run, which may take other kernels than a plain one."""
        steps, outputs = self.remote.steps(self._ordered(inputs), steps)
        return steps, self._named(outputs, inputs, names, sequences)

    def _named(
        self, outputs: list[Any], inputs: Results, names: Sequence[str], sequences: Sequence[str]
    ) -> dict[str, Any]:
        if self.output_names is None:
            outputs = grouped(outputs, names, sequences)
        keys = self.keys(inputs) if len(outputs) > 1 else ()
        if len(keys) == len(outputs) and set(names) <= set(keys):
            return {name: outputs[list(keys).index(name)] for name in names}
        if len(outputs) != len(names):
            raise UsageError(f"{self.label} gave {len(outputs)} outputs for {list(names)}")
        return dict(zip(names, outputs))

    def roundings(self, inputs: Results) -> set[str]:
        """The dtypes that it computes in, and "quantised" if it is."""
        return set(self.remote.roundings(self._ordered(inputs)))

    def _ordered(self, inputs: Results) -> list[Array]:
        arrays = list(inputs.values())
        return [arrays[i] for i in self.input_order or range(len(arrays))]


def torch_source(
    model: Any, inputs: Any, names: Sequence[str], label: str, start: Start, arithmetic: str
) -> Source:
    """`names` are those of the inputs, in the tested model's order."""
    from opconform._backends.torch import exporters  # noqa: F401  So that each worker inherits it.
    from opconform._backends.torch.model import TorchModel

    is_named = isinstance(inputs, Mapping)
    examples = [inputs[name] for name in names] if is_named else listed(inputs)
    served = TorchModel(model, examples, names if is_named else (), arithmetic)
    return Source(Remote(served, start), f"in eager PyTorch, {label}")


def graph_source(
    file: OnnxFile,
    feeds: Results,
    libraries: Sequence[Path],
    label: str,
    start: Start,
) -> Source:
    own = fed_inputs(file.model)
    if len(own) != len(feeds):
        raise UsageError(f"{label} takes {own}, and not {list(feeds)}")
    order = [list(feeds).index(name) for name in own] if set(own) == set(feeds) else None
    remote = Remote(GraphReference(file, tuple(libraries)), start)
    outputs = [value.name for value in file.model.graph.output]
    return Source(remote, f"evaluated node by node, {label}", order, outputs)


def what_happened(error: WorkerCrash | Raised) -> str:
    return f"raised {error}" if isinstance(error, Raised) else str(error)
