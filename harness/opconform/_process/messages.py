"""Objects over a pipe. A large array goes from its own memory into the receiver's, with no copy."""

import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

LARGEST_COPIED = 2**16  # In bytes.


def send(connection: Connection, message: object) -> None:
    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes > LARGEST_COPIED:
            large.append(buffer.raw())
        return buffer.raw().nbytes <= LARGEST_COPIED

    pickled = pickle.dumps(message, 5, buffer_callback=is_small)
    connection.send((pickled, [view.nbytes for view in large]))
    for view in large:
        while view:
            view = view[os.write(connection.fileno(), view) :]


def receive(connection: Connection) -> Any:
    pickled, sizes = connection.recv()
    buffers = [np.empty(size, np.uint8).data for size in sizes]
    for view in buffers:
        while view:
            if not (count := os.readv(connection.fileno(), [view])):
                raise EOFError
            view = view[count:]
    return pickle.loads(pickled, buffers=buffers)
