"""A Net that holds one of our kernels, called on arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from .._dtypes import Array
from .._native import NativeLibrary, Planned
from . import kernel_layer
from .mats import from_mat, to_mat
from .net import Net, param_text

Inputs = Sequence[Array | None]


class KernelNet:
    """One Net serves all shapes. Only a change of dtype, or to a scalar, loads another."""

    def __init__(self, library: NativeLibrary, name: str, attributes: str) -> None:
        self._kernel: dict[str, Any] = {
            "library": str(library.file()),
            "name": name,
            "attributes": attributes,
            "threads": library.threads or 1,
            "portable": library.portable,
        }
        self._load = functools.cache(Net)

    def __call__(self, inputs: Inputs) -> list[Array]:
        outputs = self.plan(inputs)
        mats = [to_mat(x) for x in inputs if x is not None]
        params = {0: kernel_layer.describe(self._kernel, inputs)}
        net = self._load(param_text(kernel_layer.TYPE, params, len(mats), len(outputs)))
        return [
            from_mat(mat, planned.dtype, scalar=not planned.shape)
            for mat, planned in zip(net.run(mats), outputs)
        ]

    def plan(self, inputs: Inputs) -> list[Planned]:
        dense = [x if x is None else x.copy() for x in inputs]
        return kernel_layer.plan(dense, **self._kernel).outputs
