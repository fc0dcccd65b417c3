"""An operator described by nothing but a reference and example calls."""

import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from opconform._backends.torch.placement import Placement
from opconform._backends.torch.settings import CallersSettings
from opconform._cases.draw import Draw
from opconform._cases.signatures.signature import Signature
from opconform._process import Start, WorkerCrash, in_a_worker
from opconform._spec import Coverage, Inferred, Input, Operator, Output, Result
from opconform._spec.coverage import range_lines
from opconform._spec.dtypes import DTYPES, FLOATS, Array, dtype_name, is_float
from opconform._spec.errors import (
    DescriptionError,
    InvalidInput,
    UsageError,
    describe_error,
    require,
    require_known,
)
from opconform._spec.limits import EXAMPLE_BYTES, memory_for
from opconform._spec.torch_arrays import to_numpy
from opconform._spec.torch_reference import TorchReference
from opconform._torch_private import tree_leaves
from opconform._verdict import require_repeatable

from . import drawn, numpy_kernels
from .calls import Calls, Function, Unlike, is_tensor, read_calls, split_example
from .constants import constants_of
from .corrections import Misfit
from .devices import placement_of
from .example import Example
from .fixed import Fixed, read_fixed, words_for
from .generator import NearExamples
from .modules import Lifted, lift_parameters, on_its_own
from .outputs import Behaviour, try_reference, unread_inputs, with_natural_dtypes
from .reference import Reference, results_of

Examples = Sequence[Any] | drawn.DrawExample
# A reference with no autograd is run many times for each gradient.
EFFORT_WITH_DIFFERENCES = 0.1
PATIENCE = 30


@dataclass(frozen=True)
class Options:
    """The arguments of `check` that bear on how an operator is inferred."""

    start: Start = Start.FORK
    device: str = "cpu"
    settings: CallersSettings = field(default_factory=CallersSettings)
    fixed: Fixed = ()
    effort: float = 1
    seed: int = 0
    gradients: bool = True
    no_gradient: Collection[str] = ()
    signature: Signature | None = None
    infers: bool = True  # Without, the operator can draw no cases.
    # Gives the signature of an example by its number, and may keep it.
    remembered: Callable[[int, Callable[[], Signature]], Signature] = lambda _, infer: infer()


@dataclass(frozen=True)
class Described:
    """An operator, and what else its examples have shown."""

    op: Operator
    kernel: Function  # Called as the operator's implementations are.
    dtypes: list[str]  # Those of the examples.
    placement: Placement
    remarks: Sequence[str] = ()
    near: NearExamples | None = None  # Its generator, if that was inferred.

    @property
    def signature(self) -> Signature | None:
        own = self.op.generator if isinstance(self.op.generator, Signature) else None
        return self.near.signatures[0] if self.near else own

    def notes(self, results: Sequence[Result]) -> Iterator[str]:
        """With the ranges that these results have reached."""
        yield from self.remarks
        if calls := [call for result in results for call in result.coverage.calls]:
            ranges = ["compared:", *range_lines(Coverage(calls=calls).record())]
            yield self.near.table(calls) if self.near else "\n  ".join(ranges)

    def close(self) -> None:
        if self.near:
            self.near.close()


class _Observed(NamedTuple):
    """What the reference does on the examples themselves."""

    behaviour: Behaviour
    outputs: list[Output]
    wider_dtypes: dict[str, set[str]]


def as_described(op: Operator, kernel: Function, dtypes: list[str], options: Options) -> Described:
    """For an operator that has a description already."""
    if options.signature:
        op = replace(op, generator=options.signature)
    if options.no_gradient:
        later = [output.name for output in op.outputs[1:] if not output.grad]
        for name in options.no_gradient:
            require_known("output in no_gradient", name, later)
        op = replace(op, outputs=_without_gradients(op.outputs, options.no_gradient))
    return Described(op, kernel, dtypes, Placement(options.device))


def describe_each(
    reference: Function, kernel: Function | None, examples: Examples, options: Options
) -> list[Described]:
    """One operator for all examples or, if they are too unlike, one for each."""
    try:
        return [describe(reference, kernel, examples, options)]
    except Unlike:
        if callable(examples):
            raise
    found, errors = [], []
    for example in examples:
        try:
            found.append(describe(reference, kernel, [example], options))
        except Misfit as error:
            errors.append(error)
            found.append(describe(reference, kernel, [example], replace(options, signature=None)))
    if len(errors) == len(found):
        raise errors[0]
    return found


def describe(
    reference: Function,
    kernel: Function | None,
    examples: Examples,
    options: Options | None = None,
    name: str = "",
) -> Described:
    """With no `kernel`, only the arguments that the examples have are varied."""
    options, name = options or Options(), name or getattr(reference, "__name__", "")
    name = name if name.isidentifier() else "reference"
    given = drawn.samples(name, examples) if callable(examples) else examples
    if not isinstance(given, list) or not given:
        raise UsageError("examples must be a list of calls, such as [(x, weight, {'eps': 1e-5})]")
    for example in given:
        EXAMPLE_BYTES.enforce(sum(map(_bytes, tree_leaves(example))), "an example")
    is_torch_reference = isinstance(reference, TorchReference)
    plain = reference.function if isinstance(reference, TorchReference) else reference
    first = split_example(given[0])
    lifted = (
        lift_parameters(plain, kernel, first, options.start)
        if kernel
        else Lifted(on_its_own(plain), _unknown)
    )

    def read(calls: Sequence[Any]) -> Calls:
        split = map(split_example, calls)
        extended = [(*args, {**keywords, **lifted.parameters}) for args, keywords in split]
        return read_calls(
            reference if is_torch_reference else lifted.reference, lifted.kernel, extended
        )

    form = read(given)
    known = [example_from(form, call) for call in form.flat]
    dtypes = [tested_dtype(example) for example in known]
    own_dtypes = {key: _own_dtype(form.aliases.get(key, key), known, dtypes) for key in form.inputs}
    has_tensors = any(map(torch.is_tensor, form.flat[0].values()))
    kinds = ["torch"] if is_torch_reference else ["torch", "numpy"][:: 1 if has_tensors else -1]

    bare = replace(form, flat=[], given={})  # A worker needs no copy of the tensors on a device.
    observe = functools.partial(
        _observe, name, bare, lifted.reference, known, kinds, own_dtypes, options.settings
    )
    size = max(sum(x.size for x in example.present.values()) for example in known)
    try:
        behaviour, outputs, wider = in_a_worker(
            observe, options.start, patience=PATIENCE + size / 2**16, memory=memory_for(size)
        )
    except WorkerCrash as crash:
        raise DescriptionError(name, f"on an example, its reference {crash}") from None
    function = _as_reference(form, lifted.reference, behaviour)
    tried = Reference(function, options.start)
    unread = unread_inputs(tried, known, behaviour.updated)
    notes = [f"the reference was run with {behaviour.kind}"]

    nameable = [*form.inputs, *(output.name for output in outputs[1:]), *lifted.gaps]
    for key in options.no_gradient:
        require_known("input, later output or parameter in no_gradient", key, nameable)
    outputs = _without_gradients(outputs, set(options.no_gradient) - set(form.inputs))
    differentiable = _differentiable(form, lifted.parameters, outputs, dtypes[0])
    differentiable -= {*behaviour.constants, *(set(unread) & set(behaviour.updated))}
    differentiable -= set(options.no_gradient)
    scratch = [key for key in unread if key not in behaviour.updated]
    call = form.as_written(lifted.kernel, behaviour.unreturned, scratch)
    on_arrays = form.as_written(lifted.kernel, behaviour.unreturned)
    may_be_numpy = not has_tensors or (callable(examples) and behaviour.kind == "numpy")
    if (
        kernel
        and may_be_numpy
        and numpy_kernels.takes_only_numpy(
            on_arrays, known[0].inputs, known[0].attrs, options.start
        )
    ):
        call, differentiable = numpy_kernels.on_tensors(call), set()
        notes.append("the kernel was run on numpy arrays, and so has no gradients")

    def draw_call(draw: Draw) -> dict[str, Any]:
        example = example_from(form, read([*given, drawn.drawn(examples, draw)]).flat[-1])  # type: ignore[arg-type]
        return example.arguments

    hints, near = read_fixed(options.fixed, form, known), None
    if not options.infers:
        tried.close()
    elif not callable(examples):
        hints = replace(
            hints,
            fixed_values=[*hints.fixed_values, *(() if lifted.may_vary else lifted.parameters)],
            fixed_shapes=[*hints.fixed_shapes, *lifted.parameters],
            unread=unread,
            updated=behaviour.updated,
            words={k: v for x in known for k, v in words_for(plain, x).items()},
            gradients=options.gradients,
            packed=[key for key, dtype in form.viewed.items() if dtype == "float4_e2m1fn_x2"],
            constants=constants_of(kernel) if kernel else (),
            reference_constants=constants_of(plain, smallest=-(2**31)),
        )
        by_differences = options.gradients and differentiable and behaviour.kind == "numpy"
        effort = options.effort * (EFFORT_WITH_DIFFERENCES if by_differences else 1)
        near = NearExamples(
            tried, known, hints, effort, options.seed, options.signature, options.remembered
        )
    elif options.signature:
        raise UsageError("a signature cannot go with examples that a function draws")
    else:
        tried.close()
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
        as_kernel=functools.partial(bare.as_written, updated=behaviour.unreturned, scratch=scratch),
        guesses=near,
        holds_ties=near is not None,
        may_overflow=not behaviour.upcasts,
        wider_dtypes=wider,
        structured_inputs=near.structured_inputs if near else form.inputs,
        gradient_gaps=[gap for key, gap in lifted.gaps.items() if key not in options.no_gradient],
    )
    placement = placement_of(form.flat, lifted.parameters, options.device)
    return Described(op, call, list(dict.fromkeys(dtypes)), placement, notes, near)


def _observe(
    name: str,
    form: Calls,
    reference: Function,
    examples: Sequence[Example],
    kinds: Sequence[str],
    own_dtypes: Mapping[str, str | None],
    settings: CallersSettings,
) -> _Observed:
    """It runs in a worker."""
    behaviour = try_reference(name, form.as_written(reference), examples, kinds)
    function = _as_reference(form, reference, behaviour)
    for example in examples:
        require_repeatable(name, lambda x=example: results_of(function, x) or [])  # type: ignore[misc]
    outputs = [replace(x, dtype=own_dtypes.get(x.name, x.dtype)) for x in behaviour.outputs]
    as_written = settings.with_autocast(form.as_written(reference, behaviour.unreturned), True)
    natural = as_written if behaviour.kind == "torch" else _unknown
    return _Observed(
        behaviour,
        *with_natural_dtypes(outputs, natural, examples, tested_dtype(examples[0])),
    )


def _as_reference(form: Calls, reference: Function, behaviour: Behaviour) -> Function:
    function = _rejecting(form.as_written(reference, behaviour.unreturned))
    return TorchReference(function) if behaviour.kind == "torch" else function


def _without_gradients(outputs: Sequence[Output], names: Collection[str]) -> list[Output]:
    return [replace(x, grad=False) if x.name in names else x for x in outputs]


def _bytes(value: Any) -> int:
    if not is_tensor(value):
        return 0
    return int(value.numel() if torch.is_tensor(value) else value.size) * value.itemsize


def _unknown(*inputs: Any, **attrs: Any) -> list[Any]:
    """A numpy reference's dtypes say nothing, since it mostly gives float64."""
    return []


def example_from(form: Calls, flat: Mapping[str, Any]) -> Example:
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


def tested_dtype(example: Example) -> str:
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
