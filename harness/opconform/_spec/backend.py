"""Runtimes, and the kernels that they run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from .case import Case
from .dtypes import DEFAULT_DTYPES, Array
from .errors import require_known
from .operator import Operator

Runner = Callable[[Case], Iterable[Array]]


def wrap_bare_names(owner: object, *fields: str) -> None:
    """Makes a single string in one of these fields a tuple of one name, also if it is frozen."""
    for name in fields:
        if isinstance(value := getattr(owner, name, None), str):
            object.__setattr__(owner, name, (value,))


@dataclass(frozen=True)
class NotRun:
    """An adapter's answer for a case that it did not run: status `built` or `unsupported`."""

    status: str
    reason: str

    def __post_init__(self) -> None:
        require_known("status", self.status, ("built", "unsupported"))


class Adapter(Protocol):
    """The code that runs a case in one runtime, such as PyTorch. It knows no operator.

    Subclass it and define `prepare`. Its methods are called in a worker process. `call` is always
    the `call` of an Implementation.
    """

    # Modules to import first. Without one of them the backend is unavailable.
    requires: Sequence[str] = ()
    dtypes: Collection[str] = DEFAULT_DTYPES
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
class Backend:
    """One column of the results: a runtime's adapter, and where it finds each operator's kernel.

    `dialects` names the tables of Implementations that it takes, and the first match wins.
    """

    name: str
    adapter: Adapter
    dialects: Sequence[str]
    _: KW_ONLY
    # Our own code must reject forbidden input. Other people's need only not crash or hang.
    own_code: bool = False

    def __post_init__(self) -> None:
        wrap_bare_names(self, "dialects")
        wrap_bare_names(self.adapter, "requires", "dtypes", "checks")


@dataclass(frozen=True)
class Implementation:
    """One operator's kernel, in the form that the backends of one dialect take.

    `call` is a function of tensors in the dialect "torch", a NativeLibrary in "native", and a
    function of a Graph in "onnx". `requires` names modules to import before it runs.
    """

    dialect: str
    op: str
    call: Any
    _: KW_ONLY
    gradients: bool = True
    # Whether the export check applies. By default not to a plain torch function, which may call
    # anything, and whose exported form is the runtime's arithmetic and no longer its own.
    exports: bool | None = None
    requires: Sequence[str] = ()

    def __post_init__(self) -> None:
        wrap_bare_names(self, "requires")

    @property
    def is_exported(self) -> bool:
        return self.dialect != "torch" if self.exports is None else self.exports
