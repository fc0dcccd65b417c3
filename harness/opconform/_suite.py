"""What a test module assigns to a test_ name to get conformance tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._operator import Operator


@dataclass(frozen=True)
class Suite:
    operators: tuple[Operator, ...]


def suite(*operators: str | Operator) -> Suite:
    """Every check of these operators on every backend; with none named, of all registered ones."""
    from ._registry import load_registry, register

    registry = load_registry()
    register(*(op for op in operators if not isinstance(op, str)))
    chosen = [registry.operator(op) if isinstance(op, str) else op for op in operators]
    return Suite(tuple(chosen or registry.operators.values()))
