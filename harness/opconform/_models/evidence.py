"""What is known of a model on each case, whichever backend runs it."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import onnx

from opconform._backends.onnx.interface import fed_values
from opconform._backends.onnx.values import from_tensors
from opconform._spec import Case, Precision, dtype_name
from opconform._verdict import Steps

from .given import sequences_of
from .graph import ModelGraph
from .lowering import is_quantised, narrow_floats
from .noise import SIXTEEN_BITS, Arithmetic
from .parts import Parts
from .remote import Remote
from .source import Source

T = TypeVar("T")


def once_per_case(method: Callable[..., T]) -> Callable[..., T]:
    """The engine hands back copies of a case, so it is known by its contents."""
    answers: dict[object, T] = {}

    def cached(case: Case, *rest: object) -> T:
        if (key := (case.fingerprint, *rest)) not in answers:
            answers[key] = method(case, *rest)
        return answers[key]

    return cached


@dataclass
class Evidence:
    """A model, what it is held against, and what their evaluations have shown.

    Attributes:
        own: The model's GraphReference.
        reference: What gave the expected outputs, if that is another model, which has steps.
        is_foreign: Whether the expected outputs come from anything but the graph itself.
        is_export: Whether the model was not given as ONNX.
    """

    model: onnx.ModelProto
    own: Remote
    reference: Source | None
    is_foreign: bool
    is_export: bool
    arithmetic: str

    def __post_init__(self) -> None:
        self.graph = once_per_case(self._graph)
        self.narrow = once_per_case(self._narrow)
        self._roundings = once_per_case(self._references_roundings)
        self.parts = once_per_case(self._parts)

    @property
    def has_other_graph(self) -> bool:
        return bool(self.reference and self.reference.output_names)

    def feeds(self, case: Case) -> dict[str, Any]:
        """Its inputs as the model takes them."""
        return from_tensors(case.inputs, fed_values(self.model))

    def select(self, case: Case) -> list[int]:
        """Makes it the case that `own` works on. Gives the branches and iterations it takes."""
        taken: list[int] = self.own.select(list(self.feeds(case).values()))
        return taken

    def _graph(self, case: Case) -> ModelGraph:
        return ModelGraph(self.model, self.select(case))

    def one_sided(self, cases: Sequence[Case]) -> dict[str, bool]:
        """The branches that no case took, in words, and whether a flag chooses them."""
        taken = {key: x for case in cases for key, x in self.graph(case).branches.items()}
        return {
            f"the {'else' if is_true else 'then'} branch of {name}": is_flag
            for (name, is_true), is_flag in taken.items()
            if (name, not is_true) not in taken
        }

    def _narrow(self, case: Case) -> frozenset[str]:
        """The 16-bit dtypes that it may use. A few stray nodes must not excuse themselves."""
        assert case.stored is not None
        graph = self.graph(case)
        used = SIXTEEN_BITS.intersection(graph.dtypes.values())
        if not self.is_foreign or self.arithmetic == "16bit_throughout":
            return used
        allowed = {dtype_name(x) for x in (*case.inputs.values(), *case.stored.results.values())}
        if not (self.is_export or self.arithmetic == "float32"):
            allowed |= narrow_floats(graph)
        if used - allowed:
            allowed |= self._roundings(case)
        return used & allowed

    def _references_roundings(self, case: Case) -> set[str]:
        """A module has to run for them."""
        return self.reference.roundings(self.feeds(case)) if self.reference else set()

    def lowerings(self, case: Case) -> list[str]:
        """In which ways it is coarser than float32."""
        return sorted(self.narrow(case)) + ["quantised"] * is_quantised(self.graph(case))

    def arithmetic_of(self, case: Case, declared: Precision, is_converted: bool) -> Arithmetic:
        return Arithmetic(case.dtype, declared, self.arithmetic, self.narrow(case), is_converted)

    def _parts(self, case: Case, declared: Precision) -> Parts | None:
        """The graph against the reference's steps, if it has any."""
        if self.reference is None:
            return None
        arithmetic = self.arithmetic_of(case, declared, is_converted=True)._replace(
            is_evaluated=True
        )
        outputs = [x.name for x in self.model.graph.output], sequences_of(self.model)
        with tempfile.TemporaryDirectory() as folder:
            steps = Steps(Path(folder), {} if self._is_unrounded(case) else None)
            theirs, expected = self.reference.steps(self.feeds(case), steps, *outputs)
            self.select(case)
            found: Parts = self.own.walk(theirs, expected, arithmetic)
        return found

    def clipping(self, case: Case, declared: Precision) -> dict[int, float]:
        """By quantiser, the share that it cuts: of the reference's tensors, if it has any."""
        parts: Parts | None = self.parts(case, declared)
        self.select(case)
        return parts.clipping if parts else dict(self.own.clipping())

    def _is_unrounded(self, case: Case) -> bool:
        """Whether the graph is judged without its roundings, since the reference has none."""
        if self.is_export or self.arithmetic == "16bit_throughout" or not self.lowerings(case):
            return False
        return self._roundings(case).isdisjoint({*SIXTEEN_BITS, "quantised"})
