"""Making calls from a signature, in an example's dtypes, and asking the reference about them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opconform._cases.signatures.signature import Signature
from opconform._cases.signatures.sizes import LEADING, Sizes
from opconform._spec import Array, InvalidInput, cast, dtype_name, is_float
from opconform._spec.torch_arrays import to_torch

from .example import Example
from .reference import Reference

# An example whose extents cannot shrink below this many elements is only run as it is.
LARGEST_VARIED = 2**22

Shapes = Sequence[tuple[int, ...]]


class Prober:
    """An example, and the reference that decides which other calls are valid."""

    def __init__(self, example: Example, reference: Reference) -> None:
        self.example, self.reference = example, reference
        self._usual = [x.oddities for x in reference.sketches(example) or ()]

    def call(
        self,
        signature: Signature,
        sizes: Sizes,
        attrs: Mapping[str, Any],
        inputs: Mapping[str, Array],
    ) -> Example:
        """Floats stay in float64."""
        given = self.example.present
        typed = {
            name: np.asarray(x, np.float64) if is_float(like) else cast(x, dtype_name(like))
            for name, x in inputs.items()
            for like in [given[name]]
        }
        convert: Any = (lambda x: to_torch(x.copy())) if self.reference.is_torch else np.copy
        attrs = signature.completed(attrs, sizes, typed, convert)
        return self.example.with_inputs(typed).with_attrs(attrs)

    def plain(
        self,
        signature: Signature,
        sizes: Sizes,
        attrs: Mapping[str, Any] = {},
        leading: Sequence[int] | None = None,
        rng: np.random.Generator | None = None,
    ) -> Example | None:
        """With data like the example's. None where there is none, or it would be too large."""
        leading = [sizes.get(LEADING, 1)] if leading is None else leading
        sizes = signature.fitted(sizes, leading)
        elements = sum(math.prod(signature.shape(x, sizes, leading)) for x in signature.shapes)
        if elements > max(LARGEST_VARIED, 2 * self.example.size):
            return None
        attrs = signature.plain_attrs(sizes, self.example.attrs) | dict(attrs)
        try:
            inputs = signature.plain_inputs(rng or np.random.default_rng(0), sizes | attrs, leading)
        except InvalidInput:
            return None
        return self.call(signature, sizes, attrs, inputs)

    def result_shapes(
        self, call: Example | None, largest: float = math.inf, allowed: Collection[str] = ()
    ) -> Shapes | None:
        """None unless the results are finite and below `largest` wherever the example's are."""
        results = self.reference.sketches(call, largest) if call else None
        if results is None or len(results) != len(self._usual):
            return None
        is_usual = all(x.oddities <= {*usual, *allowed} for x, usual in zip(results, self._usual))
        return [x.shape for x in results] if is_usual else None

    def is_valid(
        self, call: Example | None, largest: float = math.inf, allowed: Collection[str] = ()
    ) -> bool:
        return self.result_shapes(call, largest, allowed) is not None
