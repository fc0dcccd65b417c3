"""Reading a function or a model from the user's file or module."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opconform._spec import UsageError, describe_error


def load(name: str) -> ModuleType:
    """A file is run anew each time, under a name of its own. A module may lie in this folder."""
    path = Path(name).absolute()
    sys.path += {str(path.parent if name.endswith(".py") else Path.cwd())} - {*sys.path}
    try:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"file_{len(sys.modules)}", path)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {name}: {describe_error(error)}") from error
    return module


def member(module: ModuleType, name: str) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise UsageError(f"{module.__file__} has no {name}")
    return found


def split(name: str) -> tuple[str, str]:
    """`module:function`, or a file and no function."""
    module, colon, function = name.rpartition(":")
    return (module, function) if colon and function.isidentifier() else (name, "")


def built(kind: Any, arguments: list[Any], seed: int) -> torch.nn.Module:
    """As KernelBench builds it, in training mode. Dropout is off, since it has no one result."""
    torch.manual_seed(seed)
    model: torch.nn.Module = kind(*arguments)
    for module in model.modules():
        if "Dropout" in type(module).__name__:
            module.eval()
    return model
