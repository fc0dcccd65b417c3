"""A torch function together with what its export to ONNX needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class Exportable:
    """`libraries` have ONNX Runtime's kernels, and `table` is the dynamo exporter's."""

    function: Callable[..., Any]
    libraries: Sequence[Path]
    table: Mapping[Any, Any] | None

    def __call__(self, /, *inputs: Any, **attrs: Any) -> Any:
        return self.function(*inputs, **attrs)
