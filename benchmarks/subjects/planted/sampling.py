"""Faults in grid_sample, the deformable convolutions and instance_norm."""

from . import fault, with_gradient_of


@fault("grid_sample", "ties")
def nearest_rounds_halves_up(right, input, grid, **attrs):
    nudge = 1e-12 if attrs["mode"] == "nearest" else 0
    return right(input.double(), grid.double() + nudge, **attrs).to(input.dtype)


@fault("grid_sample", "borders")
def reflects_only_once(right, input, grid, **attrs):
    return right(input, grid.clamp(-3, 3), **attrs)


@fault("grid_sample", "borders")
def reflection_is_not_clamped(right, input, grid, **attrs):
    if attrs["padding_mode"] != "reflection":
        return right(input, grid, **attrs)
    return right(input, 1 - ((grid + 1) % 4 - 2).abs(), **attrs | {"padding_mode": "zeros"})


@fault("grid_sample", "height and width", "gradients")
def grid_gradient_is_scaled_by_the_width_twice(right, input, grid, **attrs):
    scale = grid.new_tensor([1, input.shape[3] / input.shape[2]])
    return right(input, with_gradient_of(grid, grid * scale), **attrs)


@fault("grid_sample", "ties", "gradients")
def left_hand_derivative_on_pixels(right, input, grid, **attrs):
    if attrs["mode"] == "nearest":
        return right(input, grid, **attrs)
    nudged = right(input.double(), grid.double() - 1e-12, **attrs).to(input.dtype)
    return with_gradient_of(right(input, grid, **attrs), nudged)


@fault("grid_sample", "low precision")
def grid_in_float16(right, input, grid, **attrs):
    return right(input, with_gradient_of(grid.half().to(grid.dtype), grid), **attrs)


@fault("deform_conv2d", "height and width")
def one_dilation_for_both_axes(right, input, offset, weight, **attrs):
    import torch

    (dy, dx), kw = attrs["dilation"], weight.shape[3]
    shift = torch.zeros_like(offset)
    shift[:, 1::2] = (torch.arange(offset.shape[1] // 2) % kw * (dy - dx))[:, None, None]
    return right(input, offset + shift, weight, **attrs)


@fault("deform_conv2d", "indexing")
def deform_group_follows_the_group(right, input, offset, weight, **attrs):
    groups, deform_groups = attrs["groups"], attrs["deform_groups"]
    if groups > 1 and deform_groups > groups:
        offset = offset.chunk(deform_groups, 1)[0].repeat(1, deform_groups, 1, 1)
    return right(input, offset, weight, **attrs)


@fault("deform_conv2d", "ties", "gradients")
def offset_gradient_at_minus_one(right, input, offset, weight, **attrs):
    nudged = right(input.double(), offset.double() + 1e-12, weight.double(), **attrs)
    return with_gradient_of(right(input, offset, weight, **attrs), nudged.to(input.dtype))


@fault("deform_conv2d", "32-bit overflow")
def stride_is_an_int32(right, input, offset, weight, **attrs):
    return right(input, offset, weight, **attrs | {"stride": [s % 2**32 for s in attrs["stride"]]})


@fault("modulated_deform_conv2d", "conventions")
def mask_is_clamped_at_zero(right, input, offset, mask, weight, bias, **attrs):
    return right(input, offset, mask.clamp(min=0), weight, bias, **attrs)


@fault("modulated_deform_conv2d", "backward", "gradients")
def bias_gradient_of_the_first_image_only(right, input, offset, mask, weight, bias, **attrs):
    import torch

    output = right(input, offset, mask, weight, bias, **attrs)
    if bias is None:
        return output
    rest = right(input, offset, mask, weight, bias.detach(), **attrs)
    return torch.cat([output[:1], rest[1:]])


@fault("modulated_deform_conv2d", "indexing")
def bias_of_the_first_group_for_all(right, input, offset, mask, weight, bias, **attrs):
    if bias is not None:
        bias = bias.chunk(attrs["groups"])[0].repeat(attrs["groups"])
    return right(input, offset, mask, weight, bias, **attrs)


def _normalize(input, weight, bias, scale_of):
    x = input.flatten(2)
    mean = x.mean(-1, keepdim=True)
    return ((x - mean) * scale_of(x, mean) * weight[:, None] + bias[:, None]).reshape(input.shape)


@fault("instance_norm", "low precision")
def variance_in_one_pass(right, input, weight, bias, *, eps):
    def scale(x, mean):
        return ((x * x).mean(-1, keepdim=True) - mean * mean).clamp(min=0).add(eps).rsqrt()

    return _normalize(input, weight, bias, scale)


@fault("instance_norm", "conventions")
def eps_outside_the_root(right, input, weight, bias, *, eps):
    return _normalize(input, weight, bias, lambda x, _: 1 / (x.std(-1, False, True) + eps))


@fault("instance_norm", "conventions")
def unbiased_variance_of_long_channels(right, input, weight, bias, *, eps):
    def scale(x, _):
        return (x.var(-1, x.shape[-1] > 256, True) + eps).rsqrt()

    return _normalize(input, weight, bias, scale)


@fault("instance_norm", "backward", "gradients")
def variance_is_a_constant_in_backward(right, input, weight, bias, *, eps):
    frozen = _normalize(
        input, weight, bias, lambda x, _: (x.detach().var(-1, False, True) + eps).rsqrt()
    )
    return with_gradient_of(right(input, weight, bias, eps=eps), frozen)
