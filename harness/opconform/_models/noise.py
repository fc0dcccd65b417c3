"""The rounding errors that are imagined for each kind of ONNX node. See docs/models.md."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import NodeProto

from opconform._backends.onnx.standard_node import STANDARD_DOMAINS
from opconform._spec import Array, Precision, precision
from opconform._spec.dtypes import cast, dtype_name, finfo, is_float, unit_roundoff
from opconform._verdict.rounding import Move, reference_run

from .node_kinds import BOUNDED, GATED, MOVING, QUANTISED_INPUTS, SELF_QUANTISING, SIMPLE

SIXTEEN_BITS = frozenset(("float16", "bfloat16"))
TERMS_PER_ROUNDING = 64  # A kernel's sum of this many is off by about one rounding of its result.


class Arithmetic(NamedTuple):
    """How exactly a model is due to compute.

    Attributes:
        dtype: That of a case, for which the precision is `declared`.
        narrow: The 16-bit dtypes that it may use. Tensors of another count as float32.
        is_converted: Whether it is held against other weights, from which its own were rounded.
    """

    dtype: str
    declared: Precision
    narrow: frozenset[str] = SIXTEEN_BITS
    is_converted: bool = False


class Noise:
    """The errors of one run, which its number fixes. `reach` multiplies them."""

    def __init__(self, number: int, arithmetic: Arithmetic, reach: float = 1) -> None:
        self._rng = np.random.default_rng([number, 15])
        self.arithmetic, self._reach, self._number = arithmetic, reach, number

    def on_marks(self, index: int) -> AbstractContextManager[Any]:
        """Moves what our reference of a node marks with `rounded`, such as a sample's position.

        Runs come in mirrored pairs, so that two of them show both sides of a tie.
        """
        step = 2 * self.arithmetic.declared.sum_roundoff * self._reach * (-1) ** self._number
        return reference_run("float64", Move(hash((self._number // 2, index)) % 2**32, step))

    def on_input(self, node: NodeProto, operands: Sequence[Any], x: Array, dtype: str) -> Array:
        """What goes into a sum is rounded term by term, which shows where terms cancel."""
        if node.op_type in SELF_QUANTISING and x is operands[0] and x.size:
            return np.asarray(x + self._half_steps(x.shape) * np.ptp([x.min(), 0, x.max()]) / 255)
        if node.op_type in SIMPLE:
            return x
        return self._moved(x, np.abs(x, dtype=np.float64) * self._unit(node, operands, dtype))

    def on_weight(self, node: NodeProto, x: Array, dtype: str) -> Array:
        """In a sum of products, the errors of the other factor stand for those of the weights."""
        if node.op_type not in ("Add", "Sub", "Mul", "Div"):
            return x
        return self.on_stored(x, dtype, may_be_flushed=True)

    def on_stored(self, x: Array, dtype: str, may_be_flushed: bool = False) -> Array:
        """For values that were rounded to this dtype. Whole numbers stay, as a mask's must."""
        dtype, x = self._allowed(dtype), np.asarray(x, np.float64)
        sizes = np.abs(x) * unit_roundoff(dtype) + float(finfo(dtype).smallest_subnormal)
        return self._moved(x, sizes * ((x != np.rint(x)) | (may_be_flushed & (x == 0))))

    def on_quantised(self, node: NodeProto, position: int, x: Array) -> Array:
        """Up to half a step, for an input that holds quantised values."""
        if position not in QUANTISED_INPUTS.get(node.op_type, ()) or is_float(x):
            return x
        if "float" in dtype_name(x):
            return self._moved(
                x.astype(np.float64),
                np.abs(x.astype(np.float64)) * ml_dtypes.finfo(x.dtype).eps / 4,
            )
        if node.domain in STANDARD_DOMAINS or node.op_type == "DequantizeLinear":
            return np.asarray(x.astype(np.float32) + self._half_steps(x.shape))
        # A runtime's own node takes only whole steps, so a few values move by one.
        bits = next((y.i for y in node.attribute if y.name == "bits"), 8)
        for shift in range(0, 8, bits):
            x = x ^ ((np.abs(self._half_steps(x.shape)) > 11 / 24) << shift).astype(x.dtype)
        return x

    def on_output(self, node: NodeProto, operands: Sequence[Any], y: Array, dtype: str) -> Array:
        """Rounded to its dtype, so that a later step which is exact stays so."""
        if node.op_type in MOVING:
            return y
        rounded, kind = cast(y, dtype := self._allowed(dtype)), node.op_type
        if kind in SIMPLE and (y.dtype == rounded.dtype or (is_exact := rounded == y).all()):
            return rounded
        size = np.abs(y, dtype=np.float64)
        if kind in SIMPLE:
            return cast(self._moved(y, ~is_exact * size * unit_roundoff(dtype)), dtype)
        size = np.maximum(size, 1) if kind in BOUNDED else size
        size = np.maximum(size, np.abs(operands[0])) if kind in GATED else size
        return cast(self._moved(y, size * self._unit(node, operands, dtype)), dtype)

    def _allowed(self, dtype: str) -> str:
        return "float32" if dtype in SIXTEEN_BITS - self.arithmetic.narrow else dtype

    def _unit(self, node: NodeProto, operands: Sequence[Any], dtype: str) -> float:
        own = self.arithmetic.declared
        if (dtype := self._allowed(dtype)) != self.arithmetic.dtype:
            own = precision("16bit_intermediates", dtype)
        growth = math.sqrt(_terms(node, operands) / TERMS_PER_ROUNDING)
        if node.op_type in ("Resize", "Upsample"):  # It rounds a position, which may be far out.
            growth = max(operands[0].shape[-2:]) / 4
        return max(own.roundoff, own.sum_roundoff * growth)

    def _half_steps(self, shape: Sequence[int]) -> Array:
        return np.asarray(self._rng.random(shape, np.float32) - 0.5)

    def _moved(self, x: Array, sizes: Array) -> Array:
        errors = self._half_steps(x.shape) * (sizes * (12**0.5 * self._reach))
        return np.asarray(x + np.where(np.isfinite(errors), errors, 0))


def _terms(node: NodeProto, operands: Sequence[Any]) -> int:
    """About the length of its longest sum."""
    shapes = [np.shape(x) for x in operands[:2] if not isinstance(x, list)] or [()]
    if node.op_type in ("Conv", "ConvTranspose", "FusedConv"):
        return math.prod(shapes[1][1:])
    if node.op_type in ("GlobalAveragePool", "InstanceNormalization", "GroupNormalization"):
        return math.prod(shapes[0][2:])
    if node.op_type.startswith("Reduce") or node.op_type in ("CumSum", "Einsum"):
        return max(shapes[0], default=1)
    is_pointwise = node.op_type in BOUNDED | GATED or node.op_type == "BatchNormalization"
    return 1 if is_pointwise else math.prod(shapes[0][-1:])
