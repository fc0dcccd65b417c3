"""A Net that holds one of our kernels, called on arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from opconform._backends.native import NativeLibrary, Planned
from opconform._spec import Array

from . import kernel_layer
from .mats import from_mat, to_mat
from .net import Net, param_text

Inputs = Sequence[Array | None]
KEPT_NETS = 256  # The checks of an operator run the same attributes.


class KernelNet:
    """An ncnn Net whose only layer is one of our kernels.

    One Net serves all shapes. Only a change of dtype, or to a scalar, loads another.
    """

    def __init__(self, library: NativeLibrary, name: str, attributes: str) -> None:
        self._kernel: dict[str, Any] = {
            "library": str(library.file()),
            "name": name,
            "attributes": attributes,
            "threads": library.threads or 1,
            "portable": library.portable,
        }
        self._nets: dict[bytes, Net] = {}

    def __call__(self, inputs: Inputs) -> list[Array]:
        outputs = self.plan(inputs)
        mats = [to_mat(x) for x in inputs if x is not None]
        description = kernel_layer.describe(self._kernel, inputs)
        if description not in self._nets:
            text = param_text(kernel_layer.TYPE, {0: description}, len(mats), len(outputs))
            self._nets[description] = Net(text)
        return [
            from_mat(mat, planned.dtype, scalar=not planned.shape)
            for mat, planned in zip(self._nets[description].run(mats, raw=True), outputs)
        ]

    def plan(self, inputs: Inputs) -> list[Planned]:
        dense = [x if x is None else x.copy() for x in inputs]
        return kernel_layer.plan(dense, **self._kernel).outputs


kernel_net = functools.lru_cache(KEPT_NETS)(KernelNet)
