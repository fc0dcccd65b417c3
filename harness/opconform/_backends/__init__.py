"""One folder for each runtime, and what they share. A runtime is imported only in a worker."""

import importlib
import pkgutil

from opconform._spec.backend import Backend


def builtin_backends() -> list[Backend]:
    """Those that each folder's adapter.py lists as BACKENDS."""
    folders = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    modules = [importlib.import_module(f"{__name__}.{folder}.adapter") for folder in folders]
    return [backend for module in modules for backend in getattr(module, "BACKENDS", ())]
