"""Pickling a user's kernel for a process that shares nothing with the caller."""

import contextlib
import io
import linecache
import marshal
import pickle
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .operators import Operators
from .own_modules import own_modules
from .reducers import reduction


def pickled_by_value(handler: object) -> bytes:
    """The user's own modules go by value: an import would undo what the caller has set in them.

    After the handler come the definitions of the torch operators that its code names.
    """
    import cloudpickle

    operators = Operators()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle drops the file name that Triton reads.
                operators.note_names(value.co_names)
                return _code, (marshal.dumps(value), _cell_source(value.co_filename))
            found = operators.reduction(value) or reduction(value)
            return found or super().reducer_override(value)

    pickler = Pickler(file := io.BytesIO())
    with _own_modules_by_value():
        pickler.dump(handler)
        while definitions := operators.pending():
            pickler.dump(definitions)
    return file.getvalue()


def unpickled(contents: bytes) -> Any:
    unpickler = pickle.Unpickler(file := io.BytesIO(contents))
    handler = unpickler.load()
    while file.tell() < len(contents):
        unpickler.load()
    return handler


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for module in (x for x in own_modules() if x.__name__ not in registered):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _cell_source(file: str) -> Any:
    """A notebook keeps the source of its cells in memory alone."""
    entry = linecache.cache.get(file)
    return entry if entry and len(entry) == 4 and entry[1] is None else None


def _code(marshalled: bytes, source: Any) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if source:
        linecache.cache[code.co_filename] = source
    return code
