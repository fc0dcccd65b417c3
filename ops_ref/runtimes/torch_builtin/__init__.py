"""torch's and torchvision's own operators. Each function imports its runtime when it is called."""

from opconform import Arithmetic, Unsupported

BACKEND = "torch_builtin"


def no_kernel(op: str, *dtypes: str) -> Unsupported:
    return Unsupported(BACKEND, op, "it has no CPU kernel for this dtype", dtypes=dtypes)


def sums_in_16_bits(op: str) -> Arithmetic:
    return Arithmetic(BACKEND, op, "16bit_throughout")


def rounds_in_16_bits(op: str) -> Arithmetic:
    return Arithmetic(BACKEND, op, "16bit_intermediates")
