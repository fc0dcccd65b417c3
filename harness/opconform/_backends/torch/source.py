"""The source of a function and of all that it refers to, for a script that stands alone."""

import ast
import builtins
import inspect
import symtable
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any


class NoSource(Exception):
    """The function depends on a value that exists only in this process."""


class Source:
    """The text of a function and of all that it uses, for a failure's script.

    Copies code of the function's own package and of the user, and imports what is installed.

    The script must define `inf` and `nan`.
    """

    def __init__(self, name: str, function: Any) -> None:
        self.imports: list[str] = []
        self.definitions: list[str] = []
        self._own_package = _package(function)
        self._bound: dict[str, object] = {}
        try:
            self._bind(name, function)
        except (OSError, TypeError, ValueError, KeyError, SyntaxError) as error:
            raise NoSource(str(error)) from error  # As `inspect` says so, or an empty cell.

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise NoSource(f"{name} means two things")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self.imports.append(_alias(f"import {value.__name__}", value.__name__, name))
        elif _is_literal(value):
            self.definitions.append(f"{name} = {value!r}")
        elif not isinstance(value, FunctionType | type) or self._is_foreign(value):
            self.imports.append(_import_of(name, value))
        else:
            self._copy(name, value)

    def _is_foreign(self, value: Any) -> bool:
        if _package(value) == self._own_package != "torch":
            return False
        file = Path(getattr(sys.modules.get(value.__module__), "__file__", None) or "")
        roots = [sysconfig.get_path("stdlib")]
        return "site-packages" in file.parts or any(map(file.is_relative_to, roots))

    def _copy(self, name: str, value: Any) -> None:
        node, scope = _definition(value)
        _strip_annotations(node)
        for free in _free_names(node):
            if free in scope:
                self._bind(free, scope[free])
            elif not hasattr(builtins, free) and free not in ("inf", "nan"):
                raise NoSource(f"{free} is out of reach")
        if isinstance(node, ast.Lambda):
            self.definitions.append(f"{name} = {ast.unparse(node)}")
        else:
            node.name = name
            self.definitions.append(ast.unparse(node))


def _definition(value: Any) -> tuple[Any, Mapping[str, Any]]:
    """The syntax tree of a function or class, and the names that it sees."""
    lines, start = inspect.findsource(value)
    nodes = list(ast.walk(ast.parse("".join(lines))))
    if isinstance(value, type):
        kinds: Any = ast.ClassDef
        line, scope = start + 1, dict(vars(sys.modules[value.__module__]))
        for package in map(_package, value.__bases__):  # It may have been imported in a function.
            scope.setdefault(package, sys.modules[package])
        for name in vars(value):
            if isinstance(method := getattr(value, name, None), FunctionType):
                scope |= _closure(method)
    else:
        kinds = ast.Lambda if value.__code__.co_name == "<lambda>" else ast.FunctionDef
        line, scope = value.__code__.co_firstlineno, value.__globals__ | _closure(value)
    found: list[Any] = [n for n in nodes if isinstance(n, kinds) and _first_line(n) == line]
    if len(found) != 1:
        raise NoSource(f"cannot find the source of {value!r}")
    if isinstance(found[0], ast.FunctionDef):
        found[0].decorator_list = []  # This is the function that they were given.
    if isinstance(value, FunctionType):
        _freeze_defaults(found[0].args, value)
    return found[0], scope


def _freeze_defaults(arguments: ast.arguments, function: FunctionType) -> None:
    """In `lambda x, k=k: ...` the outer k may have changed since."""

    def frozen(node: Any, value: object) -> Any:
        return node and (ast.parse(repr(value), mode="eval").body if _is_literal(value) else node)

    by_name = function.__kwdefaults__ or {}
    keywords = [by_name.get(argument.arg) for argument in arguments.kwonlyargs]
    arguments.defaults = list(map(frozen, arguments.defaults, function.__defaults__ or ()))
    arguments.kw_defaults = list(map(frozen, arguments.kw_defaults, keywords))


def _first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _strip_annotations(tree: ast.AST) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object", ast.Load())


def _free_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        is_relative = isinstance(node, ast.ImportFrom) and node.level
        if is_relative or isinstance(node, ast.Global | ast.Nonlocal):
            raise NoSource("it shares state with its module")
    tables = [symtable.symtable(ast.unparse(tree), "definition", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from (
            s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()
        )


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return {name: cell.cell_contents for name, cell in cells}


def _is_literal(value: object) -> bool:
    if type(value) in (list, tuple, set):
        return all(map(_is_literal, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_literal(list(value.items()))
    return value is None or type(value) in (bool, int, float, str)


def _package(value: object) -> str:
    return str(getattr(value, "__module__", "")).split(".")[0]


def _import_of(name: str, value: Any) -> str:
    module, own_name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    if module == "__main__" or getattr(sys.modules.get(module), own_name, None) is not value:
        raise NoSource(f"{name} cannot be imported")
    return _alias(f"from {module} import {own_name}", own_name, name)


def _alias(statement: str, own_name: str, name: str) -> str:
    return statement if name == own_name else f"{statement} as {name}"
