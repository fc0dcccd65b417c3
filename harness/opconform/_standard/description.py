"""The description of a standard operator, from its schema and its node tests."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, defs

from opconform._backends.onnx.schemas import PLAIN, constant_inputs, defaults, latest, schemas
from opconform._infer.example import Example
from opconform._models.node_kinds import MOVING
from opconform._spec import FLOATS, Array, Attribute, Case, Input, Operator, Output, Stored
from opconform._spec.dtypes import FLOAT8, cast, dtype_name, is_float, unit_roundoff, widen
from opconform._spec.guesses import Guesses
from opconform._spec.registry import STANDARD_PREFIX

from .examples import Examples
from .node import NodeKind, dtypes_of
from .node_tests import NodeTest

Option = defs.OpSchema.FormalParameterOption
TYPES = dict(zip(PLAIN, (int, float, str, list[int], list[float])))
NO_FLAG = re.compile(
    "axis|group|dim|size|heads|ratio|height|width|dilation|type|precision|^to$|start|^k$"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class StandardOperator(Operator):
    """One of ONNX's operators. Its node tests are its golden cases, and its examples."""

    is_from_examples = is_optional = True
    generator: Examples
    stored: Sequence[Case] = ()
    alike: Collection[str] = ()  # Inputs of a type of their own, which tests give the tested one.

    def _for_run(self, settings: Any, dtype: str | None) -> None:
        self.generator.near = self.generator.infer(settings, dtype) if dtype else None

    def _stored_cases(self, dtype: str) -> list[Case]:
        return [case for case in self.stored if case.dtype == dtype]

    @property
    def guesses(self) -> Guesses | None:
        return self.generator.near

    @property
    def structured_inputs(self) -> Collection[str]:
        return near.structured_inputs if (near := self.generator.near) else ()

    def case(self, dtype: str, /, **values: Any) -> Case:
        """Floats are drawn in float64, which many an input may have too."""
        for spec in (x for x in self.inputs if x.dtype):
            if isinstance(given := values.get(spec.name), np.ndarray) and is_float(given):
                follows = spec.name in self.alike and dtype in FLOATS and dtype in spec._dtypes("")
                values[spec.name] = cast(given, dtype if follows else "float32")
        return super().case(dtype, **values)


def describe(
    op_type: str, tests: Sequence[NodeTest], reference: Callable[..., Any] | None
) -> tuple[StandardOperator, NodeKind]:
    """The operator, and its implementation. `reference` is one that comes before our own."""
    schema, name, opset = latest(op_type), STANDARD_PREFIX + op_type, min(schemas(op_type))
    constants, outputs = _constants(schema, tests), _output_names(schema, tests)
    formal = [x for x in schema.inputs if x.name not in constants]
    required = (x for x in formal if x.option != Option.Optional)
    main = next((x for x in required if "float32" in dtypes_of(x)), formal[0])
    tested = [x.name for x in formal if x.type_str == main.type_str]
    given = {key: x for key, x in constants.items() if x is not None}
    dtypes = {key: dtype_name(x) for key, x in given.items()}
    kind = NodeKind(op_type, [x.name for x in formal], dtypes, len(outputs), reference)
    attrs = [
        _attribute(schema, key, tests) for key, x in schema.attributes.items() if x.type in PLAIN
    ]
    attrs += [_constant(key, x) for key, x in given.items()]
    attrs += [Attribute("outputs", int, 1)] * (len(outputs) > 1)
    examples = Examples(kind, calls := [_as_call(kind, attrs, test) for test in tests], tested)
    stored = [
        Case(
            name,
            examples.dtype_of(x),
            x.present,
            {**x.attrs, "opset": opset},
            test.name,
            stored=_stored(outputs, test),
        )
        for x, test in zip(calls, tests)
    ]
    possible = (x for x in dtypes_of(main) if x not in FLOAT8 or x in {y.dtype for y in stored})
    op = StandardOperator(
        name,
        inputs=[_input(x, x.name in tested, calls) for x in formal],
        outputs=[_output(kind, position, output) for position, output in enumerate(outputs)],
        attrs=[*attrs, Attribute("opset", int, opset)],
        reference=kind.reference,
        generator=examples,
        dtypes=[dtype for dtype in possible if next(examples.in_dtype(dtype), None)],
        stored=stored,
        alike=[x.name for x in formal if _follows_the_tested_float(x.name, stored)],
    )
    return op, kind


def _constants(schema: Any, tests: Sequence[NodeTest]) -> dict[str, Array | None]:
    """An example of each input that is to be an attribute, if a test has one."""
    return {
        name: max((x.inputs[name] for x in tests if name in x.inputs), key=np.ndim, default=None)
        for name in constant_inputs(schema)
    }


def _output_names(schema: Any, tests: Sequence[NodeTest]) -> list[str]:
    names, count = [x.name for x in schema.outputs], max(len(test.outputs) for test in tests)
    return [f"{names[0]}_{i}" for i in range(count)] if count > len(names) else names[:count]


def _follows_the_tested_float(name: str, cases: Sequence[Case]) -> bool:
    pairs = [(dtype_name(x[name]), x.dtype) for x in cases if name in x.inputs]
    return all(own == tested for own, tested in pairs if {own, tested} <= set(FLOATS))


def _output(kind: NodeKind, position: int, name: str) -> Output:
    dtype = functools.partial(_output_dtype, kind, position)
    return Output(name, dtype=dtype, copied=kind.op_type in MOVING, optional=position > 0)


def _attribute(schema: Any, name: str, tests: Sequence[NodeTest]) -> Attribute:
    kind, default = schema.attributes[name].type, defaults(schema).get(name)
    seen = [default, *(test.attrs.get(name) for test in tests)]
    is_flag = kind == AttributeProto.INT and all(x in (0, 1, None) for x in seen)
    return Attribute(name, bool if is_flag and not NO_FLAG.search(name) else TYPES[kind], default)


def _constant(name: str, example: Array) -> Attribute:
    number: Any = float if is_float(example) else int
    return Attribute(name, list[number] if example.ndim else number, None)


def _input(formal: Any, is_tested: bool, calls: Sequence[Example]) -> Input:
    shown = [dtype_name(x.present[formal.name]) for x in calls if formal.name in x.present]
    return Input(
        formal.name,
        dtype=None if is_tested else list(dict.fromkeys([*shown, *dtypes_of(formal)])),
        optional=formal.option == Option.Optional,
        variadic=formal.option == Option.Variadic,
    )


def _as_call(kind: NodeKind, specs: Sequence[Attribute], test: NodeTest) -> Example:
    given = {**test.attrs, **test.inputs, "outputs": len(test.outputs)}
    given |= {
        x.name: np.ravel(given[x.name]) for x in specs if get_origin(x.type) and x.name in given
    }
    attrs = {x.name: x.coerce(given.get(x.name, x.default)) for x in specs}
    tensors: Mapping[str, Array | None] = {name: test.inputs.get(name) for name in kind.tensors}
    if kind.is_variadic:
        tensors = test.inputs
    return Example(tensors, attrs)


def _stored(names: Sequence[str], test: NodeTest) -> Stored:
    """With the test's own tolerance, since many were typed to a few digits, or made in 16 bits."""
    results = {name: x for name, x in zip(names, test.outputs) if x is not None}

    def tolerance(x: Array) -> float:
        largest = np.abs(widen(x)[np.isfinite(widen(x))]).max(initial=0)
        return float(test.atol + max(test.rtol, 4 * unit_roundoff(dtype_name(x))) * largest)

    atol = max(map(tolerance, filter(is_float, results.values())), default=None)
    return Stored(results, f"onnx {onnx.__version__}", atol)


def _output_dtype(kind: NodeKind, position: int, case: Case) -> str:
    dtypes = {name: dtype_name(x) for name, x in case.inputs.items()}
    return kind.output_dtype(position, dtypes, case.attrs) or case.dtype
