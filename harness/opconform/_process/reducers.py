"""How to make again, in a new interpreter, the parts of a kernel that pickle cannot copy."""

import ctypes
import functools
import gc
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .own_modules import is_installed

Reduction = tuple[Any, ...] | None  # As `__reduce__` gives it.

EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)
FOREIGN_FUNCTION: Any = ctypes.CFUNCTYPE(None).__base__
JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
# What they guard or run belongs to one process, so a copy gets new ones.
RENEWED: dict[type, Any] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.Condition: threading.Condition,
}


def reduction(value: Any) -> Reduction:
    """None for what cloudpickle can do itself."""
    for reduce in (_threads, _modules, _ctypes, _triton, _torch):
        if found := reduce(value):
            return found
    return None


def _threads(value: Any) -> Reduction:
    if type(value) in RENEWED:
        return _renewed, (list(RENEWED).index(type(value)),)
    if type(value) is threading.local:
        return threading.local, (), vars(value), None, None, _set_attributes
    if type(value) is ThreadPoolExecutor:
        return ThreadPoolExecutor, (value._max_workers,)
    return None


def _renewed(position: int) -> Any:
    return list(RENEWED.values())[position]()


def _set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _modules(value: Any) -> Reduction:
    """Those of a class of their own, as torch.backends is, and extensions that no import finds."""
    if isinstance(value, ModuleType):
        name, file = vars(value).get("__name__"), str(vars(value).get("__file__"))
        if file.endswith(EXTENSIONS):
            return load_extension, (name, file)
        is_special = type(value) is not ModuleType and sys.modules.get(str(name)) is value
        return (importlib.import_module, (name,)) if is_special else None
    if isinstance(value, BuiltinFunctionType) and value.__module__:
        found = sys.modules.get(value.__module__) or _unlisted_module(value)
        is_its = getattr(found, value.__name__, None) is value
        if is_its and str(getattr(found, "__file__", "")).endswith(EXTENSIONS):
            return getattr, (found, value.__name__)
    return None


def _unlisted_module(function: Any) -> Any:
    """load_inline keeps its module out of sys.modules, and the caller may have dropped it."""
    owners = (x for x in gc.get_referrers(function) if type(x) is dict and "__file__" in x)
    if (names := next(owners, None)) is None:
        return None
    vars(module := ModuleType(names["__name__"])).update(names)
    return module


@functools.cache
def load_extension(name: str, file: str) -> ModuleType:
    if "." in name or name in sys.modules:
        return importlib.import_module(name)
    spec: Any = importlib.util.spec_from_file_location(name, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _ctypes(value: Any) -> Reduction:
    if isinstance(value, ctypes.CDLL):
        functions = {name: x for name, x in vars(value).items() if isinstance(x, FOREIGN_FUNCTION)}
        path = value._name and (os.path.abspath if "/" in value._name else str)(value._name)
        return type(value), (path,), functions
    if isinstance(value, FOREIGN_FUNCTION) and hasattr(value, "__name__"):
        types = {name: getattr(value, name) for name in ("argtypes", "restype", "errcheck")}
        known = {name: x for name, x in types.items() if x is not None or name == "restype"}
        return _foreign_function, (_library_of(value), value.__name__, known)
    if isinstance(value, type) and value.__module__ != "builtins":
        if issubclass(value, ctypes._Pointer) and value.__name__.startswith("LP_"):
            return ctypes.POINTER, (value._type_,)
        if issubclass(value, ctypes.Array) and "_Array_" in value.__name__:
            return _array_type, (value._type_, value._length_)
        if issubclass(value, ctypes.Structure) and "_fields_" in vars(value):
            members = {x: vars(value)[x] for x in ("_pack_", "_fields_") if x in vars(value)}
            return type(value), (value.__name__, value.__bases__, members)
    return None


def _library_of(function: Any) -> str:
    """The file that holds a foreign function. dladdr's answer starts with its name."""
    answer = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.cast(function, ctypes.c_void_p), answer)
    return os.path.abspath(os.fsdecode(answer[0] or b""))  # noqa: PTH100


def _foreign_function(library: str, name: str, types: dict[str, Any]) -> Any:
    _set_attributes(function := ctypes.CDLL(library)[name], types)
    return function


def _array_type(element: Any, length: int) -> Any:
    return element * length


def _triton(value: Any) -> Reduction:
    """These hold locks and compiled code, so they are made again from their function."""
    jit: Any = sys.modules.get("triton.runtime.jit")
    kind: Any = type(value)
    if jit is None or jit.JITCallable not in kind.__mro__:
        return None
    module = sys.modules.get(name := value.fn.__module__)
    if is_installed(name) and id(getattr(module, value.fn.__name__, None)) == id(value):
        return getattr, (module, value.fn.__name__)
    options = {name: getattr(value, name) for name in JIT_OPTIONS if hasattr(value, name)}
    return functools.partial(kind, **options), (value.fn,)


def _torch(value: Any) -> Reduction:
    if isinstance(value, FunctionType) and "remake" in vars(value):  # One of our native kernels.
        return tuple(value.remake)  # type: ignore[attr-defined]
    if "torch" not in sys.modules:
        return None
    from opconform._torch_private import compiled_reduction

    return compiled_reduction(value)
