"""Where cases, references and bounds are kept for the next check and backend."""

import hashlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from opconform._spec import Array, dtype_name
from opconform._spec.dtypes import as_bytes

T = TypeVar("T")


class Cache:
    """Values by key, in memory."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        """None if there is no such entry."""
        return self._entries.get(key)

    def put(self, key: Hashable, value: object) -> None:
        self._entries[key] = value

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if (value := self.get(key)) is None:
            self.put(key, value := compute())
        return value


class DiskCache(Cache):
    """A cache in a temporary file.

    Its file has no name, so it is read only here and cannot be left behind.
    """

    def __init__(self) -> None:
        super().__init__()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def get(self, key: Hashable) -> Any:
        place = super().get(key)
        return place and pickle.loads(os.pread(self._file.fileno(), *place))

    def put(self, key: Hashable, value: object) -> None:
        offset = self._file.tell()
        size = self._file.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        self._file.flush()
        super().put(key, (size, offset))


def digest(label: object, *tensors: Array) -> bytes:
    """A key that is equal for equal labels and tensors."""
    hashed = hashlib.sha256(repr(label).encode())
    for tensor in tensors:
        hashed.update(repr((tensor.shape, dtype_name(tensor))).encode())
        hashed.update(as_bytes(tensor))
    return hashed.digest()
