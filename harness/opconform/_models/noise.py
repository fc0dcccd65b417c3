"""The rounding errors that are imagined for each kind of ONNX node. See docs/models.md."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from opconform._spec import Array, Precision, precision
from opconform._spec.dtypes import cast, unit_roundoff

# These round their result at most. Any other node is taken to round its inputs too.
_SIMPLE = """
    Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh Cast CastLike Ceil Clip Compress Concat
    ConcatFromSequence Cosh DepthToSpace DequantizeLinear Div Dropout Equal Exp Expand Flatten Floor
    Gather GatherElements GatherND GlobalMaxPool Greater GreaterOrEqual Identity IsInf IsNaN
    LeakyRelu Less LessOrEqual Log Max MaxPool Min Mod Mul Neg NonZero PRelu Pad Pow Reciprocal
    ReduceMax ReduceMin Relu Reshape Round ScatterElements ScatterND SequenceAt Shape Sign Sinh Size
    Slice SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Tan Tile TopK Transpose Trilu
    Unsqueeze Where
"""
# These are off by a rounding of 1, as their textbook forms are near 0; the gated ones, of x.
_BOUNDED = "Celu Cos Elu Erf HardSigmoid LogSoftmax Selu Sigmoid Sin Softplus Tanh LSTM GRU RNN"
_GATED = "BiasGelu FastGelu Gelu HardSwish Mish QuickGelu Swish"
SIMPLE, BOUNDED, GATED = (frozenset(names.split()) for names in (_SIMPLE, _BOUNDED, _GATED))
STEPWISE = frozenset(("Ceil", "Floor", "Round", "Sign"))
TERMS_PER_ROUNDING = 64  # A kernel's sum of this many is off by about one rounding of its result.


class Noise:
    """The errors of one run, which its number fixes. `reach` multiplies them."""

    def __init__(self, number: int, dtype: str, declared: Precision, reach: float = 1) -> None:
        self._rng = np.random.default_rng([number, 15])
        self._dtype, self._declared, self._reach = dtype, declared, reach

    def on_input(self, node: NodeProto, operands: Sequence[Any], x: Array, dtype: str) -> Array:
        """What goes into a sum is rounded term by term, which shows where terms cancel."""
        if node.op_type in SIMPLE:
            return x
        return self._moved(x, np.abs(x, dtype=np.float64) * self._unit(node, operands, dtype))

    def on_output(self, node: NodeProto, operands: Sequence[Any], y: Array, dtype: str) -> Array:
        """Rounded to its dtype, so that a later step which is exact stays so."""
        rounded, kind = cast(y, dtype), node.op_type
        if kind in SIMPLE and (y.dtype == rounded.dtype or (is_exact := rounded == y).all()):
            return rounded
        size = np.abs(y, dtype=np.float64)
        if kind in SIMPLE:
            return cast(self._moved(y, ~is_exact * size * unit_roundoff(dtype)), dtype)
        size = np.maximum(size, 1) if kind in BOUNDED else size
        size = np.maximum(size, np.abs(operands[0])) if kind in GATED else size
        return cast(self._moved(y, size * self._unit(node, operands, dtype)), dtype)

    def _unit(self, node: NodeProto, operands: Sequence[Any], dtype: str) -> float:
        own = self._declared if dtype == self._dtype else precision("16bit_intermediates", dtype)
        growth = math.sqrt(_terms(node, operands) / TERMS_PER_ROUNDING)
        if node.op_type in ("Resize", "Upsample"):  # It rounds a position, which may be far out.
            growth = max(operands[0].shape[-2:]) / 4
        return max(own.roundoff, own.sum_roundoff * growth)

    def _moved(self, x: Array, sizes: Array) -> Array:
        errors = self._rng.standard_normal(x.shape, np.float32) * (sizes * self._reach)
        return np.asarray(x + np.where(np.isfinite(errors), errors, 0))


def _terms(node: NodeProto, operands: Sequence[Any]) -> int:
    """About the length of its longest sum."""
    shapes = [np.shape(x) for x in operands[:2] if not isinstance(x, list)] or [()]
    if node.op_type in ("Conv", "ConvTranspose"):
        return math.prod(shapes[1][1:])
    if node.op_type in ("GlobalAveragePool", "InstanceNormalization", "GroupNormalization"):
        return math.prod(shapes[0][2:])
    if node.op_type.startswith("Reduce") or node.op_type in ("CumSum", "Einsum"):
        return max(shapes[0], default=1)
    is_pointwise = node.op_type in BOUNDED | GATED or node.op_type == "BatchNormalization"
    return 1 if is_pointwise else math.prod(shapes[0][-1:])
