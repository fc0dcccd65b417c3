"""The inputs that a model is run on: those given, and others that reach what they do not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opconform._backends.onnx.interface import DynamicAxes
from opconform._backends.onnx.values import as_tensors
from opconform._spec import (
    Array,
    Case,
    Results,
    Stored,
    UsageError,
    cast,
    dtype_name,
    is_float,
    widen,
)
from opconform._spec.dtypes import unit_roundoff

from .drawn import flipped
from .source import CannotJudge

COPY_SCALE = 0.875  # So that a repeated element does not tie with its original.
NOT_RESIZED = "the dynamic axes were not run at another size: give `other_inputs`"


@dataclass
class Samples:
    """Inputs with their right outputs, and the `gaps` that no inputs could be found for."""

    outputs_of: Callable[[Results], Results]
    pairs: list[tuple[Results, Results]] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def add_if_taken(self, inputs: Results) -> bool:
        try:
            self.pairs.append((inputs, self.outputs_of(inputs)))
        except CannotJudge:
            raise
        except UsageError:
            return False
        return True

    def add_others(self, given: Sequence[Results], axes: DynamicAxes, may_flip: bool) -> None:
        first = self.pairs[0][0]
        self.pairs += [(inputs, self.outputs_of(inputs)) for inputs in given]
        is_due = not given and axes.keys() & first.keys()
        if is_due and not any(map(self.add_if_taken, _resized(first, axes))):
            self.gaps.append(NOT_RESIZED)
        for inputs in flipped(first) if may_flip and not given else ():
            self.add_if_taken(inputs)


def as_case(
    model: str, number: int, inputs: Results, expected: Results, atol: float | None
) -> Case:
    """Its dtype is the coarsest among its inputs and outputs."""
    inputs, expected = as_tensors(inputs), as_tensors(expected)
    floats = [dtype_name(x) for x in (*inputs.values(), *expected.values()) if is_float(x)]
    dtype, name = (
        max(floats, key=unit_roundoff, default="float32"),
        f"other_{number - 1}" if number else "example",
    )
    return Case(model, dtype, inputs, {}, name, stored=Stored(expected, "check_model", atol))


def _resized(inputs: Results, axes: DynamicAxes) -> Iterator[Results]:
    """Twice as long on each dynamic axis, and then half. Both keep equal extents equal."""
    yield _changed(inputs, axes, _doubled)
    if all(inputs[name].shape[axis] > 1 for name in inputs for axis in axes.get(name, ())):
        yield _changed(inputs, axes, lambda x, axis: x.take(range(x.shape[axis] // 2), axis))


def _changed(inputs: Results, axes: DynamicAxes, change: Callable[[Array, int], Array]) -> Results:
    changed = dict(inputs)
    for name in inputs:
        for axis in axes.get(name, ()):
            changed[name] = change(changed[name], axis)
    return changed


def _doubled(x: Array, axis: int) -> Array:
    copy = x
    if is_float(x):
        with np.errstate(invalid="ignore"):
            copy = cast(np.where(widen(x) % 1 == 0, widen(x), widen(x) * COPY_SCALE), dtype_name(x))
    return np.concatenate([x, copy], axis)
