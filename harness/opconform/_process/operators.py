"""Defining in a new interpreter the torch operators that a kernel calls through torch.ops.

One from `custom_op` is made again from its functions. For any other, the new interpreter repeats
what the caller did: it loads the libraries, and imports the modules, that mention it.
"""

import ast
import contextlib
import importlib
import mmap
import runpy
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from .own_modules import own_modules
from .reducers import EXTENSIONS, Reduction, load_extension

TORCHS_OWN = ("aten", "prim", "prims", "opconform")
MISSING = (
    "the operator {} is not the same in a new interpreter. Register it in a module that the "
    "kernel's file imports, or in a script whose other work stands under "
    "`if __name__ == '__main__':`"
)


class Operators:
    """Collects the operators that pickled code names, and gives what defines them."""

    def __init__(self) -> None:
        self._wanted: dict[str, None] = {}
        self._given = 0

    @cached_property
    def _by_namespace(self) -> dict[str, list[str]]:
        from opconform._torch_private import registered_operators

        found: dict[str, list[str]] = {}
        for name in registered_operators():
            found.setdefault(name.partition("::")[0], []).append(name)
        return {namespace: x for namespace, x in found.items() if namespace not in TORCHS_OWN}

    def note_names(self, names: Collection[str]) -> None:
        if "ops" in names and "torch" in sys.modules:
            for namespace in self._by_namespace.keys() & names:
                every = self._by_namespace[namespace]
                named = [name for name in every if name.partition("::")[2] in names]
                self._wanted |= dict.fromkeys(named or every)

    def reduction(self, value: Any) -> Reduction:
        if "torch" not in sys.modules:
            return None
        from opconform._torch_private import custom_op_reduction, operator_path

        if path := operator_path(value):
            every = self._by_namespace.get(path[0], [])
            needed = [name for name in every if path[1:2] in ([], [name.partition("::")[2]])]
            return _operator, (path, list(map(_definition, needed)))
        return custom_op_reduction(value)

    def pending(self) -> list[Any]:
        """The definitions that have been asked for since the last call."""
        names, self._given = list(self._wanted)[self._given :], len(self._wanted)
        return list(map(_definition, names))


def _operator(path: Sequence[str], definitions: object) -> Any:
    found = importlib.import_module("torch").ops
    for part in path:
        found = getattr(found, part)
    return found


def _definition(name: str) -> Any:
    from opconform._torch_private import custom_op_named

    return custom_op_named(name) or _Registered(name)


@dataclass
class _Registered:
    """An operator from C++ or from a torch.library.Library. Unpickling this defines it."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        import torch

        from opconform._torch_private import dispatch_keys, python_formulas

        namespace, _, short = self.name.partition("::")
        libraries = sorted(torch.ops.loaded_libraries)
        packages = [x for x in (namespace, *_packages_of(libraries)) if x in sys.modules]
        files = [
            (module.__name__, module.__file__)
            for module in own_modules()
            if _registers(module, namespace, short)
        ]
        sources = libraries, packages, files, list(_extensions(namespace))
        # The formulas are state, since they may well call the operator.
        state = self.name, dispatch_keys(self.name), python_formulas(self.name)
        return _register, (self.name, *sources), state, None, None, _complete


def _packages_of(libraries: Sequence[str]) -> Iterator[str]:
    """An installed package may finish in Python what its library registers."""
    for name, module in list(sys.modules.items()):
        folders = vars(module).get("__path__", ()) if "." not in name and module else ()
        if any(Path(x).is_relative_to(folder) for folder in folders for x in libraries):
            yield name


def _registers(module: Any, namespace: str, name: str) -> bool:
    """A script is run again only if it has a guard, as multiprocessing also demands."""
    with contextlib.suppress(OSError, SyntaxError):
        text = Path(module.__file__).read_bytes()
        if not all(word.encode() in text for word in (namespace, name)):
            return False
        if not any(word in text for word in (b"Library", b"library.", b"register")):
            return False
        tests = [ast.unparse(x.test) for x in ast.parse(text).body if isinstance(x, ast.If)]
        return module.__name__ != "__main__" or "__name__ == '__main__'" in tests
    return False


def _extensions(namespace: str) -> Iterator[tuple[str, str]]:
    """The loaded extension modules that link torch and mention the namespace, with their files."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    names = {
        vars(x).get("__file__"): n for n, x in list(sys.modules.items()) if hasattr(x, "__dict__")
    }
    for file in dict.fromkeys(line.split(maxsplit=5)[-1] for line in maps):
        is_module = file in names or "/lib" not in file[file.rfind("/") :]
        if file.endswith(EXTENSIONS) and is_module and _may_register(file, namespace):
            yield names.get(file) or Path(file).name.partition(".")[0], file


@cache
def _may_register(file: str, namespace: str) -> bool:
    with contextlib.suppress(OSError), Path(file).open("rb") as opened:
        contents = mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)
        return all(contents.find(x.encode()) >= 0 for x in ("libc10.so", f"{namespace}\0"))
    return False


def _register(
    name: str,
    libraries: Sequence[str],
    packages: Sequence[str],
    files: Sequence[tuple[str, str]],
    extensions: Sequence[tuple[str, str]],
) -> None:
    import torch

    from opconform._torch_private import registered_operators

    for package in packages:
        with contextlib.suppress(ImportError):  # The user's own may be known only by its file.
            importlib.import_module(package)
    for module, file in files:
        _run_once(module, file)
    for library in libraries if name not in registered_operators() else ():
        torch.ops.load_library(library)
    for module, file in extensions if name not in registered_operators() else ():
        load_extension(module, file)


@cache
def _run_once(module: str, file: str) -> object:
    """The cache keeps what it has defined alive, since a Library undoes its work when it dies."""
    if module != "__main__":
        with contextlib.suppress(ModuleNotFoundError):
            return importlib.import_module(module)
    return runpy.run_path(file, run_name="__mp_main__")


def _complete(_: None, state: tuple[str, list[str], dict[str, Any]]) -> None:
    from opconform._torch_private import add_python_formulas, dispatch_keys, registered_operators

    name, keys, formulas = state
    if name in registered_operators():
        add_python_formulas(name, formulas)
    if name not in registered_operators() or not set(keys) <= set(dispatch_keys(name)):
        raise LookupError(MISSING.format(name))
