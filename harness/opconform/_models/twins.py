"""Finding a tensor's twin among another model's: by its name, or by its values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opconform._backends.onnx.values import as_tensors
from opconform._spec import Array, Results, is_float, widen
from opconform._verdict import Steps, sketch

from .distance import mask_level

SAME_SKETCH = 1e-5
FARTHEST_RIVAL = 0.01  # Of its size. A twin is not mistaken for one that differs more.


class Candidate(NamedTuple):
    """One of the other model's tensors."""

    key: int | None
    tensor: Array
    is_meant: bool  # Whether it is known to be what the tensor should be.


class Twins:
    """The other model's tensors, of which each is the twin of one tensor, or of its copies."""

    def __init__(self, theirs: Steps, feeds: Results, by_name: bool) -> None:
        self._theirs, self._by_name = theirs, by_name
        fed = [sketch(widen(x)) for x in as_tensors(feeds).values() if is_float(x)]
        self.taken: set[int | None] = {
            key for key, x in enumerate(theirs.sketches) if any(not y.distance(x) for y in fed)
        }

    def namesake(self, name: str, value: Array) -> Array | None:
        key = self._theirs.keys.get(name)
        if key is None or self._theirs.sketches[key].size != value.size:
            return None
        return self._theirs.tensor(key, value.shape)

    def candidates(
        self, name: str, value: Array, expected: Array | None, may_repeat: bool
    ) -> Iterator[Candidate]:
        theirs, named = self._theirs, self._theirs.keys.get(name)
        if expected is not None:
            yield from [Candidate(named, widen(expected), True)] * (expected.shape == value.shape)
            return
        if (namesake := self.namesake(name, value)) is not None:
            yield Candidate(named, namesake, True)
        if self._by_name or (own := sketch(value)).is_uniform:
            return
        keys = [
            key
            for key, other in enumerate(theirs.sketches)
            if other.size == own.size and (may_repeat or key not in self.taken)
        ]
        nearest = min(keys, key=lambda key: own.distance(theirs.sketches[key]), default=None)
        if nearest is not None and nearest != named:
            yield Candidate(nearest, theirs.tensor(nearest, value.shape), False)

    def is_unlike_its_namesake(self, name: str, value: Any) -> bool:
        """For a twin that was only moved, whose sketch is enough to tell."""
        if self._by_name or name not in self._theirs.keys or not isinstance(value, np.ndarray):
            return False
        theirs = self._theirs.sketches[self._theirs.keys[name]]
        is_far = sketch(value).distance(theirs) > SAME_SKETCH * np.linalg.norm(theirs.numbers)
        return bool(theirs.shape == value.shape and is_far)

    def farthest(self, own: Array, key: int | None, twin: Array, width: float) -> Array:
        """The tensor itself, or a later one of theirs that would have done as its twin."""
        if self._by_name or key is None or (twin < mask_level(twin)).any():
            return own
        sketches, width = self._theirs.sketches, min(width, FARTHEST_RIVAL)
        gaps = {k: sketches[key].distance(x) for k, x in enumerate(sketches) if k > key}
        rival = min(gaps, key=gaps.__getitem__, default=key)
        if gaps.get(rival, np.inf) > 2 * width * np.linalg.norm(sketches[key].numbers):
            return own
        other = self._theirs.tensor(rival, twin.shape)
        near, far, size = map(np.linalg.norm, (own - twin, other - twin, twin))
        return other if near < far <= width * size else own
