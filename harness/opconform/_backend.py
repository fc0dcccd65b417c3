"""Backends, their tables of implementations, and what is declared about them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol

from . import _arithmetic
from ._case import Case
from ._dtypes import DTYPES, Array, cast
from ._errors import require_known
from ._operator import Operator

Runner = Callable[[Case], Iterable[Array]]


class Adapter(Protocol):
    """Runs implementations in one runtime. Its methods are called in a worker process."""

    # Modules to import first. Without one of them the backend is unavailable.
    requires: Sequence[str] = ()
    dtypes: Collection[str] = DTYPES
    # What it can do besides golden, values, reuse and invalid.
    checks: Collection[str] = ()

    def unavailable(self, call: Any) -> str | None:
        """Why this machine cannot run the implementation, such as for want of a GPU."""
        return None

    def versions(self, call: Any) -> Mapping[str, str]:
        """For the report and for known failures, besides the versions of the required modules."""
        return {}

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        """Makes the module, session or engine for cases with these attributes, dtypes and ranks.

        The runner gives a case's outputs and then, if it has a cotangent, its gradients.
        """


@dataclass(frozen=True)
class NotRun:
    """An adapter's answer for a case that it did not run: status `built` or `unsupported`."""

    status: str
    reason: str

    def __post_init__(self) -> None:
        require_known("status", self.status, ("built", "unsupported"))


@dataclass(frozen=True)
class Backend:
    """An adapter, and the tables that it takes implementations from, first match first."""

    name: str
    adapter: Adapter
    dialects: Sequence[str]
    _: KW_ONLY
    # Our own code must reject forbidden input. Other people's need only not crash or hang.
    own_code: bool = False


@dataclass(frozen=True)
class Implementation:
    """An entry in a dialect's table. What `call` is depends on the dialect."""

    dialect: str
    op: str
    call: Any
    _: KW_ONLY
    gradients: bool = True
    # Whether the export check applies. By default not to a plain torch function, which may call
    # anything, and whose exported form is the runtime's arithmetic and no longer its own.
    exports: bool | None = None
    requires: Sequence[str] = ()

    @property
    def is_exported(self) -> bool:
        return self.dialect != "torch" if self.exports is None else self.exports


@dataclass(frozen=True)
class Declaration:
    backend: str  # Or a dialect, for each backend that takes the operator from it.
    op: str | None  # None is every operator.


@dataclass(frozen=True)
class Unsupported(Declaration):
    """Cases that a backend does not claim to run."""

    reason: str
    _: KW_ONLY
    dtypes: Collection[str] = DTYPES
    when: Callable[[Case], object] | None = None


@dataclass(frozen=True)
class Arithmetic(Declaration):
    """Arithmetic coarser than the default, which accumulates 16-bit data in float32."""

    name: str
    _: KW_ONLY
    dtypes: Collection[str] = DTYPES

    def __post_init__(self) -> None:
        require_known("arithmetic", self.name, _arithmetic.NAMES)


@dataclass(frozen=True)
class KnownFailure(Declaration):
    """A fault in other people's code: failures of cases that meet `when` do not fail the run.

    The pinned input must fail `check` on the listed versions. On others it may pass.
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

    def pinned_case(self, op: Operator) -> Case:
        values = dict(self.pinned)
        cotangent = values.pop("cotangent", None)
        return replace(
            op.case(self.dtype, **values),
            name="pinned",
            cotangent=None if cotangent is None else cast(cotangent, self.dtype),
            layouts=self.layouts,
            exact=self.exact,
            options={"invalid": "wild"} if self.check == "invalid" else self.options,
        )

    def was_seen_on(self, versions: Mapping[str, str]) -> bool:
        # A local suffix such as +cu130 names a build, not a release.
        return all(versions.get(m, "").split("+")[0] in seen for m, seen in self.versions.items())
