"""Which of the imported modules are the user's own, and which are libraries."""

import functools
import importlib.machinery
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

ALWAYS_INSTALLED = ("numpy", "opconform", "torch", "triton")  # Also where they are editable.


def is_library(name: str | None) -> bool:
    """Whether a module is one that kernels are written with, and never a kernel's own."""
    package = str(name).partition(".")[0]
    return package in ALWAYS_INSTALLED or package in sys.stdlib_module_names


def is_installed(name: str | None) -> bool:
    """Whether a module is a library's, and so goes by its name, and not the user's own."""
    if is_library(name):
        return True
    file = str(getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__"))
    return file.startswith(_library_folders())


def own_modules() -> list[Any]:
    """The user's Python files. A package with compiled parts is imported, as a library is."""
    files = {name: _file(name, module) for name, module in list(sys.modules.items())}
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    compiled = {name.partition(".")[0] for name, x in files.items() if x.endswith(suffixes)}
    return [
        sys.modules[name]
        for name, file in files.items()
        if file.endswith(".py")
        and name.partition(".")[0] not in compiled
        and not is_installed(name)
    ]


def _file(name: str, module: Any) -> str:
    """Not by getattr, which would wake a lazy module."""
    found = getattr(module, "__dict__", {})
    file = str(found.get("__file__"))
    return file if found.get("__name__") == name and Path(file).is_absolute() else ""


@functools.cache
def _library_folders() -> tuple[str, ...]:
    on_path = (folder for folder in map(str, sys.path) if folder.endswith("-packages"))
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), *on_path)
