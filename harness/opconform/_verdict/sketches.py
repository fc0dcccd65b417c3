"""The tensors inside a model, and a few numbers for each by which another model's are matched."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opconform._spec import FLOATS, Array, cast

LENGTH = 64


class Sketch(NamedTuple):
    """A few numbers that stand for a tensor, so that it can be matched with others.

    Two tensors of one size are about as far apart as their `numbers`.
    """

    shape: tuple[int, ...]
    size: int
    numbers: Array
    is_uniform: bool

    def distance(self, other: "Sketch") -> float:
        is_alike = self.size == other.size
        return float(np.linalg.norm(self.numbers - other.numbers)) if is_alike else np.inf


def sketch(tensor: Array) -> Sketch:
    """Large values are compressed, or a mask of -1e9 would drown all others."""
    values = np.zeros(-(-tensor.size // LENGTH) * LENGTH)
    values[: tensor.size] = tensor.ravel()
    # One model masks with -inf, and another with -1e4.
    finite = np.fmin(values, 1e31).clip(-5000)
    rows = np.arcsinh(finite).reshape(-1, LENGTH)
    signs = _signs(len(rows).bit_length())[: len(rows)]
    is_uniform = not tensor.size or bool((values[: tensor.size] == values[0]).all())
    return Sketch(tensor.shape, tensor.size, signs @ rows, is_uniform)


@functools.cache
def _signs(bits: int) -> Array:
    return np.random.default_rng(0).choice((-1.0, 1.0), 2**bits)


class WeightFile(NamedTuple):
    """Where a weight lies, in float32 or float64."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Array:
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.size)
        return np.asarray(mapped).reshape(self.shape)


@dataclass
class Steps:
    """The floats that a model's steps gave, kept in a folder. Equal ones are kept once."""

    folder: Path
    weights: dict[str, WeightFile] | None = None  # By name. They are added unless this is None.
    keys: dict[str, int] = field(default_factory=dict)  # By a tensor's name.
    sketches: list[Sketch] = field(default_factory=list)  # By key.
    _seen: dict[tuple[int, bytes], int] = field(default_factory=dict)

    def add(self, name: str, tensor: Array, dtype: str) -> None:
        """`dtype` is the one that the model gives it."""
        if dtype in FLOATS and tensor.size:
            found, key = sketch(tensor), len(self.sketches)
            self.keys[name] = self._seen.setdefault((found.size, found.numbers.tobytes()), key)
            if self.keys[name] == key:
                self.sketches.append(found)
                np.save(
                    self.folder / f"{key}.npy",
                    cast(tensor, "float64" if dtype == "float64" else "float32"),
                )

    def add_weight(self, name: str, weight: Array) -> None:
        """One that is mapped from a file stays there."""
        assert self.weights is not None
        if weight.dtype.name in ("float32", "float64") and weight.size:
            if isinstance(mapped := weight.base, np.memmap):
                path, offset = Path(str(mapped.filename)), mapped.offset
            else:
                path, offset = self.folder / f"weight-{len(self.weights)}", 0
                weight.tofile(path)
            self.weights[name] = WeightFile(path, offset, weight.dtype.name, weight.shape)

    def tensor(self, key: int, shape: Sequence[int]) -> Array:
        return np.asarray(np.load(self.folder / f"{key}.npy").reshape(shape), np.float64)
