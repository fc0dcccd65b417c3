"""Faults in roi_align_rotated."""

import math

from . import fault, with_gradient_of

OP = "roi_align_rotated"


def with_columns(rois, columns, change):
    rois = rois.clone()
    rois[:, columns] = change(rois[:, columns])
    return rois


@fault(OP, "conventions")
def minimum_size_applies_when_aligned(right, input, rois, **attrs):
    least = 1 / attrs["spatial_scale"]
    return right(input, with_columns(rois, [3, 4], lambda size: size.clamp(min=least)), **attrs)


@fault(OP, "conventions")
def angle_is_clamped_to_one_turn(right, input, rois, **attrs):
    turn = 2 * math.pi
    return right(input, with_columns(rois, 5, lambda angle: angle.clamp(-turn, turn)), **attrs)


@fault(OP, "degenerate geometry")
def a_tiny_angle_counts_as_zero(right, input, rois, **attrs):
    return right(input, with_columns(rois, 5, lambda angle: angle * (angle.abs() > 1e-3)), **attrs)


@fault(OP, "degenerate geometry")
def a_negative_size_is_mirrored(right, input, rois, **attrs):
    return right(input, with_columns(rois, [3, 4], abs), **attrs)


@fault(OP, "low precision")
def angle_is_held_in_float16(right, input, rois, **attrs):
    return right(input, with_columns(rois, 5, lambda angle: angle.half().to(angle)), **attrs)


@fault(OP, "ties")
def the_far_cut_off_counts_as_outside(right, input, rois, **attrs):
    nudged = with_columns(rois.double(), 1, lambda x: x + 1e-12)
    return right(input.double(), nudged, **attrs).to(input.dtype)


@fault(OP, "backward", "gradients")
def backward_ignores_clockwise(right, input, rois, **attrs):
    other = right(input, rois, **attrs | {"clockwise": False})
    return with_gradient_of(right(input, rois, **attrs), other)
