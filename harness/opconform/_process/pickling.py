"""Pickling a user's kernel for a process that shares nothing with the caller."""

import functools
import io
import marshal
import site
import sys
import sysconfig
from pathlib import Path
from types import CodeType
from typing import Any


def pickled_by_value(handler: object) -> bytes:
    """The user's own modules go by value: an import would undo what the caller has set in them."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle drops the file name that Triton reads.
                return marshal.loads, (marshal.dumps(value),)
            return _reduce_triton_kernel(value) or super().reducer_override(value)

    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered and _is_users_own(name, module)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(file := io.BytesIO()).dump(handler)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _is_users_own(name: str, module: Any) -> bool:
    found = getattr(module, "__dict__", {})
    file = str(found.get("__file__"))
    if found.get("__name__") != name or name.split(".")[0] == "opconform":
        return False
    return file.endswith(".py") and Path(file).is_absolute() and not file.startswith(_installed())


@functools.cache
def _installed() -> tuple[str, ...]:
    on_path = (folder for folder in map(str, sys.path) if folder.endswith("-packages"))
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), *on_path)


def _reduce_triton_kernel(value: Any) -> Any:
    """One holds locks and compiled code, so it is made again from its function."""
    triton: Any = sys.modules.get("triton")
    if triton is None or type(value) is not triton.JITFunction:
        return None
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = {name: getattr(value, name) for name in names}
    rebuild: Any = triton.JITFunction
    return functools.partial(rebuild, **options), (value.fn,)
