"""What is declared about a backend: its limits, its arithmetic and its known faults."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from .arithmetic import ARITHMETICS
from .backend import wrap_bare_names
from .case import Case
from .dtypes import DTYPES, cast
from .errors import UsageError, describe_error, require_known
from .operator import Operator
from .requests import Invalid


@dataclass(frozen=True)
class Declaration:
    """A statement about one backend and operator, which `register` takes."""

    backend: str  # Or a dialect, for each backend that takes the operator from it.
    op: str | None  # None is every operator.

    def __post_init__(self) -> None:
        wrap_bare_names(self, "dtypes")

    def _ask(self, when: Callable[[Case], object], case: Case) -> bool:
        try:
            return bool(when(case))
        except Exception as error:
            whose = f"{type(self).__name__}({self.backend!r}, {self.op!r}, ...)"
            problem = f"the condition of {whose} raised {describe_error(error)}\n{case}"
            raise UsageError(problem) from error


@dataclass(frozen=True)
class Unsupported(Declaration):
    """Declares cases that a backend does not claim to run. They are counted, and not run.

    It covers the listed `dtypes`, and of those only the cases that `when` is true of, if given.
    """

    reason: str
    _: KW_ONLY
    dtypes: Collection[str] = DTYPES
    when: Callable[[Case], object] | None = None

    def _covers(self, case: Case) -> bool:
        return self.when is not None and self._ask(self.when, case)


@dataclass(frozen=True)
class Arithmetic(Declaration):
    """Declares how exactly a backend computes, which sets its error bound.

    `name` is "float32", "tf32", "16bit_intermediates" or "16bit_throughout". Where none is
    declared, 16-bit data may have 16-bit intermediates, and all else is held to float32.
    """

    name: str
    _: KW_ONLY
    dtypes: Collection[str] = DTYPES

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("arithmetic", self.name, ARITHMETICS)


@dataclass(frozen=True)
class KnownFailure(Declaration):
    """Declares a fault in other people's code, so that it does not fail every run.

    `pinned` is a case that shows the fault, and is run each time. It must fail `check` on the
    listed `versions`, and may pass on others. Cases that `when` is true of may fail in the same way
    as it does.
    """

    reason: str
    _: KW_ONLY
    when: Callable[[Case], object]
    pinned: Mapping[str, Any]  # Inputs and attributes, and "cotangent" to ask for gradients.
    versions: Mapping[str, Collection[str]]  # By module.
    check: str = "values"
    dtype: str = "float32"
    exact: bool = False
    layouts: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    def _covers(self, case: Case) -> bool:
        return self._ask(self.when, case)

    def pinned_case(self, op: Operator) -> Case:
        """The pinned input as a Case."""
        values = dict(self.pinned)
        cotangent = values.pop("cotangent", None)
        return replace(
            op.case(self.dtype, **values),
            name="pinned",
            cotangent=None if cotangent is None else cast(cotangent, self.dtype),
            layouts=self.layouts,
            exact=self.exact,
            options=Invalid("wild").options if self.check == "invalid" else self.options,
        )

    def was_seen_on(self, versions: Mapping[str, str]) -> bool:
        """Whether these versions, by module, are among those known to have the fault."""
        # A local suffix such as +cu130 names a build, not a release.
        return all(
            versions.get(module, "").split("+")[0] in ([seen] if isinstance(seen, str) else seen)
            for module, seen in self.versions.items()
        )
