"""The tensors inside a model, and a few numbers for each by which another model's are matched."""

import functools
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


@dataclass
class Steps:
    """The floats that a model's steps gave, kept in a folder. Equal ones are kept once."""

    folder: Path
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

    def tensor(self, key: int, shape: Sequence[int]) -> Array:
        return np.asarray(np.load(self.folder / f"{key}.npy").reshape(shape), np.float64)
