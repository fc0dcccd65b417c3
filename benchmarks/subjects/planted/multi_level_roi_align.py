"""Faults in multi_level_roi_align and its rotated form."""

from . import fault, with_gradient_of

UPRIGHT, ROTATED = "multi_level_roi_align", "multi_level_rotated_roi_align"


def sides(rois):
    return rois[:, 3:5] - rois[:, 1:3] * (rois.shape[1] == 5)


def ratios(size, attrs):
    return size.double().prod(dim=1).sqrt() / attrs["finest_scale"]


def from_levels(ratio, right, rois, maps, attrs):
    """Pools each region from the level that this ratio gives it."""
    levels = ratio.log2().floor().clamp(0, len(maps) - 1)
    shape = (len(rois), maps[0].shape[1], attrs["output_height"], attrs["output_width"])
    output = rois.new_zeros(shape)
    for level, (map, stride) in enumerate(zip(maps, attrs["featmap_strides"])):
        chosen = levels == level
        output[chosen] = right(rois[chosen], map, **attrs | {"featmap_strides": [stride]})
    return output


@fault(UPRIGHT, "ties")
@fault(ROTATED, "ties")
def a_boundary_belongs_to_the_level_below(right, rois, *maps, **attrs):
    return from_levels(ratios(sides(rois), attrs) * (1 - 1e-12), right, rois, maps, attrs)


@fault(UPRIGHT, "conventions")
@fault(ROTATED, "conventions")
def epsilon_is_a_thousandth(right, rois, *maps, **attrs):
    return from_levels(ratios(sides(rois), attrs) + 1e-3, right, rois, maps, attrs)


@fault(UPRIGHT, "indexing")
@fault(ROTATED, "indexing")
def the_tenth_level_is_never_used(right, rois, *maps, **attrs):
    ratio = (ratios(sides(rois), attrs) + 1e-6).clamp(max=2**8)
    return from_levels(ratio, right, rois, maps, attrs)


@fault(UPRIGHT, "conventions")
@fault(ROTATED, "conventions")
def a_factor_below_one_is_ignored(right, rois, *maps, **attrs):
    return right(rois, *maps, **attrs | {"roi_scale_factor": max(attrs["roi_scale_factor"], 1)})


@fault(UPRIGHT, "conventions")
def strides_are_taken_to_be_sorted(right, rois, *maps, **attrs):
    return right(rois, *maps, **attrs | {"featmap_strides": sorted(attrs["featmap_strides"])})


@fault(UPRIGHT, "32-bit overflow")
def finest_scale_is_cut_to_32_bits(right, rois, *maps, **attrs):
    return right(rois, *maps, **attrs | {"finest_scale": attrs["finest_scale"] % 2**32})


@fault(UPRIGHT, "degenerate geometry")
def a_vanished_region_starts_at_its_centre(right, rois, *maps, **attrs):
    factor, rois = attrs["roi_scale_factor"], rois.clone()
    if factor > 0:
        shift = ((sides(rois) + 1) * factor - 1).clamp(max=0) / 2
        rois[:, 1:] += shift.repeat(1, 2)
    return right(rois, *maps, **attrs)


@fault(UPRIGHT, "initial value")
def maximum_starts_at_minus_ten_thousand(right, rois, *maps, **attrs):
    output = right(rois, *maps, **attrs)
    return output.clamp(min=-10000) if attrs["pool_mode"] == "max" else output


@fault(UPRIGHT, "backward", "gradients")
def backward_does_not_resize(right, rois, *maps, **attrs):
    plain = attrs | {"roi_scale_factor": -1.0}
    other = right(rois, *maps, **plain) if attrs["pool_mode"] == "avg" else None
    output = right(rois, *maps, **attrs)
    return output if other is None else with_gradient_of(output, other)


@fault(ROTATED, "conventions")
def the_level_follows_the_resized_region(right, rois, *maps, **attrs):
    factor = attrs["roi_scale_factor"] if attrs["roi_scale_factor"] > 0 else 1
    return from_levels(ratios(sides(rois) * factor, attrs) + 1e-6, right, rois, maps, attrs)


@fault(ROTATED, "degenerate geometry")
def no_minimum_size_when_aligned(right, rois, *maps, **attrs):
    import opconform

    def single_level(rois, map, *, featmap_strides, roi_scale_factor, finest_scale, **attrs):
        rois = rois.clone()
        rois[:, 3:5] *= roi_scale_factor if roi_scale_factor > 0 else 1
        single = opconform.torch_function("roi_align_rotated")
        return single(map, rois, spatial_scale=1 / featmap_strides[0], **attrs)

    return from_levels(ratios(sides(rois), attrs) + 1e-6, single_level, rois, maps, attrs)


@fault(ROTATED, "backward", "gradients")
def the_last_of_several_levels_gets_no_gradient(right, rois, *maps, **attrs):
    last = maps[-1].detach() if len(maps) > 4 else maps[-1]
    return right(rois, *maps[:-1], last, **attrs)
