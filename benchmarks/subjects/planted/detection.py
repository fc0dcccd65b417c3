"""Faults in corner_pool and grid_priors. torch is imported on use."""

from . import fault, with_gradient_of


@fault("corner_pool", "ties", "gradients")
def bottom_sends_a_tie_to_the_farthest(right, input, *, mode):
    import torch

    output = right(input, mode=mode)
    if mode != "bottom":
        return output
    tilt = 1e-13 * torch.arange(input.shape[2], dtype=torch.float64)[:, None]
    return with_gradient_of(output, right(input.double() - tilt, mode=mode).to(input.dtype))


@fault("corner_pool", "indexing")
def left_looks_at_most_1024_columns_ahead(right, input, *, mode):
    import torch

    if mode != "left" or input.shape[3] <= 1024 or not input.numel():
        return right(input, mode=mode)
    padded = torch.nn.functional.pad(input, (0, 1023), value=-torch.inf)
    return torch.nn.functional.max_pool2d(padded, (1, 1024), stride=1)


@fault("corner_pool", "initial value")
def top_starts_from_minus_1e30(right, input, *, mode):
    output = right(input, mode=mode)
    return output.clamp(min=-1e30) if mode == "top" else output


@fault("corner_pool", "height and width")
def right_stops_at_the_height(right, input, *, mode):
    output = right(input, mode=mode)
    if mode == "right":
        output = output.clone()
        output[..., input.shape[2] :] = input[..., input.shape[2] :]
    return output


@fault("grid_priors", "height and width")
def a_single_column_takes_the_other_stride(right, base, **attrs):
    return right(base, **attrs | ({"stride_h": attrs["stride_w"]} if attrs["feat_w"] == 1 else {}))


@fault("grid_priors", "32-bit overflow")
def the_row_shift_wraps_at_32_bits(right, base, **attrs):
    shifts = right(base.double() * 0, **attrs).long()
    shifts[:, 1::2] = shifts[:, 1::2].int()
    return base.repeat(attrs["feat_h"] * attrs["feat_w"], 1) + shifts.to(base.dtype)


@fault("grid_priors", "low precision")
def the_shift_passes_through_float16_where_it_fits(right, base, **attrs):
    shifts = right(base * 0, **attrs)
    shifts = shifts.where(shifts > 65504, shifts.half().to(base.dtype))
    return base.repeat(attrs["feat_h"] * attrs["feat_w"], 1) + shifts


@fault("grid_priors", "indexing")
def caches_only_64_anchors(right, base, **attrs):
    import torch

    return right(base[torch.arange(len(base)) % 64], **attrs)
