"""Faults in roi_pool. torch is imported on use, to keep collection quick."""

from . import fault, with_gradient_of


def rounded_by(rule, right, input, rois, attrs):
    rois = rois.clone()
    rois[:, 1:] = rule(rois[:, 1:] * attrs["spatial_scale"])
    return right(input, rois, **attrs | {"spatial_scale": 1.0})


@fault("roi_pool", "ties")
def halves_round_to_even(right, input, rois, **attrs):
    return rounded_by(lambda x: x.round(), right, input, rois, attrs)


@fault("roi_pool", "ties")
def negative_halves_round_up(right, input, rois, **attrs):
    return rounded_by(lambda x: (x + 0.5).floor(), right, input, rois, attrs)


@fault("roi_pool", "low precision")
def scaled_coordinates_are_float16(right, input, rois, **attrs):
    def rule(x):
        return x.where(x.abs() > 100, x.half().to(x))

    return rounded_by(rule, right, input, rois, attrs)


@fault("roi_pool", "low precision")
def bin_size_is_a_float32_quotient(right, input, rois, **attrs):
    import torch

    bins = attrs["output_width"]
    ends = rois[:, 1:] * attrs["spatial_scale"]
    ends = ends.sign() * (ends.abs() + 0.5).floor()
    size = (ends[:, 2] - ends[:, 0] + 1).clamp(min=1) / bins
    strips = []
    for q in range(bins):
        left, past = ends[:, 0] + (q * size).floor(), ends[:, 0] + ((q + 1) * size).ceil()
        strip = torch.stack([rois[:, 0], left, ends[:, 1], past - 1, ends[:, 3]], dim=1)
        strips.append(right(input, strip, **attrs | {"output_width": 1, "spatial_scale": 1.0}))
    return torch.cat(strips, dim=3)


@fault("roi_pool", "borders")
def the_region_is_cut_to_the_map_before_binning(right, input, rois, **attrs):
    return rounded_by(lambda x: x.clamp(min=0), right, input, rois, attrs)


@fault("roi_pool", "degenerate geometry")
def an_inverted_region_is_put_in_order(right, input, rois, **attrs):
    rois = rois.clone()
    rois[:, [2, 4]] = rois[:, [2, 4]].sort(dim=1).values
    return right(input, rois, **attrs)


@fault("roi_pool", "initial value")
def maximum_starts_at_minus_1e30(right, input, rois, **attrs):
    return right(input, rois, **attrs).clamp(min=-1e30)


@fault("roi_pool", "ties", "gradients")
def gradient_goes_to_the_first_maximum_by_columns(right, input, rois, **attrs):
    swapped = {"output_height": attrs["output_width"], "output_width": attrs["output_height"]}
    return right(input.mT, rois[:, [0, 2, 1, 4, 3]], **attrs | swapped).mT


@fault("roi_pool", "backward", "gradients")
def an_empty_bin_sends_its_gradient_to_the_first_pixel(right, input, rois, **attrs):
    output = right(input, rois, **attrs)
    is_empty = right(input.new_ones(input.shape), rois, **attrs) == 0
    return with_gradient_of(output, output + is_empty * input[rois[:, 0].long(), :, :1, :1])
