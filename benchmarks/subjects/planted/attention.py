"""Faults in attention and rotary_embedding."""

import math

from . import fault, with_gradient_of


def also_hiding(mask, visible):
    return visible[None, None] if mask is None else mask & visible


def grid(query, key):
    """The index of each query as a column, and of each key as a row."""
    import torch

    return torch.arange(query.shape[2])[:, None], torch.arange(key.shape[2])[None]


def nan_where(rows, result):
    output, lse = result
    return output.masked_fill(rows[..., None], math.nan), lse


@fault("attention", "conventions")
def causal_is_always_top_left(right, *inputs, causal, **attrs):
    return right(*inputs, causal=causal.replace("bottom_right", "top_left"), **attrs)


@fault("attention", "borders")
def window_is_one_key_short(right, *inputs, window, **attrs):
    return right(*inputs, window=window - (window > 0), **attrs)


@fault("attention", "borders")
def a_window_of_zero_is_none(right, *inputs, window, **attrs):
    return right(*inputs, window=window or -1, **attrs)


@fault("attention", "indexing")
def groups_are_interleaved(right, query, key, value, *terms, **attrs):
    copies = (1, query.shape[1] // key.shape[1], 1, 1)
    return right(query, key.repeat(copies), value.repeat(copies), *terms, **attrs)


@fault("attention", "conventions")
def scale_is_of_the_padded_head(right, query, *rest, scale, **attrs):
    padded = 1 << (query.shape[3] - 1).bit_length()
    return right(query, *rest, scale=scale or padded**-0.5, **attrs)


@fault("attention", "conventions")
def scale_is_of_the_values(right, query, key, value, *terms, scale, **attrs):
    return right(query, key, value, *terms, scale=scale or value.shape[3] ** -0.5, **attrs)


@fault("attention", "borders")
def a_last_tile_of_one_key_is_dropped(right, query, key, value, mask, bias, **attrs):
    (_, j), keys = grid(query, key), key.shape[2]
    visible = j < keys - (keys > 128 and keys % 128 == 1)
    return right(query, key, value, also_hiding(mask, visible), bias, **attrs)


@fault("attention", "borders")
def a_full_last_tile_is_dropped(right, query, key, value, mask, bias, **attrs):
    (_, j), keys = grid(query, key), key.shape[2]
    visible = j < keys - 64 * (keys % 64 == 0)
    return right(query, key, value, also_hiding(mask, visible), bias, **attrs)


@fault("attention", "borders")
def causal_tiles_are_skipped_as_if_top_left(right, query, key, value, mask, bias, **attrs):
    i, j = grid(query, key)
    visible = (j // 64 <= i // 64) | (attrs["causal"] == "none")
    return right(query, key, value, also_hiding(mask, visible), bias, **attrs)


@fault("attention", "non-finite")
def a_row_without_keys_is_nan(right, *inputs, **attrs):
    result = right(*inputs, **attrs)
    return nan_where(result[1].isinf(), result)


@fault("attention", "initial value")
def a_row_without_keys_has_lse_zero(right, *inputs, **attrs):
    output, lse = right(*inputs, **attrs)
    return output, lse.masked_fill(lse.isinf(), 0)


@fault("attention", "non-finite")
def a_hidden_first_tile_spoils_the_row(right, query, key, value, mask, bias, **attrs):
    result, (_, j) = right(query, key, value, mask, bias, **attrs), grid(query, key)
    first = right(query, key, value, also_hiding(mask, j < 128), bias, **attrs)[1]
    return nan_where(first.isinf() & result[1].isfinite(), result)


@fault("attention", "non-finite")
def no_maximum_is_subtracted(right, *inputs, **attrs):
    result = right(*inputs, **attrs)
    return nan_where(result[1] > 88.7, result)


@fault("attention", "initial value")
def the_maximum_starts_at_minus_10000(right, *inputs, **attrs):
    result = right(*inputs, **attrs)
    return nan_where((result[1] < -10_104) & result[1].isfinite(), result)


@fault("attention", "conventions")
def a_very_negative_bias_hides(right, query, key, value, mask, bias, **attrs):
    bias = bias if bias is None else bias.masked_fill(bias <= -1e4, -math.inf)
    return right(query, key, value, mask, bias, **attrs)


@fault("attention", "indexing")
def every_head_reads_the_first_heads_mask(right, query, key, value, mask, bias, **attrs):
    return right(query, key, value, mask if mask is None else mask[:, :1], bias, **attrs)


@fault("attention", "low precision", dtype="bfloat16")
def lse_is_rounded_to_the_dtype(right, query, *rest, **attrs):
    output, lse = right(query, *rest, **attrs)
    return output, lse.to(query.dtype).float()


@fault("attention", "backward", "gradients")
def lse_passes_no_gradient(right, *inputs, **attrs):
    output, lse = right(*inputs, **attrs)
    return output, lse.detach()


@fault("attention", "backward", "gradients")
def only_one_head_of_a_group_reaches_the_key(right, query, key, value, *terms, **attrs):
    import torch

    group = query.shape[1] // key.shape[1]
    key, value = (x.repeat_interleave(group, 1) for x in (key, value))
    is_last = (torch.arange(query.shape[1]) % group == group - 1)[:, None, None]
    return right(query, torch.where(is_last, key, key.detach()), value, *terms, **attrs)


@fault("attention", "backward", "gradients")
def the_backward_pass_forgets_a_large_softcap(right, *inputs, softcap, **attrs):
    other = right(*inputs, softcap=0.0 if softcap > 10 else softcap, **attrs)
    return tuple(map(with_gradient_of, right(*inputs, softcap=softcap, **attrs), other))


@fault("attention", "backward", "gradients")
def a_bias_that_the_batch_shares_gets_the_mean(right, query, key, value, mask, bias, **attrs):
    if bias is not None and len(bias) == 1:
        bias = with_gradient_of(bias, bias / len(query))
    return right(query, key, value, mask, bias, **attrs)


@fault("rotary_embedding", "indexing")
def positions_count_up_from_the_first(right, input, cos, sin, positions, **attrs):
    import torch

    counted = (positions[:, :1] + torch.arange(positions.shape[1])).clamp(max=len(cos) - 1)
    return right(input, cos, sin, counted, **attrs)


@fault("rotary_embedding", "indexing")
def every_item_has_the_first_items_positions(right, input, cos, sin, positions, **attrs):
    return right(input, cos, sin, positions[:1].expand_as(positions), **attrs)


@fault("rotary_embedding", "32-bit overflow")
def positions_have_16_bits(right, input, cos, sin, positions, **attrs):
    return right(input, cos, sin, positions % 2**16, **attrs)


@fault("rotary_embedding", "unwritten output")
def an_odd_last_channel_is_not_copied(right, input, *rest, **attrs):
    output = right(input, *rest, **attrs).clone()
    output[..., input.shape[3] // 2 * 2 :] = 0
    return output


@fault("rotary_embedding", "conventions")
def the_last_channels_are_the_rotated_ones(right, input, cos, *rest, **attrs):
    turned = 2 * cos.shape[1]
    return right(input.roll(turned, 3), cos, *rest, **attrs).roll(-turned, 3)


@fault("rotary_embedding", "backward", "gradients")
def the_backward_pass_inverts_the_rotation(right, input, cos, sin, positions, **attrs):
    norm = (cos * cos + sin * sin).clamp(min=1e-3)
    other = right(input, cos / norm, sin / norm, positions, **attrs)
    return with_gradient_of(right(input, cos, sin, positions, **attrs), other)
