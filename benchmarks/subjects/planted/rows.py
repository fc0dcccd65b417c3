"""Faults in rms_norm and cross_entropy."""

import math

from . import fault, with_gradient_of


def rescaled(right, mean_square_of, input, weight, residual, **attrs):
    """rms_norm with another mean square, plus epsilon."""
    output, total = right(input, weight, residual, **attrs)
    h = total.double()
    usual = h.square().mean(-1, keepdim=True) + attrs["eps"]
    return (output * (usual / mean_square_of(h)).sqrt()).to(input.dtype), total


@fault("rms_norm", "conventions")
def eps_is_added_to_the_root(right, *inputs, **attrs):
    def mean_square(h):
        return (h.square().mean(-1, keepdim=True).sqrt() + attrs["eps"]).square()

    return rescaled(right, mean_square, *inputs, **attrs)


@fault("rms_norm", "borders")
def only_4096_channels_are_summed(right, *inputs, **attrs):
    def mean_square(h):
        return h[..., :4096].square().sum(-1, keepdim=True) / h.shape[-1] + attrs["eps"]

    return rescaled(right, mean_square, *inputs, **attrs)


@fault("rms_norm", "low precision", dtype="float16")
def squares_overflow_float16(right, *inputs, **attrs):
    output, total = right(*inputs, **attrs)
    return output * total.square().isfinite().all(-1, keepdim=True), total


@fault("rms_norm", "conventions")
def eps_is_at_least_its_default(right, *inputs, eps, **attrs):
    return right(*inputs, eps=max(eps, 1e-6), **attrs)


@fault("rms_norm", "32-bit overflow")
def rows_past_the_grid_stay_zero(right, input, *rest, **attrs):
    output, total = right(input, *rest, **attrs)
    output = output.clone()
    output.view(-1, input.shape[-1])[65_535:] = 0
    return output, total


@fault("rms_norm", "backward", "gradients")
def the_backward_pass_forgets_the_offset(right, *inputs, eps, weight_offset):
    output, total = right(*inputs, eps=eps, weight_offset=weight_offset)
    return with_gradient_of(output, right(*inputs, eps=eps)[0]), total


@fault("rms_norm", "backward", "gradients")
def the_sums_gradient_misses_the_residual(right, input, weight, residual, **attrs):
    output, total = right(input, weight, residual, **attrs)
    return output, with_gradient_of(total, input)


@fault("rms_norm", "non-finite", "gradients")
def a_row_of_zeros_has_no_finite_gradient(right, *inputs, **attrs):
    output, total = right(*inputs, **attrs)
    through_the_norm = total.square().sum(-1, keepdim=True).sqrt()
    return with_gradient_of(output, output + 0 * through_the_norm), total


@fault("cross_entropy", "conventions")
def the_mean_counts_ignored_rows(right, logits, target, weight, *, reduction, **attrs):
    if reduction != "mean" or weight is not None:
        return right(logits, target, weight, reduction=reduction, **attrs)
    return right(logits, target, weight, reduction="sum", **attrs) / len(target)


@fault("cross_entropy", "conventions")
def the_mean_counts_rows_and_not_weights(right, logits, target, weight, *, reduction, **attrs):
    if reduction != "mean":
        return right(logits, target, weight, reduction=reduction, **attrs)
    counted = (target != attrs["ignore_index"]).sum()
    return right(logits, target, weight, reduction="sum", **attrs) / counted


@fault("cross_entropy", "negative indices")
def a_class_is_never_ignored(right, logits, *rest, ignore_index, **attrs):
    is_a_class = 0 <= ignore_index < logits.shape[1]
    return right(logits, *rest, ignore_index=-100 if is_a_class else ignore_index, **attrs)


@fault("cross_entropy", "conventions")
def smoothing_leaves_out_the_target(right, logits, *rest, label_smoothing, **attrs):
    classes = logits.shape[1]
    smoothing = min(label_smoothing * classes / max(classes - 1, 1), 1)
    return right(logits, *rest, label_smoothing=smoothing, **attrs)


@fault("cross_entropy", "borders")
def only_32768_classes_are_summed(right, logits, target, weight, **attrs):
    import torch

    classes = torch.arange(logits.shape[1])
    is_read = (classes < 32_768) | (classes == target[:, None])
    return right(logits.masked_fill(~is_read, -1e4), target, weight, **attrs)


@fault("cross_entropy", "non-finite")
def a_hidden_class_makes_nan(right, logits, *rest, **attrs):
    return right(logits + 0 * logits, *rest, **attrs)


@fault("cross_entropy", "low precision")
def the_probability_underflows_before_its_logarithm(right, logits, target, weight, **attrs):
    floor = logits.detach().amax(1, keepdim=True) - 103
    return right(logits.maximum(floor), target, weight, **attrs)


@fault("cross_entropy", "empty and size-1")
def a_sum_over_no_counted_row_is_nan(right, logits, target, weight, **attrs):
    loss = right(logits, target, weight, **attrs)
    is_empty = attrs["reduction"] == "sum" and (target == attrs["ignore_index"]).all()
    return loss + math.nan if is_empty else loss


@fault("cross_entropy", "backward", "gradients")
def every_row_gets_the_first_rows_cotangent(right, *inputs, **attrs):
    loss = right(*inputs, **attrs)
    if loss.requires_grad and loss.ndim:
        loss.register_hook(lambda cotangent: cotangent[:1].expand_as(cotangent))
    return loss


@fault("cross_entropy", "backward", "gradients")
def the_backward_pass_forgets_smoothing(right, *inputs, **attrs):
    return with_gradient_of(
        right(*inputs, **attrs), right(*inputs, **attrs | {"label_smoothing": 0})
    )
