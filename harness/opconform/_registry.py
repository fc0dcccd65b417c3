"""What has been registered: operators, backends, implementations and declarations."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from ._adapters import builtin_backends
from ._backend import Backend, Declaration, Implementation
from ._errors import UsageError, describe_error, require_known
from ._operator import Operator

Entry = Operator | Backend | Implementation | Declaration
D = TypeVar("D", bound=Declaration)
F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Registry:
    operators: dict[str, Operator] = field(default_factory=dict)
    backends: dict[str, Backend] = field(default_factory=dict)
    implementations: dict[tuple[str, str], Implementation] = field(default_factory=dict)
    declarations: list[Declaration] = field(default_factory=list)
    broken_plugins: dict[str, str] = field(default_factory=dict)
    # By an entry's id, the module that registered it, which a replay needs as --plugin.
    origins: dict[int, str] = field(default_factory=dict)

    def add(self, *entries: Entry) -> Registry:
        for entry in entries:
            if isinstance(entry, Operator):
                _put(self.operators, entry.name, entry)
            elif isinstance(entry, Backend):
                _put(self.backends, entry.name, entry)
            elif isinstance(entry, Implementation):
                _put(self.implementations, (entry.dialect, entry.op), entry)
            elif isinstance(entry, Declaration):
                self.declarations.append(entry)
            else:
                raise UsageError(f"cannot register {entry!r}")
        return self

    def operator(self, name: str) -> Operator:
        require_known("operator", name, self.operators)
        return self.operators[name]

    def backend(self, name: str) -> Backend:
        require_known("backend", name, self.backends)
        return self.backends[name]

    def implementation(self, backend: Backend, op: Operator) -> Implementation | None:
        if "reference" in backend.dialects:
            return Implementation("reference", op.name, None, gradients=op.gradient is not None)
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


def _put(table: dict[Any, Any], key: object, entry: Entry) -> None:
    if table.setdefault(key, entry) is not entry:
        raise UsageError(f"{type(entry).__name__.lower()} {key!r} is registered twice")


_registry = Registry().add(*builtin_backends())


def register(*entries: Entry) -> None:
    """Adds operators, backends, implementations and declarations to every later run."""
    _registry.add(*entries)
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("opconform."):
        frame = frame.f_back
    for entry in entries:
        _registry.origins.setdefault(id(entry), frame.f_globals.get("__name__", ""))


def implements(dialect: str, op: str, **options: Any) -> Callable[[F], F]:
    """Registers the decorated function as an Implementation, which takes the options."""

    def decorate(call: F) -> F:
        register(Implementation(dialect, op, call, **options))
        return call

    return decorate


@functools.cache
def _load_entry_points() -> None:
    for entry_point in sorted(entry_points(group="opconform"), key=lambda point: point.name):
        try:
            entry_point.load()
        except Exception as error:
            _registry.broken_plugins[entry_point.value] = describe_error(error)


def load_registry(plugins: Iterable[str] = ()) -> Registry:
    """Imports the installed plugins, and these modules, which may lie in the current folder."""
    _load_entry_points()
    for module in plugins:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(module.removesuffix(".py"))
        except Exception as error:
            raise UsageError(f"cannot load the plugin {module}: {describe_error(error)}") from error
    return _registry
