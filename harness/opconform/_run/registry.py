"""Filling the registry: the built-in backends first, and then what plugins register."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from opconform._backends import builtin_backends
from opconform._spec import Implementation, UsageError, describe_error
from opconform._spec.paths import users_frame
from opconform._spec.registry import REGISTRY, Entry, Registry, installed_registry

F = TypeVar("F", bound=Callable[..., Any])

REGISTRY.add(*builtin_backends(), shipped=True)


def register(*entries: Entry) -> None:
    """Adds operators, backends, implementations and declarations to every later run."""
    module = users_frame().f_globals.get("__name__", "")
    REGISTRY.add(*entries, shipped=module.partition(".")[0] in _shipped_packages())
    for entry in entries:
        REGISTRY.origins.setdefault(id(entry), module)


@functools.cache
def _shipped_packages() -> set[str]:
    """Those of the plugins that are installed as a part of opconform."""
    points = entry_points(group="opconform")
    return {x.module.partition(".")[0] for x in points if x.dist and x.dist.name == "opconform"}


def implements(dialect: str, op: str, **options: Any) -> Callable[[F], F]:
    """A decorator that registers a function as the kernel of the operator `op` in a dialect.

    The options are those of Implementation.
    """

    def decorate(call: F) -> F:
        register(Implementation(dialect, op, call, **options))
        return call

    return decorate


def load_registry(plugins: Iterable[str] = ()) -> Registry:
    """Imports the installed plugins, and these modules, which may lie in the current folder."""
    installed_registry()
    for module in plugins:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(module.removesuffix(".py"))
        except (Exception, SystemExit) as error:
            raise UsageError(f"cannot load the plugin {module}: {describe_error(error)}") from error
    return REGISTRY
