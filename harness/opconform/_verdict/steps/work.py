"""What a reference costs to follow, in a measure that no clock affects."""

import contextlib
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opconform._spec import Array, InvalidInput
from opconform._spec.torch_reference import TorchReference

from .kinds import Call, is_real
from .numpy_steps import follow_numpy

STEP_ELEMENTS = 1500  # As many elements take as long as a step's overhead.
OVERHEAD_STEPS = 8  # For drawing a case, sending it and comparing its results.
USUAL_BACKWARD = 4  # A backward pass counts only if it takes more than this many forward ones.


class Work(NamedTuple):
    """The steps of one run of a reference, and the elements that they read and write."""

    steps: float
    elements: float

    @property
    def total(self) -> float:
        return (self.steps + OVERHEAD_STEPS) * STEP_ELEMENTS + self.elements


def count_work(
    function: Callable[..., Any], inputs: Sequence[Array | None], attrs: Mapping[str, Any]
) -> Work:
    sizes: list[int] = []

    def take(call: Call) -> list[Array]:
        results = call.compute(call.operands)
        sizes.append(max((x.size for x in (*results, *filter(is_real, call.operands))), default=0))
        return results

    arguments = [x if x is None else x.copy() for x in inputs]
    moved = sum(x.size for x in arguments if x is not None)
    if not isinstance(function, TorchReference):
        followed = [follow_numpy(x, take) if is_real(x) else x for x in arguments]
        with contextlib.suppress(InvalidInput):
            moved += _peak_elements(lambda: function(*followed, **attrs))
        return Work(len(sizes), sum(sizes) + moved)

    from .torch_steps import TorchSteps

    with contextlib.suppress(InvalidInput), TorchSteps(take):
        moved += sum(x.size for x in function(*arguments, **attrs))
    steps, elements = len(sizes), sum(sizes) + moved
    # Autograd refuses some references, which then have no backward pass to count.
    with contextlib.suppress(InvalidInput, RuntimeError):
        backward = _backward_pass(function, inputs, attrs)
        sizes.clear()
        with TorchSteps(take):
            backward()
        elements = max(elements, sum(sizes) // USUAL_BACKWARD)
    return Work(steps, elements)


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
