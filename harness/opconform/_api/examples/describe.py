"""An operator described by nothing but a reference and example calls."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opconform._cases.draw import Draw
from opconform._cases.from_examples import Example, NearExamples, Reference
from opconform._spec import Inferred, Input, Operator, Output
from opconform._spec.dtypes import DTYPES, FLOATS, Array, dtype_name, is_float, widen
from opconform._spec.errors import InvalidInput, UsageError, describe_error, require
from opconform._spec.torch_arrays import to_numpy
from opconform._spec.torch_reference import TorchReference

from . import drawn, numpy_kernels
from .calls import Calls, Function, Unlike, is_tensor, read_calls, split_example
from .hints import Fixed, read_fixed, words_for
from .modules import lift_parameters
from .outputs import try_reference, unread_inputs, with_natural_dtypes

Examples = Sequence[Any] | drawn.DrawExample
# A reference with no autograd is run many times for each gradient.
EFFORT_WITH_DIFFERENCES = 0.1


@dataclass(frozen=True)
class Described:
    """An operator, and what else its examples have shown."""

    op: Operator
    kernel: Function  # Called as the operator's implementations are.
    dtypes: list[str]  # Those of the examples.
    notes: list[str]
    device: str  # The one that the examples lie on.
    near: NearExamples | None  # Its generator, unless a function draws the examples.


def describe_each(
    reference: Function, kernel: Function, examples: Examples, **options: Any
) -> list[Described]:
    """One operator for all examples or, if they are too unlike, one for each."""
    try:
        return [describe(reference, kernel, examples, **options)]
    except Unlike:
        if callable(examples):
            raise
        return [describe(reference, kernel, [example], **options) for example in examples]


def describe(
    reference: Function,
    kernel: Function,
    examples: Examples,
    fixed: Fixed = (),
    effort: float = 1,
    is_late: Callable[[], bool] = lambda: False,
) -> Described:
    name = getattr(reference, "__name__", "")
    name = name if name.isidentifier() else "reference"
    given = drawn.samples(name, examples) if callable(examples) else examples
    if not isinstance(given, list) or not given:
        raise UsageError("examples must be a list of calls, such as [(x, weight, {'eps': 1e-5})]")
    is_torch_reference = isinstance(reference, TorchReference)
    lifted = lift_parameters(
        reference.function if isinstance(reference, TorchReference) else reference, kernel
    )

    def read(calls: Sequence[Any]) -> Calls:
        split = map(split_example, calls)
        extended = [(*args, {**keywords, **lifted.parameters}) for args, keywords in split]
        return read_calls(
            reference if is_torch_reference else lifted.reference, lifted.kernel, extended
        )

    form = read(given)
    as_given = [_example(form, call) for call in form.flat]
    known = [
        x.with_inputs({n: widen(a) for n, a in x.present.items() if is_float(a)}) for x in as_given
    ]
    dtypes = [_tested_dtype(example) for example in as_given]
    has_tensors = any(map(torch.is_tensor, form.flat[0].values()))
    kinds = ["torch"] if is_torch_reference else ["torch", "numpy"][:: 1 if has_tensors else -1]
    behaviour = try_reference(name, form.as_written(lifted.reference), known, kinds)
    as_written = form.as_written(lifted.reference, behaviour.unreturned)
    function = (
        TorchReference(_rejecting(as_written))
        if behaviour.kind == "torch"
        else _rejecting(as_written)
    )
    unread = unread_inputs(Reference(function), known, behaviour.updated)
    notes = [f"the reference was run with {behaviour.kind}", *lifted.notes]

    own_dtypes = {key: _own_dtype(key, as_given, dtypes) for key in form.inputs}
    outputs = [replace(out, dtype=own_dtypes.get(out.name, out.dtype)) for out in behaviour.outputs]
    outputs, wider = with_natural_dtypes(
        outputs, as_written if behaviour.kind == "torch" else _unknown, as_given, dtypes[0]
    )
    differentiable = _differentiable(form, lifted.parameters, outputs, dtypes[0])
    differentiable -= {*behaviour.constants, *(set(unread) & set(behaviour.updated))}

    scratch = [key for key in unread if key not in behaviour.updated]
    call = form.as_written(lifted.kernel, behaviour.unreturned, scratch)
    on_arrays = form.as_written(lifted.kernel, behaviour.unreturned)
    may_be_numpy = not has_tensors or (callable(examples) and behaviour.kind == "numpy")
    if may_be_numpy and numpy_kernels.takes_only_numpy(
        on_arrays, as_given[0].inputs, as_given[0].attrs
    ):
        call, differentiable = numpy_kernels.on_tensors(call), set()
        notes.append("the kernel was run on numpy arrays, and so has no gradients")

    def draw_call(draw: Draw) -> dict[str, Any]:
        example = _example(form, read([*given, drawn.drawn(examples, draw)]).flat[-1])  # type: ignore[arg-type]
        return {**example.inputs, **example.attrs}

    hints, near = read_fixed(fixed, form, known), None
    if not callable(examples):
        hints = replace(
            hints,
            fixed_values=[*hints.fixed_values, *(() if lifted.may_vary else lifted.parameters)],
            fixed_shapes=[*hints.fixed_shapes, *lifted.parameters],
            unread=unread,
            updated=behaviour.updated,
            words={k: v for x in known for k, v in words_for(lifted.reference, x).items()},
        )
        effort *= EFFORT_WITH_DIFFERENCES if differentiable and behaviour.kind == "numpy" else 1
        near = NearExamples(Reference(function, is_late), known, hints, effort)
    op = Inferred(
        name,
        inputs=[
            Input(
                key,
                grad=key in differentiable,
                dtype=own_dtypes[key],
                optional=key in lifted.parameters or any(key not in x.present for x in known),
            )
            for key in form.inputs
        ],
        outputs=[replace(outputs[0], grad=None), *outputs[1:]],
        attrs=form.attrs,
        reference=function,
        generator=near or draw_call,
        dtypes=FLOATS if dtypes[0] in FLOATS else list(dict.fromkeys(dtypes)),
        novelty=near.novelty if near else lambda case: None,
        wider_dtypes=wider,
        structured_inputs=near.structured_inputs if near else form.inputs,
    )
    devices = (str(x.device) for flat in form.flat for x in flat.values() if torch.is_tensor(x))
    device = next((device for device in devices if device != "cpu"), "cpu")
    return Described(op, call, list(dict.fromkeys(dtypes)), notes, device, near)


def _unknown(*inputs: Any, **attrs: Any) -> list[Any]:
    """A numpy reference's dtypes say nothing, since it mostly gives float64."""
    return []


def _example(form: Calls, flat: Mapping[str, Any]) -> Example:
    attrs = {attr.name: attr.coerce(flat[attr.name]) for attr in form.attrs}
    return Example({name: _array(name, flat[name]) for name in form.inputs}, attrs)


def _array(name: str, value: Any) -> Array | None:
    if value is None:
        return None
    if not is_tensor(value) or str(value.dtype).removeprefix("torch.") not in DTYPES:
        found = getattr(value, "dtype", type(value).__name__)
        raise UsageError(
            f"{name} must be a complex tensor or one of {', '.join(DTYPES)}, not {found}"
        )
    if torch.is_tensor(value) and (
        value.layout != torch.strided or value.is_nested or value.is_meta
    ):
        raise UsageError(f"{name} must be a dense tensor that holds data")
    return np.array(to_numpy(value) if torch.is_tensor(value) else value)


def _tested_dtype(example: Example) -> str:
    present = list(example.present.values())
    return dtype_name(next(filter(is_float, present), present[0]))


def _own_dtype(name: str, examples: Sequence[Example], tested: Sequence[str]) -> str | None:
    """None for an input that follows the dtype under test."""
    pairs = [
        (dtype_name(x.present[name]), t) for x, t in zip(examples, tested) if name in x.present
    ]
    if all(own == dtype for own, dtype in pairs) and len({t in FLOATS for t in tested}) == 1:
        return None
    if len({own for own, _ in pairs}) > 1:
        raise Unlike(f"{name} must have one dtype in all calls, or that of the first input")
    return pairs[0][0]


def _differentiable(
    form: Calls, parameters: Mapping[str, torch.Tensor], outputs: Sequence[Output], tested: str
) -> set[str]:
    """All inputs, unless some example tensors have requires_grad: then only those."""
    if not any((out.dtype or tested) in FLOATS and out.grad is not False for out in outputs):
        return set()
    marked = {
        k for flat in form.flat for k, x in flat.items() if getattr(x, "requires_grad", False)
    }
    own = set(form.inputs) - set(parameters)
    return marked | (set() if marked & own else own)


def _rejecting(reference: Function) -> Function:
    """Once it has taken the examples, whatever a reference raises on counts as forbidden."""

    def call(*inputs: Any, **attrs: Any) -> Any:
        shapes = [x if x is None else x.shape for x in inputs]
        try:
            with warnings.catch_warnings(action="ignore"):  # Of calls that the user never made.
                returned = reference(*inputs, **attrs)
        except Exception as error:
            raise InvalidInput(describe_error(error)) from error
        require(shapes == [x if x is None else x.shape for x in inputs], "it resized an input")
        return returned

    return call
