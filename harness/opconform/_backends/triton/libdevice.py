"""CUDA's libdevice functions on numpy arrays, for Triton's interpreter, which has none."""

import re
from collections.abc import Callable
from typing import Any

import torch

from opconform._spec import Array

OWN: dict[str, Callable[..., Any]] = {
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "exp10": lambda x: 10**x,
    "fma": lambda x, y, z: x * y + z,
    "rcp": torch.reciprocal,
    "finite": torch.isfinite,
    "isfinited": torch.isfinite,
    "saturate": lambda x: x.clamp(0, 1),
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: x.sign() * (x.abs() + 0.5).floor(),
    "llrint": lambda x: x.round().long(),
    "llround": lambda x: OWN["round"](x).long(),
    "float2int": lambda x: x.round().int(),
}
# These mean the same in torch.
IN_TORCH = """abs acos acosh add asin asinh atan atan2 atanh ceil copysign cos cosh div divide erf
    erfc erfinv exp exp2 expm1 floor fmod hypot isinf isnan lgamma log log10 log1p log2 mul pow
    rsqrt signbit sin sinh sqrt sub tan tanh trunc""".split()  # noqa: SIM905


def libdevice_function(name: str) -> Callable[..., Array] | None:
    """It computes in float64. Forms that are fast, or round to nearest, are the plain ones."""
    plain = re.sub(r"^fast_(\w+)f$|^(\w+)_rn$|^(finite|saturate)f$", r"\1\2\3", name)
    function = OWN.get(plain) or (getattr(torch, plain) if plain in IN_TORCH else None)
    if function is None:
        return None

    def call(*arrays: Array) -> Array:
        tensors = [torch.tensor(x, device="cpu") for x in arrays]
        wide = (x.double() if x.is_floating_point() else x for x in tensors)
        result: Array = function(*wide).numpy()
        return result.astype(arrays[0].dtype) if result.dtype.kind == "f" else result

    return call
