"""What a test module assigns to a test_ name to get conformance tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opconform._spec import Operator


@dataclass(frozen=True)
class Suite:
    """The operators that the pytest plugin is to make tests of."""

    operators: tuple[Operator, ...]


def suite(*operators: str | Operator) -> Suite:
    """Makes pytest tests of these operators: assign the result to a name that starts with test_.

    There is a test for each check, backend and dtype. With no operator, it takes all that are
    registered.
    """
    from opconform._run.registry import load_registry, register

    registry = load_registry()
    register(*(op for op in operators if not isinstance(op, str)))
    chosen = [registry.operator(op) if isinstance(op, str) else op for op in operators]
    return Suite(tuple(chosen or registry.operators.values()))
