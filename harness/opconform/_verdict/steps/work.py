"""What a reference costs to follow, in a measure that no clock affects."""

import contextlib
import math
import tracemalloc
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from opconform._spec import Array, InvalidInput
from opconform._spec.torch_reference import TorchReference

from .kinds import Call, Kind, is_real
from .numpy_steps import follow_numpy

STEP_ELEMENTS = 1500  # As many elements take as long as a step's overhead.
OVERHEAD_STEPS = 8  # For drawing a case, sending it and comparing its results.
USUAL_BACKWARD = 4  # A backward pass counts only if it takes more than this many forward ones.
# So many multiplications take as long as one element of a pointwise step.
PRODUCTS_PER_ELEMENT, FACTORING_PER_ELEMENT = 256, 4
SLOTS = 5  # A step's arithmetic, its result and its first operands.
MOST_REPEATS = 16  # Later steps of one name are counted together, as those of a loop.
MATRIX_PRODUCTS = ("addbmm", "addmm", "baddbmm", "bmm", "dot", "matmul", "mm")
STEPS, MOVED = (False, "steps", 0), (False, "moved", 0)

Key = tuple[bool, str, int]  # Whether it is of the backward pass, a step's name, and its number.


@dataclass
class Work:
    """One run of a reference: for each step, the elements of its tensors and of its arithmetic.

    They are kept apart since each is a product of extents, and so can be scaled to other shapes.
    """

    sizes: dict[Key, Array] = field(default_factory=dict)

    def add(self, key: Key, *sizes: float) -> Self:
        self.sizes.setdefault(key, np.zeros(SLOTS))[: len(sizes)] += sizes[:SLOTS]
        return self

    def add_steps(self, count: int) -> Self:
        return self.add(STEPS, count * STEP_ELEMENTS)

    def table(self, other: "Work | None" = None) -> Array:
        """A row for each of its steps: its own sizes, or those of another run of the reference."""
        rows = {key: np.zeros(SLOTS) for key in self.sizes}
        last = {key[:2]: key for key in self.sizes}
        for key, sizes in (other or self).sizes.items():
            rows[key if key in rows else last.get(key[:2], MOVED)] += sizes
        return np.maximum(list(rows.values()), 1.0)

    def total(self, table: Array | None = None) -> float:
        """In elements: its own, or that of a table with its rows."""
        largest = (self.table() if table is None else table).max(axis=1)
        backward = largest[[key[0] for key in self.sizes]].sum()
        return float(max(largest.sum() - backward, backward / USUAL_BACKWARD))


def count_work(
    function: Callable[..., Any],
    inputs: Sequence[Array | None],
    attrs: Mapping[str, Any],
    gradients: bool = True,
) -> Work:
    work, seen, is_backward = Work().add_steps(OVERHEAD_STEPS), Counter[object](), False

    def take(call: Call) -> list[Array]:
        results, operands = call.compute(call.operands), list(filter(is_real, call.operands))
        seen[is_backward, call.name] += 1
        work.add_steps(not is_backward).add(
            (is_backward, call.name, min(seen[is_backward, call.name], MOST_REPEATS)),
            _arithmetic(call, operands, results),
            max((x.size for x in results), default=0),
            *(x.size for x in operands),
        )
        return results

    arguments = [x if x is None else x.copy() for x in inputs]
    given = [x for x in arguments if x is not None]
    work.add(MOVED)
    with contextlib.suppress(InvalidInput):
        if isinstance(function, TorchReference):
            from .torch_steps import TorchSteps

            with TorchSteps(take):
                given += map(np.asarray, function(*arguments, **attrs))
        else:
            followed = [follow_numpy(x, take) if is_real(x) else x for x in arguments]
            hidden = _peak_elements(lambda: given.extend(function(*followed, **attrs)))
            work.add(MOVED, hidden + sum(map(np.size, given)))
    for number, tensor in enumerate(given):
        work.add((False, "tensor", number), np.size(tensor))
    if gradients and isinstance(function, TorchReference):
        is_backward = True
        # Autograd refuses some references, which then have no backward pass to count.
        with contextlib.suppress(InvalidInput, RuntimeError):
            backward = _backward_pass(function, inputs, attrs)
            with TorchSteps(take):
                backward()
    return work


def _arithmetic(call: Call, operands: Sequence[Array], results: Sequence[Array]) -> float:
    """In elements, for the steps that take longer, or more memory, than their tensors show."""
    matrices = [x for x in operands if x.ndim > 1]
    if not (matrices and results):
        return 0
    if call.name.startswith("convolution"):  # It unfolds its input, once for each filter element.
        weight = matrices[-1]
        positions = max(
            x.size // max(x.shape[1], 1) for x in (matrices[0], results[0]) if x.ndim > 1
        )
        return positions * matrices[-2].shape[1] * math.prod(weight.shape[2:])
    if call.name in MATRIX_PRODUCTS:
        return results[0].size * matrices[-1].shape[-2] / PRODUCTS_PER_ELEMENT
    if call.kind is Kind.UNKNOWN and not call.name.startswith(("_fft", "fft", "grid", "upsample")):
        return max(x.size * min(x.shape[-2:]) for x in matrices) / FACTORING_PER_ELEMENT
    return 0


def _backward_pass(
    function: TorchReference, inputs: Sequence[Array | None], attrs: Mapping[str, Any]
) -> Callable[[], object]:
    import torch

    from opconform._spec.torch_arrays import to_torch

    tensors = [x if x is None else to_torch(x.copy()).requires_grad_(is_real(x)) for x in inputs]
    leaves = [x for x in tensors if x is not None and x.requires_grad]
    with torch.enable_grad():
        returned = function.on_tensors(*(x if x is None else x.clone() for x in tensors), **attrs)
    outputs = [x for x in returned if x.requires_grad]
    ones = [torch.ones_like(x) for x in outputs]
    return lambda: outputs and torch.autograd.grad(outputs, leaves, ones, allow_unused=True)


def _peak_elements(run: Callable[[], object]) -> int:
    """Shows what `np.asarray` hides. It is rounded, so that Python's own objects do not count."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        run()
        return ((tracemalloc.get_traced_memory()[1] - before) >> 19) << 16
    finally:
        if not was_tracing:
            tracemalloc.stop()
