"""The adapters that come with the harness. Each imports its runtime only in a worker."""

import importlib
import pkgutil

from .._backend import Backend


def builtin_backends() -> list[Backend]:
    """Each module lists its own as BACKENDS."""
    names = [found.name for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    modules = map(importlib.import_module, names)
    return [backend for module in modules for backend in getattr(module, "BACKENDS", ())]
