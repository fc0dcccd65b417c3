"""Registers the catalogue, what each runtime calls its operators, and where they are wrong.

Every module of ops_ref and of this package is found by itself, so a new one needs no listing.
"""

import importlib
import pkgutil

import ops_ref
from opconform import Arithmetic, Implementation, NativeLibrary, Operator, register

from .._paths import LIBRARY

# These are held to the finest arithmetic, unless a table names another.
EXACT = ("native", "torch_builtin", "onnxruntime_builtin")


def _register_all() -> None:
    library = NativeLibrary(LIBRARY)
    for found in pkgutil.iter_modules(ops_ref.__path__, "ops_ref."):
        if not found.ispkg:
            for value in vars(importlib.import_module(found.name)).values():
                if isinstance(value, Operator) and value.reference.__module__ == found.name:
                    register(value, Implementation("native", value.name, library))
                    register(*(Arithmetic(name, value.name, "float32") for name in EXACT))
    for found in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(found.name)


_register_all()
