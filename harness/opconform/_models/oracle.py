"""A whole model as an operator, for the engine. docs/models.md explains its verdict."""

from collections.abc import Callable
from dataclasses import dataclass

from opconform._spec import Case, Operator, Precision, Results, Stored, Verdict, dtype_name
from opconform._verdict.compare import within_atol
from opconform._verdict.oracle import Oracle


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Operator):
    """A whole model as an operator. Each of its cases stores the outputs that are expected."""

    verdict: Callable[[Case, Results, Precision, int], Verdict]
    _weight_bytes: int

    def __post_init__(self) -> None:
        """Its names and dtypes are whatever ONNX allows, so none is refused."""

    def __getstate__(self) -> dict[str, object]:
        """A backend's worker judges nothing, and could not share the workers that do."""
        return vars(self) | {"verdict": None}

    def output_dtypes(self, case: Case) -> dict[str, str]:
        assert case.stored is not None
        return {name: dtype_name(x) for name, x in case.stored.results.items()}


class ModelOracle(Oracle):
    """Judges the outputs of a Model against those that each case stores."""

    op: Model

    def _judge_stored(
        self, case: Case, stored: Stored, got: Results, precision: Precision, most_runs: int
    ) -> Verdict:
        if stored.atol is not None:
            return within_atol(got, stored.results, stored.atol)
        return self.op.verdict(case, got, precision, most_runs)
