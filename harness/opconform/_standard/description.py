"""The description of a standard operator, from its schema and its node tests."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, defs

from opconform._infer.example import Example
from opconform._models.node_kinds import MOVING
from opconform._spec import FLOATS, Array, Attribute, Case, Input, Operator, Output, Stored
from opconform._spec.dtypes import FLOAT8, cast, dtype_name, is_float, unit_roundoff, widen
from opconform._spec.guesses import Guesses
from opconform._spec.registry import STANDARD_PREFIX

from .examples import Examples
from .node import NodeKind, defaults, dtypes_of, latest, schemas
from .node_tests import PLAIN, NodeTest

Option = defs.OpSchema.FormalParameterOption
TYPES = dict(zip(PLAIN, (int, float, str, list[int], list[float])))
# Inputs of these names say how a node is to treat its data.
CONSTANT = re.compile(
    r"(\w+_)?(shape|length)|ax[ei]s|starts|ends|steps|pads|repeats|split|sizes?|scales|roi|depth|"
    r"count|frame_step|\w+_threshold|max_output_\w+|k"
)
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
    schema, name = latest(op_type), STANDARD_PREFIX + op_type
    constants = {
        x.name: max(
            (t.inputs[x.name] for t in tests if x.name in t.inputs), key=np.ndim, default=None
        )
        for x in schema.inputs[1:]
        if CONSTANT.fullmatch(x.name) or (op_type, x.name) == ("TopK", "K")
    }
    formal = [x for x in schema.inputs if x.name not in constants]
    required = (x for x in formal if x.option != Option.Optional)
    main = next((x for x in required if "float32" in dtypes_of(x)), formal[0])
    tested = [x.name for x in formal if x.type_str == main.type_str]
    count = max(len(test.outputs) for test in tests)
    dtypes = {key: dtype_name(x) for key, x in constants.items() if x is not None}
    kind = NodeKind(op_type, [x.name for x in formal], dtypes, count, reference)
    attrs = [
        *(
            _attribute(schema, key, tests)
            for key, x in schema.attributes.items()
            if x.type in PLAIN
        ),
        *(_constant(key, x) for key, x in constants.items() if x is not None),
        *[Attribute("outputs", int, 1)] * (count > 1),
    ]
    oldest = {"opset": min(schemas(op_type))}
    calls = [_as_call(kind, attrs, test) for test in tests]
    examples = Examples(kind, calls, tested)
    names = [x.name for x in schema.outputs]
    names = [f"{names[0]}_{i}" for i in range(count)] if count > len(names) else names[:count]
    shown = {examples.dtype_of(call) for call in calls}
    op = StandardOperator(
        name,
        inputs=[_input(x, x.name in tested, calls) for x in formal],
        outputs=[
            Output(
                output,
                dtype=functools.partial(_output_dtype, kind, position),
                copied=op_type in MOVING,
                optional=position > 0,
            )
            for position, output in enumerate(names)
        ],
        attrs=[*attrs, Attribute("opset", int, oldest["opset"])],
        reference=kind.reference,
        generator=examples,
        dtypes=[
            dtype
            for dtype in dtypes_of(main)
            if (dtype in shown or dtype not in FLOAT8) and next(examples.in_dtype(dtype), None)
        ],
        stored=[
            Case(
                name,
                examples.dtype_of(x),
                x.present,
                {**x.attrs, **oldest},
                test.name,
                stored=_stored(names, test),
            )
            for x, test in zip(calls, tests)
        ],
        alike=[
            x.name
            for x in formal
            if all(
                dtype_name(c.present[x.name]) == examples.dtype_of(c)
                for c in calls
                if x.name in c.present
                and is_float(c.present[x.name])
                and examples.dtype_of(c) in FLOATS
            )
        ],
    )
    return op, kind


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
    tolerances = [
        test.atol
        + max(test.rtol, 4 * unit_roundoff(dtype_name(x)))
        * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        for x in filter(is_float, results.values())
        for wide in [widen(x)]
    ]
    return Stored(
        results, f"onnx {onnx.__version__}", float(max(tolerances)) if tolerances else None
    )


def _output_dtype(kind: NodeKind, position: int, case: Case) -> str:
    dtypes = {name: dtype_name(x) for name, x in case.inputs.items()}
    return kind.output_dtype(position, dtypes, case.attrs) or case.dtype
