"""Faults that any kernel can have, each planted in a few operators."""

from . import fault, with_gradient_of


def in_each(operators, kind, check="values", dtype="float32"):
    def add(kernel):
        for op in operators.split():
            fault(op, kind, check, dtype)(kernel)
        return kernel

    return add


def on_first_output(result, change):
    return (change(result[0]), *result[1:]) if isinstance(result, tuple) else change(result)


def ignoring_strides(tensor):
    """What a kernel sees that takes the data pointer for contiguous memory."""
    dense = tensor.new_zeros(tensor.shape)
    room = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    count = min(room, tensor.numel())
    dense.view(-1)[:count] = tensor.detach().as_strided([count], [1])
    return dense


@in_each("roi_align nms instance_norm", "layout", "layouts")
def second_input_is_taken_for_contiguous(right, first, second, *rest, **attrs):
    return right(first, with_gradient_of(ignoring_strides(second), second), *rest, **attrs)


@in_each("grid_sample modulated_deform_conv2d", "layout", "layouts")
def channels_last_input_of_one_image(right, input, *rest, **attrs):
    if len(input) == 1 and input.permute(0, 2, 3, 1).is_contiguous():
        input = with_gradient_of(ignoring_strides(input), input)
    return right(input, *rest, **attrs)


@in_each("roi_align deform_conv2d", "layout", "layouts")
def cotangent_with_stride_zero(right, *inputs, **attrs):
    output = right(*inputs, **attrs)
    if output.requires_grad:
        output.register_hook(lambda g: ignoring_strides(g) if 0 in g.stride() else g)
    return output


@in_each("roi_align grid_sample deform_conv2d", "unwritten output")
def channels_past_256_stay_zero(right, *inputs, **attrs):
    output = right(*inputs, **attrs).clone()
    output[:, 256:] = 0
    return output


@in_each("grid_sample instance_norm", "indexing", "gradients")
def no_gradient_for_images_past_64(right, input, *rest, **attrs):
    import torch

    return right(torch.cat([input[:64], input[64:].detach()]), *rest, **attrs)


@in_each("roi_align nms", "empty and size-1")
def an_empty_result_is_flat(right, *inputs, **attrs):
    return on_first_output(right(*inputs, **attrs), lambda x: x if x.numel() else x.flatten())


@in_each("grid_sample deform_conv2d", "empty and size-1")
def a_map_one_pixel_wide_reads_as_zero(right, input, *rest, **attrs):
    return right(input * (input.shape[3] > 1), *rest, **attrs)


_remembered = {}


@in_each("roi_align instance_norm", "state", "reuse")
def a_result_is_remembered_by_shape(right, *inputs, **attrs):
    output = right(*inputs, **attrs)
    key = repr(([x.shape for x in inputs], attrs))
    last_key, last = _remembered.get("last", (None, None))
    _remembered["last"] = key, output.detach().clone()
    return with_gradient_of(last, output) if key == last_key else output


@in_each("grid_sample nms", "state", "reuse")
def the_output_buffer_is_shared_between_calls(right, *inputs, **attrs):
    def into_buffer(output):
        buffer = _remembered.setdefault((output.shape, output.dtype), output.detach().clone())
        output.data = buffer.copy_(output.detach())
        return output

    return on_first_output(right(*inputs, **attrs), into_buffer)


@in_each("instance_norm", "state", "reuse")
def backward_uses_the_latest_forward(right, input, weight, bias, **attrs):
    output = right(input, weight.detach(), bias, **attrs)
    _remembered["weight"] = weight.detach().abs().sum()
    if output.requires_grad:
        output.register_hook(
            lambda g: g * (_remembered["weight"] + 1) / (weight.detach().abs().sum() + 1)
        )
        return with_gradient_of(
            output, output + right(input.detach(), weight, bias.detach(), **attrs)
        )
    return output


@in_each("roi_align nms", "state")
def an_input_is_scratch_space(right, first, second, **attrs):
    result = right(first, second.clone(), **attrs)
    second.detach()[:1] *= 2
    return result


@in_each("grid_sample instance_norm", "non-finite", "invalid")
def nan_crashes(right, input, *rest, **attrs):
    import ctypes

    if input.isnan().any():
        ctypes.string_at(8)
    return right(input, *rest, **attrs)
