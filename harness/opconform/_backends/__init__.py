"""One folder for each runtime, and what they share. A runtime is imported only in a worker."""

import importlib
from pathlib import Path

from opconform._spec.backend import Backend


def builtin_backends() -> list[Backend]:
    """Those that each folder's adapter.py lists as BACKENDS."""
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/adapter.py"))
    modules = [importlib.import_module(f"{__name__}.{folder}.adapter") for folder in folders]
    return [backend for module in modules for backend in getattr(module, "BACKENDS", ())]
