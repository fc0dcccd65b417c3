"""Reading a file within the limits, and writing one so that it is whole or absent."""

import os
from pathlib import Path

from opconform._spec import UsageError
from opconform._spec.limits import FILE_BYTES


def read_bytes(path: Path) -> bytes:
    try:
        FILE_BYTES.enforce(path.stat().st_size, "the file")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(error.strerror or str(error)) from error


def write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
