"""The description of an operator, which drives every check."""

import functools
import importlib
import re
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .case import LATER_COTANGENT, Case, as_list
from .dtypes import DEFAULT_FLOATS, DTYPES, FLOATS, Array, cast, dtype_name, is_float
from .errors import DescriptionError, UsageError, require_known
from .guesses import Guesses
from .torch_reference import TorchReference

REQUIRED: Any = ...
ATTRIBUTE_TYPES = "bool, int, float, int | float, str, list[int] or list[float]"


@dataclass(frozen=True)
class Input:
    """One tensor argument of an operator. With `grad`, its gradient is checked too."""

    name: str
    _: KW_ONLY
    grad: bool = False
    # None is the dtype under test. Of several, the tensor that is given decides.
    dtype: str | Sequence[str] | None = None
    optional: bool = False
    variadic: bool = False  # NAME_0, NAME_1 and so on.
    # False for values that are only compared or copied, or whose rounding the reference states
    # itself with `rounded`.
    moved: bool = True

    def _dtypes(self, under_test: str) -> list[str]:
        return as_list(self.dtype or under_test)

    def _cast(self, values: Any, under_test: str) -> Array:
        """Values that have none of its dtypes get the first."""
        allowed = self._dtypes(under_test)
        is_kept = isinstance(values, np.ndarray) and dtype_name(values) in allowed
        return cast(values, dtype_name(values) if is_kept else allowed[0])


@dataclass(frozen=True)
class Output:
    """One tensor that an operator returns. With an input's name, that input, updated in place."""

    name: str
    _: KW_ONLY
    dtype: str | Callable[[Case], str] | None = None  # None is the dtype under test.
    copied: bool = False  # Holds only copies of its inputs, so it must match exactly.
    # For an output after the first: True if the gradient function and native kernels take its
    # cotangent, and False if it has none. With None, only torch functions are given one.
    grad: bool | None = None
    optional: bool = False  # A kernel may leave it out, and is then judged on the rest.

    def _is_float(self, under_test: str) -> bool:
        """Where that depends on the case, `grad` says so."""
        return bool(self.grad) if callable(self.dtype) else (self.dtype or under_test) in FLOATS


@dataclass(frozen=True)
class Attribute:
    """An argument of an operator that is not a tensor, such as an axis or an epsilon."""

    name: str
    type: Any  # One of the ATTRIBUTE_TYPES.
    default: Any = REQUIRED
    _: KW_ONLY
    choices: Sequence[Any] = ()

    def coerce(self, value: Any) -> Any:
        """Returns the value in the attribute's type, or raises UsageError."""
        if value is None and self.default is None:
            return None
        try:
            return _coerce(value, self.type)
        except (TypeError, OverflowError):
            kind = self.type.__name__ if isinstance(self.type, type) else self.type
            raise UsageError(f"the attribute {self.name} must be {kind}, not {value!r}") from None


def _coerce(value: Any, kind: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if typing.get_origin(kind) is list and isinstance(value, list | tuple):
        return [_coerce(item, typing.get_args(kind)[0]) for item in value]
    if kind is str and isinstance(value, str):
        return value
    if kind is bool and value in (0, 1):
        return bool(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if kind == int | float:
            return value
        if kind is float or (kind is int and value % 1 == 0):
            return kind(value)
    raise TypeError


Changes = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Operator:
    """The description of a function to test: its arguments, its right results, and inputs to try.

    `reference` computes the right results in float64, and `generator` draws the inputs. The kernels
    under test are registered apart, as Implementations. docs/own-operator.md explains each field.
    """

    name: str
    _: KW_ONLY
    inputs: Sequence[Input]
    outputs: Sequence[Output] = (Output("output"),)
    attrs: Sequence[Attribute] = ()
    reference: Callable[..., Any]
    gradient: Callable[..., Any] | None = None
    generator: Callable[[Any], Mapping[str, Any]]  # Its argument is a Draw.
    invalid: Mapping[str, Changes | Callable[[Case], Changes]] = field(default_factory=dict)
    judge: Callable[[Case, Sequence[Array], float], str | None] | None = None
    dtypes: Sequence[str] = DEFAULT_FLOATS
    accumulation: Callable[[Case], int] | None = None
    independent_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    golden: Path | str | None = None
    is_from_examples: ClassVar[bool] = False
    # Whether a runtime may lack any part of it, and says so with an error of any kind.
    is_optional: ClassVar[bool] = False

    def __post_init__(self) -> None:
        try:
            _require_well_formed(self)
        except UsageError as error:
            raise DescriptionError(self.name, str(error)) from None
        if self.gradient is None and isinstance(self.reference, TorchReference):
            object.__setattr__(self, "gradient", functools.partial(self.reference.gradient, self))

    @staticmethod
    def from_examples(
        name: str,
        reference: Callable[..., Any],
        examples: Sequence[Any] | Callable[[Any], Any] | None = None,
        *,
        golden: Path | str | None = None,
        dtypes: Sequence[Any] | None = None,
        signature: Any = None,
        fixed: Sequence[str] | Mapping[str, int | Sequence[int] | None] = (),
        gradients: bool = True,
        no_gradient: Sequence[str] = (),
    ) -> "Operator":
        """An operator that is inferred from a formula and calls of it, as `check` infers one.

        The formula is not run until a test needs it. docs/own-operator.md has an example.
        """
        pending = importlib.import_module("opconform._infer.pending")  # It builds on this module.
        rest = golden, dtypes, signature, fixed, gradients, no_gradient
        op: Operator = pending.Pending(name, reference, examples, *rest)
        return op

    _weight_bytes = 0  # What a backend holds besides a case's tensors. It is no field.

    def _for_run(self, settings: Any, dtype: str | None) -> None:
        """Comes before each of its results in a run. One that draws no cases has no dtype."""

    def _stored_cases(self, dtype: str) -> list[Case]:
        """Golden cases that are in no folder."""
        return []

    @property
    def has_written_gradient(self) -> bool:
        """Whether it has a gradient function, or one by autograd."""
        return self.gradient is not None

    @property
    def guesses(self) -> Guesses | None:
        """None unless its generator was inferred from examples."""
        return None

    @property
    def holds_ties(self) -> bool:
        """Whether `exact` only says that a case's inputs are, and leaves the rest to its steps."""
        return False

    @property
    def may_overflow(self) -> bool:
        """Whether its reference, as written, would keep the steps on 16-bit data in their range."""
        return False

    @property
    def structured_inputs(self) -> Collection[str]:
        """Those whose elements may not be copied over each other, as a permutation's."""
        return ()

    @property
    def gradient_gaps(self) -> Collection[str]:
        """Gradients of its reference that cannot be judged, each with the way to settle that."""
        return ()

    def input(self, name: str) -> Input:
        """The description of a case's input, such as feat_2 of the variadic feat."""
        for spec in self.inputs:
            if re.fullmatch(rf"{spec.name}_\d+", name) if spec.variadic else name == spec.name:
                return spec
        valid = [f"{spec.name}_0" if spec.variadic else spec.name for spec in self.inputs]
        require_known(f"input of {self.name}", name, valid)
        raise AssertionError("unreachable")

    def arguments(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Inputs by name as positional arguments, with None for an absent optional one."""
        arguments: list[Any] = []
        for spec in self.inputs:
            if spec.variadic:
                arguments += [value for name, value in inputs.items() if self.input(name) is spec]
            else:
                arguments.append(inputs.get(spec.name))
        return arguments

    def input_specs(self, count: int) -> list[Input]:
        """The description of each of this many positional arguments."""
        variadic_count = count - len(self.inputs) + 1
        return [s for s in self.inputs for _ in range(variadic_count if s.variadic else 1)]

    def with_updated(self, returned: Sequence[Any], inputs: Mapping[str, Any]) -> list[Any]:
        """Fills in the inputs that a function updated in place and did not return."""
        names = [output.name for output in self.outputs]
        fresh = [name for name in names if name not in inputs]
        if len(returned) != len(fresh):
            return list(returned)
        found = {**inputs, **dict(zip(fresh, returned))}
        return [found[name] for name in names]

    def differentiable(self, case: Case) -> list[str]:
        """The names of the case's inputs that have a gradient."""
        return [n for n, tensor in case.inputs.items() if self.input(n).grad and is_float(tensor)]

    def has_gradient(self, dtype: str) -> bool:
        """Whether any input has a gradient when this dtype is under test."""
        return any(spec.grad and set(spec._dtypes(dtype)) & set(FLOATS) for spec in self.inputs)

    @property
    def has_autograd(self) -> bool:
        """Whether its gradient comes from a torch reference, and so takes any cotangent."""
        method = getattr(self.gradient, "func", None)
        return isinstance(getattr(method, "__self__", None), TorchReference)

    def later_outputs(self, dtype: str, *, undeclared: bool = False) -> list[str]:
        """The float outputs after the first that have `grad`, or that do not deny it."""
        return [
            spec.name
            for spec in self.outputs[1:]
            if spec._is_float(dtype) and (undeclared if spec.grad is None else spec.grad)
        ]

    def cotangents(self, case: Case) -> dict[str, Array]:
        """The case's cotangents by the names of their outputs."""
        if case.cotangent is None:
            return {}
        given = {self.outputs[0].name: case.cotangent, **case.later_cotangents}
        return {spec.name: given[spec.name] for spec in self.outputs if spec.name in given}

    def cotangent_name(self, output: str) -> str:
        """The name that an output's cotangent has in `Case.tensors`."""
        return "cotangent" if output == self.outputs[0].name else LATER_COTANGENT + output

    def used_cotangents(self, case: Case) -> dict[str, Array]:
        """Leaves out those of zeros, as a loss that does not use their outputs would."""
        cotangents = self.cotangents(case)
        return {name: x for name, x in cotangents.items() if x.any()} or cotangents

    def has_gradient_function(self, case: Case) -> bool:
        """Whether it has one that takes the case's cotangents."""
        taken = self.later_outputs(case.dtype, undeclared=self.has_autograd)
        used = {name for name, x in case.later_cotangents.items() if x.any()}
        return self.gradient is not None and used <= set(taken)

    def cotangent_argument(self, cotangents: Mapping[str, Array], dtype: str) -> Any:
        """The first argument of the gradient function, from the cotangents by name."""
        if self.has_autograd:
            return cotangents
        first, later = cotangents[self.outputs[0].name], self.later_outputs(dtype)
        return (first, *(cotangents[name] for name in later)) if later else first

    def output_dtypes(self, case: Case) -> dict[str, str]:
        """The dtype of each output, by name."""
        return {
            x.name: x.dtype(case) if callable(x.dtype) else x.dtype or case.dtype
            for x in self.outputs
        }

    def _as_returned(self, results: Mapping[str, Array]) -> "Operator":
        """The operator with the dtypes of these outputs, where it leaves the kernel a choice."""
        return self

    def _with_absent(self, returned: Sequence[Any], gradients: int = 0) -> list[Any]:
        """Puts None for the optional outputs that were left off, before so many gradients."""
        missing = len(self.outputs) + gradients - len(returned)
        if not 0 < missing <= sum(output.optional for output in self.outputs):
            return list(returned)
        end = len(returned) - gradients
        return [*returned[:end], *[None] * missing, *returned[end:]]

    def gradient_dtypes(self, case: Case) -> dict[str, str]:
        """The dtype of each gradient that the case asks for, by its name grad_INPUT."""
        names = [] if case.cotangent is None else self.differentiable(case)
        return {f"grad_{name}": dtype_name(case.inputs[name]) for name in names}

    def result_dtypes(self, case: Case) -> dict[str, str]:
        """What a backend returns for the case, in order: outputs, then any gradients."""
        return self.output_dtypes(case) | self.gradient_dtypes(case)

    def complete_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns every attribute, in order and in its type, with defaults for those not given."""
        for name in given:
            require_known(f"attribute of {self.name}", name, (spec.name for spec in self.attrs))
        attrs = {}
        for spec in self.attrs:
            value = given.get(spec.name, spec.default)
            if value is REQUIRED:
                raise UsageError(f"the attribute {spec.name} of {self.name} is missing")
            attrs[spec.name] = spec.coerce(value)
        return attrs

    def order_inputs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the inputs in order, with a variadic one spread out and absent ones left out."""
        left = {name: value for name, value in given.items() if value is not None}
        ordered = {}
        for spec in self.inputs:
            names = [spec.name]
            if spec.variadic:
                left |= {f"{spec.name}_{i}": x for i, x in enumerate(left.pop(spec.name, ()))}
                count = sum(self.input(name) is spec for name in left)
                names = [f"{spec.name}_{i}" for i in range(max(count, 1))]
            for name in names:
                if name in left:
                    ordered[name] = left.pop(name)
                elif not spec.optional:
                    for unknown in left:
                        self.input(unknown)
                    raise UsageError(f"the input {name} of {self.name} is missing")
        for unknown in left:
            self.input(unknown)
        return ordered

    def case(self, dtype: str, /, **values: Any) -> Case:
        """A case from inputs and attributes by name. Inputs are rounded to their dtype."""
        attr_names = {spec.name for spec in self.attrs}
        given = self.order_inputs({n: v for n, v in values.items() if n not in attr_names})
        inputs = {name: self.input(name)._cast(v, dtype) for name, v in given.items()}
        attrs = self.complete_attrs({n: v for n, v in values.items() if n in attr_names})
        return Case(self.name, dtype, inputs, attrs)


def _require_well_formed(op: Operator) -> None:
    for label, kind in (("inputs", Input), ("outputs", Output), ("attrs", Attribute)):
        specs = getattr(op, label)
        if not (isinstance(specs, list | tuple) and all(isinstance(x, kind) for x in specs)):
            raise UsageError(f"{label} must be a list of opconform.{kind.__name__}, not {specs!r}")
    if not (op.inputs and op.outputs):
        raise UsageError("it needs at least one input and one output")
    if op.outputs[0].grad is False:
        raise UsageError("the first output always has a cotangent, so it cannot have grad=False")
    optional = [output.optional for output in op.outputs]
    if optional[0] or optional != sorted(optional) or (any(optional) and op.judge):
        raise UsageError("optional outputs must follow all others, and cannot go with a judge")
    for label in ("reference", "generator", "gradient", "judge", "accumulation"):
        function = getattr(op, label)
        if not callable(function) and (function is not None or label in ("reference", "generator")):
            raise UsageError(f"{label} must be a function, not {function!r}")
    getattr(op.generator, "require_consistent", lambda: None)()  # As a Signature has.
    _require_names(op)
    _require_dtypes(op)
    for attr in op.attrs:
        if attr.type not in (bool, int, float, int | float, str, list[int], list[float]):
            raise UsageError(f"the attribute {attr.name}: `type` is {ATTRIBUTE_TYPES}.")
        for value in (attr.default, *attr.choices):
            if value is not REQUIRED:
                attr.coerce(value)


def _require_names(op: Operator) -> None:
    arguments = [*(spec.name for spec in op.inputs), *(spec.name for spec in op.attrs)]
    outputs = [output.name for output in op.outputs]
    own = op.name.removeprefix("onnx.") if isinstance(op.name, str) else op.name
    for name in (own, *arguments, *outputs):
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"{name!r} is not an identifier")
    if len({*arguments, "cotangent"}) <= len(arguments):
        raise UsageError("inputs and attributes need distinct names, other than cotangent")
    if len(set(outputs)) < len(outputs):
        raise UsageError("outputs need distinct names")
    if sum(spec.variadic for spec in op.inputs) > 1:
        raise UsageError("only one input can be variadic")
    gradients = [f"grad_{spec.name}" for spec in op.inputs if spec.grad]
    for name in op.independent_axes:
        if re.sub(r"_\d+$", "", name) not in gradients:
            require_known("result in independent_axes", name, outputs + gradients)


def _require_dtypes(op: Operator) -> None:
    if isinstance(op.dtypes, str) or not op.dtypes:
        raise UsageError(f"dtypes must be a list of names, not {op.dtypes!r}")
    inputs = {spec.name: spec.dtype for spec in op.inputs}
    stated = [*op.dtypes, *inputs.values(), *(x.dtype for x in op.outputs if not callable(x.dtype))]
    for dtype in (dtype for names in stated for dtype in as_list(names)):
        require_known("dtype", dtype, DTYPES)
    for output in op.outputs:
        if inputs.get(output.name, output.dtype) != output.dtype:
            raise UsageError(f"{output.name} is updated in place, so it needs one dtype, not two")
