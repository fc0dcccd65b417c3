"""Faults in roi_align. torch is imported on use, to keep collection quick."""

from . import fault, with_gradient_of


@fault("roi_align", "conventions")
def half_pixel_when_not_aligned(right, input, rois, **attrs):
    if not attrs["aligned"]:
        rois = rois - rois.new_tensor([0, 1, 1, 1, 1]) * 0.5 / attrs["spatial_scale"]
    return right(input, rois, **attrs)


@fault("roi_align", "conventions")
def adaptive_count_is_two(right, input, rois, **attrs):
    return right(input, rois, **attrs | {"sampling_ratio": max(attrs["sampling_ratio"], 0) or 2})


@fault("roi_align", "borders")
def zeros_past_the_rim(right, input, rois, **attrs):
    import torch

    shift = rois.new_tensor([0, 1, 1, 1, 1]) / attrs["spatial_scale"]
    return right(torch.nn.functional.pad(input, (1, 1, 1, 1)), rois + shift, **attrs)


@fault("roi_align", "ties")
def the_cut_off_counts_as_outside(right, input, rois, **attrs):
    shift = rois.new_tensor([0, 1, 1, 1, 1]).double() * 1e-12
    return right(input.double(), rois.double() + shift, **attrs).to(input.dtype)


@fault("roi_align", "initial value")
def maximum_starts_at_minus_ten_thousand(right, input, rois, **attrs):
    output = right(input, rois, **attrs)
    return output.clamp(min=-10000) if attrs["pool_mode"] == "max" else output


@fault("roi_align", "indexing")
def image_index_is_zero_or_one(right, input, rois, **attrs):
    rois = rois.clone()
    rois[:, 0].clamp_(max=1)
    return right(input, rois, **attrs)


@fault("roi_align", "backward", "gradients")
def backward_of_the_maximum_is_that_of_the_mean(right, input, rois, **attrs):
    mean = right(input, rois, **attrs | {"pool_mode": "avg"})
    return with_gradient_of(right(input, rois, **attrs), mean)


@fault("roi_align", "ties", "gradients")
def gradient_goes_to_the_last_maximal_sample(right, input, rois, **attrs):
    import torch

    ramp = 1e-13 * torch.arange(input.shape[3], dtype=torch.float64)
    tilted = right(input.double() + ramp, rois.double(), **attrs).to(input.dtype)
    return with_gradient_of(right(input, rois, **attrs), tilted)


@fault("roi_align", "conventions")
def a_fixed_count_is_at_most_eight(right, input, rois, **attrs):
    return right(input, rois, **attrs | {"sampling_ratio": min(attrs["sampling_ratio"], 8)})


@fault("roi_align", "state")
def a_repeated_box_reuses_the_last_result(right, input, rois, **attrs):
    rois = rois.clone()
    repeats = (rois[1:, 1:] == rois[:-1, 1:]).all(dim=1)
    rois[1:, 0] = rois[:-1, 0].where(repeats, rois[1:, 0])
    return right(input, rois, **attrs)
