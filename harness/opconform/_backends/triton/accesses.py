"""The loads, stores and atomics of one launch, held against its tensors."""

import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opconform._process.own_modules import is_library
from opconform._spec import Array


class Line(NamedTuple):
    """A line of a kernel's source."""

    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{Path(self.file).name}:{self.number}: {text}"


def current_line() -> Line:
    """The innermost one that is running, outside Triton itself."""
    frame = sys._getframe()
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


@dataclass(frozen=True)
class Argument:
    """A tensor that a launch was given. Its memory runs from its first element to its last."""

    name: str
    start: int
    elements: int
    itemsize: int
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + self.elements * self.itemsize

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.end + 1, 0)

    def place(self, address: int) -> str:
        offset = (address - self.start) // self.itemsize
        return f"{self.name} {'-' if offset < 0 else '+'} {abs(offset)}"


class Access(NamedTuple):
    """One load, store or atomic of one program, less the lanes that its mask turns off."""

    kind: str  # "load", "store", "atomic" or "volatile load".
    program: tuple[int, ...]
    line: Line
    addresses: Array
    values: Array | None = None  # The bits that it loaded or stored.

    def __str__(self) -> str:
        return f"the {self.kind} of program {self.program}, at {self.line}"


def out_of_bounds(access: Access, size: int, arguments: Sequence[Argument]) -> str | None:
    """What is wrong, if some lane of `size` bytes lies in none of the tensors."""
    addresses = access.addresses
    low, high = int(addresses.min()), int(addresses.max()) + size
    if any(x.start <= low and high <= x.end for x in arguments):
        return None
    inside = [(addresses >= x.start) & (addresses + size <= x.end) for x in arguments]
    outside = addresses[~np.logical_or.reduce(inside or [addresses != addresses])]
    if not outside.size:
        return None
    what = f"{access.kind} out of bounds"
    if not arguments:
        return f"{what}: {access}"
    first = int(outside[0])
    # Its other lanes show which tensor it is meant for, since the next one may lie nearer.
    meant, _ = max(zip(arguments, inside), key=lambda x: (x[1].sum(), -x[0].distance(first)))
    extent = f"{meant.name} has shape {list(meant.shape)} and spans {meant.elements} elements"
    lanes = f"{outside.size} of {addresses.size} lanes"
    return f"{what} at {meant.place(first)}, where {extent} ({lanes})\n  by {access}"
