"""Kernels that are right in eager PyTorch, and wrong once exported."""

from . import fault


def exported(op):
    return fault(op, "export", "export")


def on_export(attrs, **changes):
    import torch

    return attrs | changes if torch.onnx.is_in_onnx_export() else attrs


@exported("roi_align")
def export_drops_aligned(right, input, rois, **attrs):
    return right(input, rois, **on_export(attrs, aligned=False))


@exported("roi_align")
def export_writes_the_height_as_the_width(right, input, rois, **attrs):
    return right(input, rois, **on_export(attrs, output_width=attrs["output_height"]))


@exported("nms")
def export_drops_the_offset(right, boxes, scores, **attrs):
    return right(boxes, scores, **on_export(attrs, offset=0))


@exported("instance_norm")
def export_prints_eps_with_six_decimals(right, input, weight, bias, *, eps):
    return right(input, weight, bias, **on_export({"eps": eps}, eps=max(round(eps, 6), 1e-6)))


@exported("modulated_deform_conv2d")
def export_drops_the_bias(right, input, offset, mask, weight, bias, **attrs):
    import torch

    bias = None if torch.onnx.is_in_onnx_export() else bias
    return right(input, offset, mask, weight, bias, **attrs)


@exported("instance_norm")
def export_freezes_a_reshape(right, input, weight, bias, **attrs):
    shape = [int(extent) for extent in input.shape]
    return right(input.flatten(2), weight, bias, **attrs).reshape(shape)


@exported("grid_sample")
def export_unrolls_the_batch(right, input, grid, **attrs):
    import torch

    images = [right(input[n : n + 1], grid[n : n + 1], **attrs) for n in range(len(input))]
    return torch.cat(images) if images else right(input, grid, **attrs)


@exported("nms")
def export_freezes_the_count(right, boxes, scores, **attrs):
    dets, indices = right(boxes, scores, **attrs)
    return dets[: len(indices)], indices[: len(indices)]


@exported("roi_align")
def export_freezes_the_regions(right, input, rois, **attrs):
    return right(input, rois.new_tensor(rois.tolist()).reshape(-1, 5), **attrs)


@exported("deform_conv2d")
def export_stores_weights_in_half_precision(right, input, offset, weight, **attrs):
    import torch

    if isinstance(weight, torch.nn.Parameter):
        weight = weight.half().float()
    return right(input, offset, weight, **attrs)


@exported("grid_sample")
def only_the_dynamo_export_flips_align_corners(right, input, grid, **attrs):
    import torch

    flipped = attrs["align_corners"] != torch.compiler.is_exporting()
    return right(input, grid, **attrs | {"align_corners": flipped})
