"""Faults in interpolate. torch is imported on use, to keep collection quick."""

from . import fault, with_gradient_of


def _to_size(output, attrs):
    return attrs | {"size": list(output.shape[2:]), "scale_factor": None}


def _nearest_columns(right, input, attrs, source):
    """With each column's pixel from source(d, S, O), where nearest mode is given a size."""
    import torch

    if attrs["mode"] != "nearest" or attrs["size"] is None:
        return right(input, **attrs)
    extent, size = input.shape[3], attrs["size"][1]
    columns = source(torch.arange(size), extent, size).long().clamp(max=extent - 1)
    return right(input[..., columns], **attrs)


@fault("interpolate", "conventions")
def bicubic_takes_its_step_from_the_sizes(right, input, **attrs):
    output = right(input, **attrs)
    return right(input, **_to_size(output, attrs)) if attrs["mode"] == "bicubic" else output


@fault("interpolate", "conventions")
def nearest_takes_its_step_from_the_sizes(right, input, **attrs):
    output = right(input, **attrs)
    return right(input, **_to_size(output, attrs)) if attrs["mode"] == "nearest" else output


@fault("interpolate", "conventions")
def bicubic_overshoot_is_clipped(right, input, **attrs):
    low, high = input.amin((2, 3), keepdim=True), input.amax((2, 3), keepdim=True)
    output = right(input, **attrs)
    return with_gradient_of(output.clamp(low, high), output)


@fault("interpolate", "low precision")
def nearest_multiplies_by_a_float32_step(right, input, **attrs):
    return _nearest_columns(right, input, attrs, lambda d, s, o: d.float() * (s / o))


@fault("interpolate", "low precision")
def nearest_divides_by_a_float64_ratio(right, input, **attrs):
    return _nearest_columns(right, input, attrs, lambda d, s, o: d.double() / (o / s))


@fault("interpolate", "ties")
def a_whole_quotient_goes_to_the_pixel_before(right, input, **attrs):
    if attrs["mode"] == "nearest" and attrs["scale_factor"]:
        attrs["scale_factor"] = [factor * (1 + 1e-12) for factor in attrs["scale_factor"]]
    return right(input, **attrs)


@fault("interpolate", "empty and size-1")
def bicubic_drops_align_corners_for_one_output_row(right, input, **attrs):
    output = right(input, **attrs)
    if attrs["mode"] == "bicubic" and output.shape[2] == 1:
        return right(input, **attrs | {"align_corners": False})
    return output


@fault("interpolate", "empty and size-1")
def one_bilinear_output_column_reads_the_first(right, input, **attrs):
    output = right(input, **attrs)
    if attrs["mode"] == "bilinear" and output.shape[3] == 1:
        return right(input[..., :1].expand_as(input), **attrs)
    return output


@fault("interpolate", "height and width")
def an_equal_pixel_count_is_taken_for_an_equal_size(right, input, **attrs):
    output = right(input, **attrs)
    return input.reshape(output.shape).clone() if output.numel() == input.numel() else output


@fault("interpolate", "unwritten output")
def the_doubling_shortcut_ignores_align_corners(right, input, **attrs):
    output = right(input, **attrs)
    if attrs["mode"] == "bilinear" and list(output.shape[2:]) == [2 * x for x in input.shape[2:]]:
        return right(input, **attrs | {"align_corners": False})
    return output


@fault("interpolate", "backward", "gradients")
def backward_takes_its_step_from_the_sizes(right, input, **attrs):
    output = right(input, **attrs)
    return with_gradient_of(output, right(input, **_to_size(output, attrs)))
