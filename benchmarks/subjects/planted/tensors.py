"""Faults in the operators that move or pick elements. torch is imported on use."""

import math

from . import fault, with_gradient_of


def _as_int32(number):
    return (number + 2**31) % 2**32 - 2**31


@fault("cummax", "ties")
def a_tie_across_blocks_of_256_keeps_the_earlier(right, input, *, dim):
    values, indices = right(input, dim=dim)
    if input.shape[dim] > 256:
        carried = values.narrow(dim, 255, 1) == values.narrow(dim, 256, 1)
        second = indices.narrow(dim, 256, 1)
        second.copy_(indices.narrow(dim, 255, 1).where(carried, second))
    return values, indices


@fault("cummax", "initial value")
def starts_from_minus_1e30(right, input, *, dim):
    values, indices = right(input, dim=dim)
    return values.clamp(min=-1e30), indices


@fault("cummax", "indexing")
def restarts_after_1024(right, input, *, dim):
    import torch

    parts = [right(part, dim=dim) for part in input.split(1024, dim)]
    indices = [part[1] + 1024 * number for number, part in enumerate(parts)]
    return torch.cat([part[0] for part in parts], dim), torch.cat(indices, dim)


@fault("cummax", "low precision", dtype="int64")
def compares_integers_as_doubles(right, input, *, dim):
    indices = right(input.double(), dim=dim)[1]
    return input.gather(dim, indices), indices


@fault("cummin", "low precision")
def indices_pass_through_float16(right, input, *, dim):
    values, indices = right(input, dim=dim)
    return values, indices.half().long()


@fault("cummin", "ties")
def near_values_count_as_equal(right, input, *, dim):
    import torch

    less_the_last_bit = (input.detach().view(torch.int32) & ~1).view(input.dtype)
    indices = right(less_the_last_bit, dim=dim)[1]
    return input.gather(dim, indices), indices


@fault("cummin", "backward", "gradients")
def backward_overwrites_where_it_should_add(right, input, *, dim):
    import torch

    values, indices = right(input, dim=dim)
    return with_gradient_of(values, input.where(input == values, torch.zeros(()))), indices


@fault("cummin", "layout", "layouts")
def takes_a_transposed_input_for_contiguous(right, input, *, dim):
    in_memory = input.permute(*reversed(range(input.ndim)))
    if in_memory.is_contiguous() and not input.is_contiguous():
        input = in_memory.reshape(input.shape)
    return right(input, dim=dim)


@fault("roll", "negative indices")
def wraps_a_negative_shift_only_twice(right, input, *, shifts, dims):
    extents = [input.numel()] if dims is None else [input.shape[dim] for dim in dims]
    shifts = [0 if shift < -2 * extent else shift for shift, extent in zip(shifts, extents)]
    return right(input, shifts=shifts, dims=dims)


@fault("roll", "32-bit overflow")
def flat_shift_is_cut_to_32_bits(right, input, *, shifts, dims):
    return right(input, shifts=shifts if dims else [_as_int32(shifts[0])], dims=dims)


@fault("roll", "indexing")
def an_axis_named_from_both_ends_does_not_accumulate(right, input, *, shifts, dims):
    if dims:
        shifts = [0 if dim - input.ndim in dims else shift for shift, dim in zip(shifts, dims)]
    return right(input, shifts=shifts, dims=dims)


@fault("roll", "backward", "gradients")
def flat_backward_rolls_the_same_way(right, input, *, shifts, dims):
    other = right(input, shifts=shifts if dims else [-shifts[0]], dims=dims)
    return with_gradient_of(right(input, shifts=shifts, dims=dims), other)


@fault("topk", "ties")
def unsorted_smallest_prefers_the_higher_index(right, input, **attrs):
    if attrs["sorted"] or attrs["largest"]:
        return right(input, **attrs)
    values, indices = right(input.flip(attrs["dim"]), **attrs)
    return values, input.shape[attrs["dim"]] - 1 - indices


@fault("topk", "indexing")
def picks_past_the_1024th_are_not_sorted(right, input, **attrs):
    import torch

    k, dim = attrs["k"], attrs["dim"]
    order = torch.cat([torch.arange(k)[:1024], torch.arange(k)[1024:].flip(0)])
    return [output.index_select(dim, order) for output in right(input, **attrs)]


@fault("topk", "indexing")
def keeps_at_most_32_of_each_256(right, input, **attrs):
    import torch

    dim, keys = attrs["dim"], input.detach().double()
    if input.shape[dim] > 256 and attrs["k"] <= 64:
        first = keys.narrow(dim, 0, 256)
        order = right(first, **attrs | {"k": 256})[1]
        first.scatter_(dim, order.narrow(dim, 32, 224), torch.inf * (-1) ** attrs["largest"])
    indices = right(keys, **attrs)[1]
    return input.gather(dim, indices), indices


@fault("topk", "ties")
def minus_zero_sorts_below_zero(right, input, **attrs):
    keys = input.detach().double()
    indices = right(keys - 1e-300 * keys.signbit().double(), **attrs)[1]
    return input.gather(attrs["dim"], indices), indices


@fault("topk", "backward", "gradients")
def unsorted_backward_takes_the_sorted_order(right, input, **attrs):
    values, indices = right(input, **attrs)
    if attrs["sorted"]:
        return values, indices
    return with_gradient_of(values.flip(attrs["dim"]), values), indices.flip(attrs["dim"])


@fault("gather", "negative indices")
def minus_the_extent_is_taken_for_minus_one(right, input, indices, *, axis):
    return right(input, indices.where(indices != -input.shape[axis], -1), axis=axis)


@fault("gather", "empty and size-1")
def a_scalar_index_keeps_the_axis_of_a_vector(right, input, indices, *, axis):
    return right(input, indices[None] if input.ndim + indices.ndim == 1 else indices, axis=axis)


@fault("gather", "low precision")
def indices_are_cut_to_16_bits(right, input, indices, *, axis):
    return right(input, indices.short().long(), axis=axis)


@fault("gather", "unwritten output")
def sorted_indices_of_full_length_count_as_the_identity(right, input, indices, *, axis):
    if indices.shape == (input.shape[axis],) and (indices.diff() >= 0).all():
        return input.clone()
    return right(input, indices, axis=axis)


@fault("gather", "backward", "gradients")
def backward_does_not_wrap_negative_indices(right, input, indices, *, axis):
    other = right(input, indices.clamp(min=0), axis=axis)
    return with_gradient_of(right(input, indices, axis=axis), other)


@fault("expand", "empty and size-1")
def one_against_zero_gives_one(right, input, shape):
    shape = shape.clone()
    for axis in range(-min(input.ndim, len(shape)), 0):
        if input.shape[axis] == 1:
            shape[axis].clamp_(min=1)
    return right(input, shape)


@fault("expand", "unwritten output")
def equal_sizes_skip_the_new_axes(right, input, shape):
    output = right(input, shape)
    return input.clone() if output.numel() == input.numel() else output


@fault("expand", "indexing")
def a_stretched_middle_axis_of_five_is_tiled(right, input, shape):
    output = right(input, shape)
    if input.ndim == 5 and input.shape[2] == 1:
        return output.transpose(1, 2).reshape(output.shape)
    return output


@fault("expand", "backward", "gradients")
def backward_sums_at_most_1024_copies_of_an_axis(right, input, shape):
    output = right(input, shape)
    cut = output.clone()
    for axis, extent in enumerate(output.shape):
        if extent > 1024 and extent not in input.shape:
            cut.narrow(axis, 1024, extent - 1024).zero_()
    return with_gradient_of(output, cut)


def _changing_each_slice(change):
    """`change` maps an extent, a start, an end and a step to the last three."""

    def kernel(right, input, *, starts, ends, axes, steps):
        extents = [input.shape[axis] for axis in axes or range(len(starts))]
        starts, ends, steps = zip(*map(change, extents, starts, ends, steps or [1] * len(starts)))
        return right(input, starts=starts, ends=ends, axes=axes, steps=steps)

    kernel.__name__ = change.__name__
    return kernel


@fault("tensor_slice", "conventions")
@_changing_each_slice
def going_back_from_before_the_axis_selects_nothing(extent, start, end, step):
    return (0, 0, step) if step < 0 and start < -extent else (start, end, step)


@fault("tensor_slice", "32-bit overflow")
@_changing_each_slice
def step_is_cut_to_32_bits(extent, start, end, step):
    return start, end, _as_int32(step) or step


@fault("tensor_slice", "negative indices")
@_changing_each_slice
def the_highest_end_means_all_the_way_back(extent, start, end, step):
    return start, -extent - 1 if step < 0 and end == 2**63 - 1 else end, step


@fault("tensor_slice", "borders")
@_changing_each_slice
def going_back_to_minus_the_extent_includes_it(extent, start, end, step):
    return start, end - 1 if step < 0 and end == -extent else end, step


@fault("tensor_slice", "backward", "gradients")
def backward_of_a_reversed_slice_is_not_reversed(right, input, **attrs):
    output = right(input, **attrs)
    axes = attrs["axes"] or range(input.ndim)
    reversed_axes = [axis for axis, step in zip(axes, attrs["steps"] or ()) if step < -1]
    return with_gradient_of(output, output.flip(reversed_axes))


@fault("constant_of_shape", "low precision", dtype="int64")
def value_passes_through_a_double(right, shape, *, value, dtype):
    return right(shape, value=min(int(float(value)), 2**63 - 1), dtype=dtype)


@fault("constant_of_shape", "low precision")
def value_is_printed_with_seven_digits(right, shape, *, value, dtype):
    return right(shape, value=float(f"{value:.7g}"), dtype=dtype)


@fault("constant_of_shape", "empty and size-1")
def no_extents_give_a_vector_of_one(right, shape, **attrs):
    output = right(shape, **attrs)
    return output if output.ndim else output[None]


@fault("constant_of_shape", "unwritten output")
def fills_only_65536_elements(right, shape, **attrs):
    output = right(shape, **attrs)
    output.view(-1)[65536:] = 0
    return output


@fault("shape", "empty and size-1")
def an_empty_tensor_has_only_zeros(right, input):
    return right(input) * (input.numel() > 0)


@fault("shape", "low precision")
def extents_pass_through_float32(right, input):
    return right(input).float().long()


@fault("shape", "layout", "layouts")
def a_stride_of_zero_counts_as_extent_one(right, input):
    extents = right(input)
    return extents.where(extents.new_tensor(input.stride()) != 0, extents.clamp(max=1))


@fault("shape", "indexing")
def a_fifth_axis_is_folded_into_the_first(right, input):
    if input.ndim > 4:
        input = input.reshape(math.prod(input.shape[:-3]), *input.shape[-3:])
    return right(input)
