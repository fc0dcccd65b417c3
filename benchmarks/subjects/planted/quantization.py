"""Faults in quantize_linear and dequantize_linear."""

from . import fault, with_gradient_of


def spread(tensor, shape, block):
    """A scale or a zero point, with one entry for each element."""
    import torch

    for axis, (extent, size) in enumerate(zip(shape, block)):
        tensor = tensor.index_select(axis, torch.arange(extent) // (size or extent))
    return tensor


def by_steps(change):
    """A kernel whose integers are change(input / scale, zero point), then clamped."""

    def kernel(right, input, scale, zero_point, *, block, dtype):
        import torch

        if "int" not in dtype:
            return right(input, scale, zero_point, block=block, dtype=dtype)
        offset = 0 if zero_point is None else spread(zero_point, input.shape, block).float()
        steps, kind = (
            change(input / spread(scale, input.shape, block), offset),
            getattr(torch, dtype),
        )
        return steps.clamp(torch.iinfo(kind).min, torch.iinfo(kind).max).to(kind)

    kernel.__name__ = change.__name__
    return kernel


@fault("quantize_linear", "ties")
@by_steps
def halves_go_away_from_zero(steps, offset):
    return steps.sign() * (steps.abs().double() + 0.5).floor() + offset


@fault("quantize_linear", "ties")
@by_steps
def the_zero_point_is_added_before_rounding(steps, offset):
    return (steps.double() + offset).round()


@fault("quantize_linear", "borders")
@by_steps
def int8_ends_at_minus_127(steps, offset):
    return (steps.round() + offset).clamp(min=-127)


@fault("quantize_linear", "32-bit overflow")
@by_steps
def the_quotient_is_cut_to_32_bits(steps, offset):
    return steps.round().clamp(-(2.0**62), 2.0**62).long().int() + offset


@fault("quantize_linear", "low precision")
@by_steps
def the_quotient_has_16_bits(steps, offset):
    return steps.half().float().round() + offset


@fault("quantize_linear", "non-finite")
def float8_does_not_saturate(right, input, scale, zero_point, *, block, dtype):
    import torch

    if dtype != "float8_e5m2":
        return right(input, scale, zero_point, block=block, dtype=dtype)
    return (input / spread(scale, input.shape, block)).to(torch.float8_e5m2)


@fault("quantize_linear", "low precision")
def float8_subnormals_are_flushed(right, input, scale, zero_point, *, block, dtype):
    is_tiny = (input / spread(scale, input.shape, block)).abs() < 2**-6 * (dtype == "float8_e4m3fn")
    return right(input * ~is_tiny, scale, zero_point, block=block, dtype=dtype)


@fault("quantize_linear", "indexing")
def the_block_is_worked_out_from_the_scale(right, input, scale, *rest, block, dtype):
    even = [size and -(-n // count) for n, count, size in zip(input.shape, scale.shape, block)]
    return right(input, scale, *rest, block=even, dtype=dtype)


@fault("dequantize_linear", "32-bit overflow")
def the_zero_point_is_subtracted_in_8_bits(right, input, scale, zero_point, *, block):
    if zero_point is not None:
        input = input - spread(zero_point, input.shape, block)
    return right(input, scale, None, block=block)


@fault("dequantize_linear", "conventions")
def uint8_is_read_as_signed(right, input, scale, zero_point, *, block):
    import torch

    is_misread = input.dtype == torch.uint8 and zero_point is None
    return right(input.view(torch.int8) if is_misread else input, scale, zero_point, block=block)


@fault("dequantize_linear", "height and width")
def tiles_take_the_scale_of_their_row(right, input, scale, zero_point, *, block):
    if min(block[-2:]) > 1 and len(block) > 1:
        scale = scale[..., :1].expand_as(scale)
    return right(input, scale, zero_point, block=block)


@fault("dequantize_linear", "backward", "gradients")
def the_gradient_forgets_the_zero_point(right, input, scale, zero_point, *, block):
    output = right(input, scale, zero_point, block=block)
    return with_gradient_of(output, right(input, scale, None, block=block))
