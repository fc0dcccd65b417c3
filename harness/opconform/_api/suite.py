"""What a test module assigns to a test_ name to get conformance tests."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opconform._spec import Operator


@dataclass(frozen=True)
class Suite:
    """The operators that the pytest plugin is to make tests of."""

    operators: tuple[Operator, ...]


def suite(
    *operators: str | Operator,
    torch: Callable[..., Any] | None = None,
    onnx: Callable[..., Any] | None = None,
    libraries: Sequence[str | os.PathLike[str]] = (),
    custom_translation_table: Mapping[Any, Any] | None = None,
) -> Suite:
    """Makes pytest tests of these operators: assign the result to a name that starts with test_.

    There is a test for each check, backend and dtype. With no operator, it takes all that are
    registered. For one operator, `torch` is its kernel as a function, and `onnx` its Node. With
    `libraries` or a table for torch.onnx.export, the export of `torch` is checked too.
    """
    from opconform._backends.onnx.node import Node, libraries_of
    from opconform._backends.torch.exportable import Exportable
    from opconform._run.registry import load_registry, register
    from opconform._spec import Implementation, UsageError, as_list
    from opconform._spec.paths import beside_the_caller

    registry = load_registry()
    register(*(op for op in operators if not isinstance(op, str)))
    chosen = [registry.operator(op) if isinstance(op, str) else op for op in operators]
    is_exported = bool(libraries) or custom_translation_table is not None
    if (torch or onnx) and len(chosen) != 1:
        raise UsageError("torch= and onnx= are the kernels of one operator")
    if not all(x is None or callable(x) for x in (torch, onnx)) or (is_exported and not torch):
        raise UsageError("torch= takes a function, which an export needs, and onnx= a Node")
    if torch:
        op, dialect = (
            chosen[0],
            "torch_cuda" if "cuda" in getattr(chosen[0], "device", "") else "torch",
        )
        call: Any = functools.partial(_as_written, op, torch) if op.is_from_examples else torch
        if is_exported:
            paths = [
                *map(beside_the_caller, as_list(libraries)),
                *libraries_of(onnx, "onnxruntime"),
            ]
            call = Exportable(call, paths, custom_translation_table)
        for name in dict.fromkeys([dialect] + ["torch"] * is_exported):
            register(Implementation(name, op.name, call, exports=is_exported))
    if isinstance(onnx, Node):
        register(*onnx._implementations(chosen[0].name))
    elif onnx:
        register(Implementation("onnx", chosen[0].name, onnx))
    return Suite(tuple(chosen or registry.operators.values()))


def _as_written(op: Any, kernel: Callable[..., Any], /, *inputs: Any, **attrs: Any) -> Any:
    return op.as_kernel(kernel)(*inputs, **attrs)
