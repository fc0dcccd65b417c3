"""Cases for attention, drawn from the ways in which tiled kernels go wrong."""

from typing import Any

import numpy as np

from opconform import Array, Draw

Shape = tuple[int, ...]

# On both sides of the usual tiles, and past two of the largest.
LENGTHS = {f"length_{n}": n for n in (63, 64, 65, 127, 128, 129, 259)}
HIDINGS = ("row_without_keys", "first_block_hidden", "last_keys_hidden", "scattered_keys_hidden")
SCORES = ("scores_above_88", "scores_very_negative", "rising_scores", "equal_scores")


def _draw_lengths(draw: Draw) -> tuple[int, int]:
    """Of the queries and of the keys."""
    queries, keys = draw.integer(2, 7), draw.integer(2, 9)
    if corner := draw.one_corner(*LENGTHS, chance=0.2):
        n = LENGTHS[corner]
        return draw.choice((queries, n), (n, keys), (n - 29, n), (n, n), (n, n - 29))
    short = ("one_query", "one_key", "equal_lengths", "more_queries_than_keys")
    match draw.one_corner(*short, chance=0.45):
        case "one_query":
            return 1, draw.choice(keys, 70, 1)
        case "one_key":
            return queries, 1
        case "equal_lengths":
            return keys, keys
        case "more_queries_than_keys":
            return keys + queries, keys
    match draw.one_corner("long_cache", "long_prompt", "no_queries", "no_keys", chance=0.12):
        case "long_cache":
            return queries // 2, draw.choice(1031, 515)
        case "long_prompt":
            return 515, keys
        case "no_queries":
            return 0, keys
        case "no_keys":
            return queries, 0
    return queries, keys


def _draw_heads(draw: Draw, is_long: bool) -> tuple[int, int, int]:
    """The batch, the query heads, and the key and value heads."""
    batch = 1 if is_long else draw.integer(1, 3)
    match draw.one_corner("grouped_heads", "one_key_head", chance=0.4):
        case "grouped_heads":
            groups = 2 if is_long else draw.integer(2, 3)
            return batch, groups * (2 if is_long else draw.integer(2, 3)), groups
        case "one_key_head":
            return batch, 2 if is_long else draw.integer(2, 5), 1
    heads = draw.integer(1, 2 if is_long else 3)
    return batch, heads, heads


def _draw_head_sizes(draw: Draw, is_long: bool) -> tuple[int, int]:
    """Of the keys and of the values."""
    size = draw.choice(4, 8, 16, 2, 1)
    match draw.one_corner("head_size_no_power_of_two", "wide_head", chance=0.35):
        case "head_size_no_power_of_two":
            size = draw.choice(3, 24, 7, 40) if is_long else draw.choice(80, 3, 24, 7, 40, 96)
        case "wide_head":
            size = 64 if is_long else draw.choice(160, 64, 128, 256)
    if draw.corner("values_of_another_size", 0.25):
        return size, draw.choice(size + 1, max(size // 2, 1) + (size < 2), size + 16)
    return size, size


def _draw_term_shape(draw: Draw, full: Shape, name: str, *, keeps_keys: bool = False) -> Shape:
    """For a mask or a bias."""
    if not draw.corner(f"broadcast_{name}", 0.6):
        return full
    shared = draw.choice((0, 1), (1, 2), (1,), (0,), (0, 2), (0, 1, 2), (3,), (0, 1, 3))
    return tuple(
        1 if a in shared and not (keeps_keys and a == 3) else n for a, n in enumerate(full)
    )


def _visible(draw: Draw, hiding: str, shape: Shape) -> Array:
    rng, keys = draw.rng, np.arange(shape[3])
    if hiding == "first_block_hidden":
        return np.broadcast_to(keys >= len(keys) - rng.integers(1, 6, (*shape[:3], 1)), shape)
    if hiding == "last_keys_hidden":
        return keys <= rng.integers(0, max(len(keys), 1), (*shape[:3], 1))
    visible = rng.random(shape) < 0.7
    if hiding == "row_without_keys" and visible.size:
        visible[tuple(rng.integers(shape[:3]))] = False
    return visible


def _draw_mask_and_bias(draw: Draw, hiding: str | None, full: Shape) -> dict[str, Array]:
    terms = {}
    kind = draw.one_corner("with_a_bias", "bias_as_a_finite_mask", chance=0.25)
    by_bias = hiding is not None and draw.corner("hidden_by_the_bias", 0.35)
    keeps_keys = hiding in ("first_block_hidden", "last_keys_hidden")
    if kind or by_bias:
        shape = _draw_term_shape(draw, full, "bias", keeps_keys=keeps_keys)
        terms["bias"] = draw.noise(*shape) * 1.0
        if kind == "bias_as_a_finite_mask":
            terms["bias"] = np.where(_visible(draw, "row_without_keys", shape), 0.0, -1e4)
        if hiding and by_bias:
            terms["bias"] = np.where(_visible(draw, hiding, shape), terms["bias"], -np.inf)
    if hiding and not by_bias:
        shape = _draw_term_shape(draw, full, "mask", keeps_keys=keeps_keys)
        terms["mask"] = _visible(draw, hiding, shape)
    return terms


def _steer_scores(draw: Draw, kind: str, query: Array, key: Array, scale: float) -> None:
    """Through the first channel alone, so that the others still spread the weights."""
    if kind == "equal_scores":
        query[...] = 0
        return
    if kind == "rising_scores":
        shifts: Any = np.linspace(-12, 12, key.shape[2])
    else:
        shifts = draw.choice(100, 400) if kind == "scores_above_88" else -draw.choice(120, 20000)
    query[..., 0] = 8 / scale**0.5
    key[..., 0] = shifts / 8 / scale**0.5


def generator(draw: Draw) -> dict[str, Any]:
    hiding = draw.one_corner(*HIDINGS, chance=0.4)
    if hiding == "first_block_hidden":
        queries, keys = draw.integer(1, 4), draw.choice(135, 70, 265)
    else:
        queries, keys = _draw_lengths(draw)
    is_long = max(queries, keys) > 32
    batch, heads, groups = _draw_heads(draw, is_long)
    size, value_size = _draw_head_sizes(draw, is_long)
    query = draw.rng.standard_normal((batch, heads, queries, size))
    key = draw.rng.standard_normal((batch, groups, keys, size))
    scale = draw.choice(0.375, 1.0, 0.0625) if draw.corner("own_scale", 0.3) else 0.0
    if scores := draw.one_corner(*SCORES, chance=0.25):
        _steer_scores(draw, scores, query, key, scale or size**-0.5)
    causal = draw.one_corner("top_left", "bottom_right", chance=0.45) or "none"
    window = -1
    if causal != "none" and draw.corner("window", 0.3):
        window = draw.choice(2, 0, 1, keys // 2, 64, keys)
    return {
        "query": query,
        "key": key,
        "value": draw.tensor(batch, groups, keys, value_size),
        **_draw_mask_and_bias(draw, hiding, (batch, heads, queries, keys)),
        "scale": scale,
        "causal": causal,
        "window": window,
        "softcap": draw.choice(1.5, 30.0) if not scores and draw.corner("softcap", 0.15) else 0.0,
    }
