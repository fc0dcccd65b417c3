"""The bridge from the C ABI to torch.library, with fake tensors and autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opconform._backends.native import (
    COMPUTED,
    COUNTED,
    MAX_RANK,
    Buffer,
    KernelCall,
    NativeLibrary,
    encode_attributes,
    host_inputs,
)
from opconform._spec import Operator, as_list
from opconform._spec.torch_arrays import torch_dtype_name

NAMESPACE = "opconform"
# Stands in for an extent that tracing does not know. Most kernels accept it on any axis.
UNKNOWN_EXTENT = 2

Tensors = Sequence[torch.Tensor | None]

_library = torch.library.Library(NAMESPACE, "FRAGMENT")
_defined: set[str] = set()


@functools.cache
def native_operator(op: Operator, library: NativeLibrary) -> Any:
    """Registers torch.ops.opconform.NAME."""
    name = op.name
    while name in _defined:
        name += "_"  # Another library has a kernel of this name.
    _defined.add(name)
    forward = _define(op, library, name)
    if any(spec.grad for spec in op.inputs):
        _register_autograd(op, forward, _define_gradient(op, library, name))
    return forward


@functools.cache
def native_function(op: Operator, library: NativeLibrary) -> Callable[..., Any]:
    """The kernel as a function with the operator's signature."""
    forward = native_operator(op, library)

    def function(*inputs: torch.Tensor | None, **attrs: Any) -> Any:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            # The legacy exporter forgets the example extents of a model's inputs, not of a copy.
            inputs = tuple(x if x is None else x.clone() for x in inputs)
        return forward(*_group(op, inputs), encode_attributes(op.complete_attrs(attrs)))

    function.__name__ = op.name
    vars(function)["remake"] = native_function, (op, library)  # For a worker's copy of it.
    return function


def _parameters(op: Operator) -> str:
    kinds = ["[]" if spec.variadic else "?" if spec.optional else "" for spec in op.inputs]
    return "".join(f"Tensor{kind} {spec.name}, " for kind, spec in zip(kinds, op.inputs))


def _group(op: Operator, inputs: Tensors) -> list[Any]:
    """Positional inputs as the schema has them: one list for the variadic input."""
    padded = [*inputs, *[None] * (len(op.inputs) - len(inputs))]
    for position, spec in enumerate(op.inputs):
        if spec.variadic:
            end = len(padded) - (len(op.inputs) - position - 1)
            return [*padded[:position], padded[position:end], *padded[end:]]
    return padded


def flatten(groups: Sequence[Any]) -> list[torch.Tensor | None]:
    return [x for group in groups for x in (group if isinstance(group, list) else [group])]


def _define(op: Operator, library: NativeLibrary, name: str) -> Any:
    def calling(compute: Callable[..., list[torch.Tensor]]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            outputs = compute(library, op.name, flatten(arguments[:-1]), arguments[-1])
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return call

    returns = ", ".join("Tensor" for _ in op.outputs)
    schema = f"{name}({_parameters(op)}str attributes) -> ({returns})"
    return _register(name, schema, calling(_run), calling(_fake))


def _define_gradient(op: Operator, library: NativeLibrary, name: str) -> Any:
    def run(*arguments: Any) -> list[torch.Tensor]:
        return _run(library, f"{op.name}_grad", flatten(arguments[:-1]), arguments[-1])

    def fake(*arguments: Any) -> list[torch.Tensor]:
        inputs = flatten([group for spec, group in zip(op.inputs, arguments) if spec.grad])
        return [x.new_empty(x.shape) for x in inputs if x is not None]

    later = "".join(f"Tensor cotangent_{i}, " for i, x in enumerate(op.outputs) if i and x.grad)
    schema = f"{name}_grad({_parameters(op)}Tensor cotangent, {later}str attributes) -> Tensor[]"
    return _register(f"{name}_grad", schema, run, fake)


def _register(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _library.define(schema)
    for key in ("CPU", "CUDA"):
        _library.impl(name, run, key)
    torch.library.register_fake(f"{NAMESPACE}::{name}", fake, lib=_library)
    return getattr(getattr(torch.ops, NAMESPACE), name).default


def _register_autograd(op: Operator, forward: Any, gradient: Any) -> None:
    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.attributes = inputs[-1]
        ctx.save_for_backward(*flatten(inputs[:-1]))
        # The gradient kernel takes no cotangent for these, so none may flow into them.
        later = zip(op.outputs[1:], as_list(output)[1:])
        ctx.mark_non_differentiable(*(x for spec, x in later if not spec.grad))

    def backward(ctx: Any, cotangent: torch.Tensor, *others: Any) -> tuple[Any, ...]:
        later = [x for spec, x in zip(op.outputs[1:], others) if spec.grad]
        groups = _group(op, ctx.saved_tensors)
        found = iter(gradient(*groups, cotangent, *later, ctx.attributes))
        gradients = [
            next(found) if spec.grad and x is not None else None
            for spec, group in zip(op.inputs, groups)
            for x in flatten([group])
        ]
        return (*_group(op, gradients), None)

    torch.library.register_autograd(forward, backward, setup_context=save, lib=_library)


def _run(library: NativeLibrary, name: str, inputs: Tensors, attributes: str) -> list[torch.Tensor]:
    present = [x for x in inputs if x is not None]
    device = next((x.device for x in present if x.is_cuda), present[0].device)
    if reason := library.unavailable(device.type):
        raise RuntimeError(reason)
    file = library.file(device.type)
    on_host = host_inputs(file).get(name, [])
    dense = [
        None if x is None else x.to("cpu" if i in on_host else device).contiguous()
        for i, x in enumerate(inputs)
    ]
    buffers = [
        None if x is None else Buffer(torch_dtype_name(x.dtype), x.shape, x.data_ptr())
        for x in dense
    ]
    threads = library.threads or torch.get_num_threads()
    call = KernelCall(file, name, buffers, attributes, threads=threads, portable=library.portable)
    outputs = [
        torch.empty(planned.shape, dtype=getattr(torch, planned.dtype), device=device)
        for planned in call.outputs
    ]
    workspace = torch.empty((call.workspace_bytes + 3) // 4, dtype=torch.float32, device=device)
    addresses = [output.data_ptr() for output in outputs]
    if device.type == "cuda":
        with torch.cuda.device(device):
            call.run(addresses, workspace.data_ptr(), torch.cuda.current_stream().cuda_stream)
    else:
        call.run(addresses, workspace.data_ptr())
    return [
        output if output.shape == done.shape else output[: done.shape[0]].clone()
        for output, done in zip(outputs, call.outputs)
    ]


def _fake(
    library: NativeLibrary, name: str, inputs: Tensors, attributes: str
) -> list[torch.Tensor]:
    first = next(x for x in inputs if x is not None)
    examples = [
        None if x is None else (torch_dtype_name(x.dtype), list(map(_example, x.shape)))
        for x in inputs
    ]
    shapes = [None if x is None else x.shape for x in inputs]
    new_extent = functools.cache(lambda key: torch.library.get_ctx().new_dynamic_size())
    return [
        first.new_empty(shape, dtype=getattr(torch, dtype))
        for dtype, shape in traced_shapes(library, name, examples, shapes, attributes, new_extent)
    ]


def traced_shapes(
    library: NativeLibrary,
    name: str,
    examples: Sequence[tuple[str, Sequence[int]] | None],
    shapes: Sequence[Any],
    attributes: str,
    new_extent: Callable[[object], Any],
) -> list[tuple[str, list[Any]]]:
    """Each output's dtype and shape, for input shapes in which some extents are symbols.

    Plans with the examples' extents, then puts back the symbol that each output extent copies.
    """
    buffers = [example and Buffer(*example) for example in examples]
    # The data of a host input is not known while tracing, so the kernel plans without it.
    on_host = host_inputs(library.file()).get(name, [])
    is_symbolic = [not all(isinstance(extent, int) for extent in shape or ()) for shape in shapes]
    unknown = bool(on_host) or any(is_symbolic)
    # With another length, a host input may size an axis that is a copy in this example.
    has_copies = not any(is_symbolic[i] for i in on_host if i < len(shapes))

    def extent(axis: int, value: int, origin: int) -> Any:
        if origin >= 0 and not has_copies:
            origin = COMPUTED
        if origin >= 0:
            return shapes[origin // MAX_RANK][origin % MAX_RANK]
        if origin == COUNTED:
            return new_extent(origin)
        return new_extent((axis, value)) if origin == COMPUTED and unknown else value

    return [
        (x.dtype, [extent(axis, *pair) for axis, pair in enumerate(zip(x.shape, x.origins))])
        for x in KernelCall(library.file(), name, buffers, attributes).outputs
    ]


def _example(extent: Any) -> int:
    if isinstance(extent, int):
        return extent
    return UNKNOWN_EXTENT if extent.node.hint is None else int(extent.node.hint)
