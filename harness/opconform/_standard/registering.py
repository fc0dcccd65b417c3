"""Adding the standard operators to the registry."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from onnx import defs

from opconform._backends.onnx.adapter import OnnxAdapter
from opconform._backends.onnx.schemas import schemas
from opconform._spec import Implementation, Input, InvalidInput, Operator, Registry, UsageError
from opconform._spec.declarations import Unsupported
from opconform._spec.registry import STANDARD_PREFIX, Entry

from .corrections import LEFT_OUT, NO_FLOAT64, UNSETTLED
from .description import describe
from .node import dtypes_of
from .node_tests import NodeTest, node_tests


def register_standard(registry: Registry, named: Collection[str] = ()) -> list[Operator]:
    """For the backends that take the dialect "onnx", and for those `named` that read ONNX."""
    if not (found := _registered(registry)):
        tests = node_tests()
        for schema in sorted(defs.get_all_schemas(), key=lambda schema: schema.name):
            if not schema.domain:
                registry.add(*_entries(registry, schema, tests.get(schema.name, [])), shipped=True)
        found = _registered(registry)
    for backend in filter(None, map(registry.backends.get, named)):
        for op in found if isinstance(backend.adapter, OnnxAdapter) else ():
            if not registry.implementation(backend, op):
                call = registry.implementations["onnx", op.name].call
                own = Implementation(backend.dialects[-1], op.name, call, gradients=False)
                limits = [
                    x for x in registry.declarations if (x.backend, x.op) == ("onnx", op.name)
                ]
                registry.add(own, *(replace(x, backend=backend.name) for x in limits), shipped=True)
    return found


def _registered(registry: Registry) -> list[Operator]:
    return [op for name, op in registry.operators.items() if name.startswith(STANDARD_PREFIX)]


def _entries(registry: Registry, schema: Any, tests: Sequence[NodeTest | str]) -> Iterator[Entry]:
    op: Operator
    name, call = STANDARD_PREFIX + schema.name, None
    usable = [x for x in tests if isinstance(x, NodeTest) and _is_current(schema.name, x)]
    own = registry.implementations.get(("reference", name))
    if not (reason := _why_left_out(schema, tests, usable)):
        try:
            op, call = describe(schema.name, usable, own.call if own else None)
        except (UsageError, InvalidInput) as error:  # As a later release of ONNX may have it.
            reason = f"opconform cannot describe it: {error}"
    if reason:
        op = Operator(name, inputs=[Input("x")], reference=abs, generator=dict, dtypes=["float32"])
        yield from (Unsupported(dialect, name, reason) for dialect in ("onnx", "reference"))
    yield from (op, Implementation("onnx", name, call, gradients=False))
    if schema.name in NO_FLOAT64:
        why = "ONNX itself computes parts of it in float32"
        yield Unsupported("onnx", name, why, dtypes="float64")
    for why, when in UNSETTLED.get(schema.name, {}).items():
        yield from (Unsupported(dialect, name, why, when=when) for dialect in ("onnx", "reference"))


def _is_current(op_type: str, test: NodeTest) -> bool:
    version = defs.get_schema(op_type, test.opset).since_version
    return any(x.since_version == version for x in schemas(op_type).values())


def _why_left_out(schema: Any, tests: Sequence[NodeTest | str], usable: Sequence[NodeTest]) -> str:
    if schema.deprecated:
        return "it is deprecated"
    if "seed" in schema.attributes:
        return "it is random"
    if not schema.inputs:
        return "it has no input"
    is_of_tensors = all(map(dtypes_of, (*schema.inputs, *schema.outputs)))
    if schema.name.startswith("Optional") or not is_of_tensors:
        return "it takes or gives strings, sequences or optionals"
    reasons = Counter(x for x in tests if isinstance(x, str))
    if not usable:
        return reasons.most_common(1)[0][0] if reasons else "ONNX has no node test of it"
    return LEFT_OUT.get(schema.name, "")
