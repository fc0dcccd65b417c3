"""The kinds of step that references are made of, by their names in torch and in numpy."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from opconform._spec import Array


class Kind(Enum):
    """How a kernel's version of a step may differ from the exact one."""

    COPY = auto()  # Not at all: it only moves data.
    DECISION = auto()  # It may jump. So may any result that is not a float.
    PICK = auto()  # It copies the largest or smallest elements, and says where they were.
    POINTWISE = auto()  # By a rounding of its result.
    BOUNDED = auto()  # By a rounding of 1 too, as its textbook form does near 0.
    POLE = auto()  # As POINTWISE, but by anything where its denominator is nearly 0.
    SUM = auto()  # By roundings of its terms. It is linear in each operand, or a product.
    CAST_BACK = auto()  # By a rounding to the dtype under test.
    UNKNOWN = auto()


class Call(NamedTuple):
    """One step of a reference, in a form that is the same for torch and numpy."""

    name: str
    kind: Kind
    operands: Sequence[Any]  # Tensors of floats are numpy arrays. The rest is as it came.
    compute: Callable[[Sequence[Any]], list[Array]]  # Gives the results, and changes no operand.
    axis: int | None = None  # Of a PICK. None is all of them.
    is_sorted: bool = True  # Whether the order of a PICK's results is specified.


_NAMES = {
    Kind.COPY: """
        _to_copy _unsafe_view _unsafe_index _unsafe_masked_index abs absolute amax amin aminmax cat
        clamp clamp_max clamp_min clip clone conj conj_physical conjugate constant_pad_nd
        convert_element_type copy copy_to copysign complex diag_embed diagonal_backward
        diagonal_scatter embedding empty_like fabs fill flip fmax fmin full_like gather hardtanh
        index index_copy index_fill index_put index_select masked_fill masked_scatter masked_select
        maximum minimum nan_to_num neg negative new_empty new_empty_strided new_full new_ones
        new_zeros ones_like positive reflection_pad1d reflection_pad2d reflection_pad3d relu repeat
        replication_pad1d replication_pad2d replication_pad3d rev roll scatter select_backward
        select_scatter slice_backward slice_scatter stack take tril triu unsafe_split
        unsafe_split_with_sizes where zero zeros_like im2col pixel_shuffle pixel_unshuffle
        as_strided_scatter channel_shuffle squeeze unsqueeze transpose t as_strided
    """,
    Kind.DECISION: """
        _local_scalar_dense all allclose any argpartition around bucketize ceil count_nonzero
        digitize eq equal fix floor floor_divide ge gt heaviside isfinite isinf isnan isneginf
        isposinf item le logical_and logical_not logical_or lt ne nonzero rint round searchsorted
        sign signbit trunc
    """,
    Kind.PICK: """
        adaptive_max_pool2d adaptive_max_pool3d argmax argmin argsort cummax cummin kthvalue max
        max_pool2d_with_indices max_pool3d_with_indices median min mode sort topk
    """,
    Kind.POINTWISE: """
        acos acosh add asin asinh atan atan2 atanh cosh erfc exp exp2 expm1 hypot log1p mul pow
        rsub sinh sqrt sub tan
    """,
    Kind.BOUNDED: """
        celu cos elu erf expit log_sigmoid_forward logaddexp logaddexp2 sigmoid sin softplus tanh
    """,
    Kind.POLE: "div divide log log10 log2 reciprocal rsqrt",
    Kind.SUM: """
        _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d
        _adaptive_avg_pool3d_backward _trilinear adaptive_max_pool2d_backward addbmm addmm addmv
        avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward baddbmm bmm col2im convolution
        convolution_backward convolve correlate cumprod cumsum dot einsum embedding_dense_backward
        index_add inner linalg_vector_norm matmul matvec max_pool2d_with_indices_backward
        max_pool3d_with_indices_backward mean mm mv nansum outer prod reflection_pad1d_backward
        reflection_pad2d_backward replication_pad1d_backward replication_pad2d_backward scatter_add
        scatter_reduce sum tensordot trace unfold_backward upsample_nearest1d_backward
        upsample_nearest2d_backward vdot vecdot vecmat
    """,
    Kind.CAST_BACK: "alias_copy",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
CLAMPS = (
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "hardtanh",
    "masked_fill",
    "maximum",
    "minimum",
    "where",
)


def is_rounded_constant(value: object) -> bool:
    """A kernel holds it in float32, so a step that copies it rounds, as a clamp to 1 - eps does."""
    return isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) != value


def is_real(value: object) -> bool:
    """Whether it is an array of numbers that round."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def is_negative_power(name: str, operands: Sequence[Any]) -> bool:
    return name in ("pow", "power") and isinstance(operands[1], int | float) and operands[1] < 0


def denominator(call: Call) -> int:
    """The position of the operand that a POLE is singular in."""
    return int(call.name in ("div", "divide"))
