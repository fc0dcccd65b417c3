"""What has been registered: operators, backends, implementations and declarations."""

import functools
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, Self, TypeVar

from .backend import Backend, Implementation
from .declarations import Declaration
from .errors import UsageError, describe_error, require_known
from .operator import Operator

Entry = Operator | Backend | Implementation | Declaration
D = TypeVar("D", bound=Declaration)
STANDARD_PREFIX = "onnx."  # Such operators are registered only for a run that asks for them.


@dataclass
class Registry:
    """The operators, backends, implementations and declarations that a run can use."""

    operators: dict[str, Operator] = field(default_factory=dict)
    backends: dict[str, Backend] = field(default_factory=dict)
    implementations: dict[tuple[str, str], Implementation] = field(default_factory=dict)
    declarations: list[Declaration] = field(default_factory=list)
    broken_plugins: dict[str, str] = field(default_factory=dict)
    # By an entry's id, the module that registered it, which a replay needs as --plugin.
    origins: dict[int, str] = field(default_factory=dict)
    # By id, the entries that come with opconform. A user's entry of the same name takes their
    # place, so that a release with more operators or backends breaks no one's own.
    shipped: dict[int, Entry] = field(default_factory=dict)
    _replaced: set[tuple[type, str]] = field(default_factory=set)

    def add(self, *entries: Entry, shipped: bool = False) -> Self:
        self.shipped |= {id(entry): entry for entry in entries if shipped}
        for entry in entries:
            if self._is_outdated(entry):
                continue
            if isinstance(entry, Operator):
                self._put(self.operators, entry.name, entry)
            elif isinstance(entry, Backend):
                self._put(self.backends, entry.name, entry)
            elif isinstance(entry, Implementation):
                self._put(self.implementations, (entry.dialect, entry.op), entry)
            elif isinstance(entry, Declaration):
                self.declarations.append(entry)
            else:
                raise UsageError(f"cannot register {entry!r}")
        return self

    def _put(self, table: dict[Any, Any], key: Any, entry: Entry) -> None:
        rival = table.setdefault(key, entry)
        if rival is entry:
            return
        if (id(entry) in self.shipped) == (id(rival) in self.shipped):
            raise UsageError(f"{type(entry).__name__.lower()} {key!r} is registered twice")
        table[key] = entry if id(rival) in self.shipped else rival
        self._replaced.add((Operator if isinstance(entry, Operator) else type(entry), key))
        self.declarations = [x for x in self.declarations if not self._is_outdated(x)]
        self.implementations = {
            key: x for key, x in self.implementations.items() if not self._is_outdated(x)
        }

    def _is_outdated(self, entry: Entry) -> bool:
        """Whether it was shipped for an operator or a backend that a user has replaced."""
        about = {(Operator, getattr(entry, "op", None)), (Backend, getattr(entry, "backend", None))}
        return id(entry) in self.shipped and bool(about & self._replaced)

    def operator(self, name: str) -> Operator:
        require_known("operator", name, self.operators)
        return self.operators[name]

    def backend(self, name: str) -> Backend:
        require_known("backend", name, self.backends)
        return self.backends[name]

    def implementation(self, backend: Backend, op: Operator) -> Implementation | None:
        if "reference" in backend.dialects:
            return Implementation("reference", op.name, None, gradients=op.has_written_gradient)
        found = (self.implementations.get((dialect, op.name)) for dialect in backend.dialects)
        return next(filter(None, found), None)

    def declared(self, kind: type[D], backend: Backend, op: Operator) -> list[D]:
        implementation = self.implementation(backend, op)
        scopes = (backend.name, implementation and implementation.dialect)
        return [
            entry
            for entry in self.declarations
            if entry.op in (None, op.name) and entry.backend in scopes and isinstance(entry, kind)
        ]


REGISTRY = Registry()  # The one that opconform.register adds to.


@functools.cache
def installed_registry() -> Registry:
    """REGISTRY, once every installed plugin has been imported."""
    for entry_point in sorted(entry_points(group="opconform"), key=lambda point: point.name):
        try:
            entry_point.load()
        except (Exception, SystemExit) as error:
            REGISTRY.broken_plugins[entry_point.value] = describe_error(error)
    return REGISTRY
