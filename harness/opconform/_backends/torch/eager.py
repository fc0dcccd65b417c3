"""Running a function of torch tensors on a case."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from opconform._backends.buffers import place, require_untouched
from opconform._spec import Case, Guarded, Operator, SideStream
from opconform._spec.errors import NoGradient, Violation, past_refusing
from opconform._spec.requests import FarRows
from opconform._spec.torch_arrays import to_numpy

from .far_rows import with_far_rows
from .guards import guarded_allocations
from .placement import Placement
from .streams import behind_a_slow_producer
from .tensors import view_on

Function = Callable[..., Any]
Kept = dict[object, tuple[torch.Tensor, torch.Tensor]]  # Tensors to refill, each with its buffer.


class Call:
    """One call of a torch function on a case.

    The forward pass runs at once, and the backward pass only when the results are read.

    So other calls can come between the two, as they do in a network.
    """

    def __init__(
        self,
        function: Function,
        op: Operator,
        case: Case,
        placement: Placement,
        kept: Kept | None = None,
    ) -> None:
        self._op, self._case, self._device = op, case, placement.device
        self._guard = guarded.guard if (guarded := Guarded.of(case)) else None
        self._buffers: dict[str, tuple[torch.Tensor, bytes]] = {}
        self._tensors: dict[str, torch.Tensor] = {}
        kept = {} if kept is None else kept
        for name, array in case.tensors.items():
            if FarRows.of(case) == FarRows(name):
                self._tensors[name] = with_far_rows(array, placement.of(name))
                self._buffers[name] = self._tensors[name], array.tobytes()
                continue
            placed = place(array, case.layouts.get(name), self._guard)
            fresh = view_on(placed, placement.of(name))
            buffer, self._tensors[name] = kept.setdefault((name, array.shape), fresh)
            if buffer is not fresh[0]:
                with torch.no_grad():
                    self._tensors[name].copy_(fresh[1])
            self._buffers[name] = buffer, placed.buffer.tobytes()
        names = [] if case.cotangent is None else op.differentiable(case)
        self._leaves = [self._tensors[name].requires_grad_() for name in names]
        inputs = {name: self._tensors[name] for name in case.inputs}
        for name in inputs.keys() & op.output_dtypes(case):
            del self._buffers[name]
            if inputs[name].requires_grad:
                inputs[name] = inputs[name].clone()  # Autograd forbids updating a leaf.
        with torch.enable_grad(), _synchronized(self._device), self._conditions():
            returned = function(*op.arguments(inputs), **case.attrs)
        self._outputs = collect_outputs(op, returned, inputs)
        for spec, output in zip(op.outputs, self._outputs):
            due = torch.empty(0, device=placement.of(spec.name)).device
            if output is not None and output.device != due:
                raise Violation(f"returned {spec.name} on {output.device}, and not on {due}")

    def results(self) -> Iterator[Any]:
        results = [*self._outputs, *self._gradients()]
        for name, (buffer, before) in self._buffers.items():
            require_untouched(name, to_numpy(buffer), before, self._guard)
        yield from (x if x is None else to_numpy(x) for x in results)

    def _conditions(self) -> AbstractContextManager[None]:
        if SideStream.of(self._case):
            return behind_a_slow_producer([x for x, _ in self._buffers.values() if x.is_cuda])
        return guarded_allocations(self._guard) if self._guard else nullcontext()

    def _gradients(self) -> list[torch.Tensor]:
        op, case = self._op, self._case
        used, outputs, cotangents = op.used_cotangents(case), [], []
        for spec, output in zip(op.outputs, self._outputs):
            if output is None and spec.name in used and used[spec.name].any():
                raise NoGradient(spec.name)
            # A wrong shape is better reported by the verdict on the outputs than by autograd.
            if output is None or spec.name not in used or output.shape != used[spec.name].shape:
                continue
            if output.itemsize == 1:
                continue  # A quantised output has no gradient, though torch lets float8 have one.
            if output.requires_grad:
                outputs.append(output)
                cotangents.append(self._tensors[op.cotangent_name(spec.name)])
            elif spec.name in case.later_cotangents and not spec.grad:
                raise NoGradient(spec.name)
        if not outputs:
            return [torch.zeros_like(leaf) for leaf in self._leaves]
        with past_refusing(), _synchronized(self._device), self._conditions():
            gradients = torch.autograd.grad(outputs, self._leaves, cotangents, allow_unused=True)
        return [torch.zeros_like(x) if g is None else g for x, g in zip(self._leaves, gradients)]


@contextmanager
def _synchronized(device: str) -> Iterator[None]:
    """Or a fault on the GPU would show in a later case, or hide behind the kernel's exception."""
    try:
        yield
    finally:
        if device != "cpu":
            module = torch.get_device_module(torch.device(device))
            getattr(module, "synchronize", lambda device: None)(device)
            torch.zeros(1, device=device).cpu()


def collect_outputs(
    op: Operator, returned: Any, inputs: Mapping[str, torch.Tensor]
) -> list[torch.Tensor | None]:
    """None stands for an optional output that the function left out."""
    names = [output.name for output in op.outputs]
    fresh = [name for name in names if name not in inputs]
    values = list(returned) if isinstance(returned, tuple | list) else [returned]
    if returned is None and not fresh:
        values = []
    if len(values) != len(fresh):
        values = op._with_absent(values)
    if len(values) not in (len(names), len(fresh)):
        raise Violation(f"returned {len(values)} outputs, expected {', '.join(names)}")
    found = dict(zip(names if len(values) == len(names) else fresh, values))
    optional = [output.name for output in op.outputs if output.optional]
    for name, value in found.items():
        if not (isinstance(value, torch.Tensor) or (value is None and name in optional)):
            raise Violation(f"returned a {type(value).__name__} where a tensor is expected")
    # What is updated in place is read from the input, whether or not it was returned too.
    return [inputs.get(name, found.get(name)) for name in names]
