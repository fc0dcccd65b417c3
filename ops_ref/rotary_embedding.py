"""rotary_embedding: pairs of channels turned by an angle that depends on the token's position."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, require

from ._paths import GOLDEN


def reference(
    input: Array, cos: Array, sin: Array, positions: Array, *, interleaved: bool
) -> Array:
    require(input.ndim == 4, "input must be [B, H, S, D]")
    require(cos.ndim == 2 and sin.shape == cos.shape, "cos and sin must be [P, K]")
    require(positions.shape == input.shape[0:3:2], "positions must be [B, S]")
    rows, pairs = cos.shape
    require(0 < 2 * pairs <= input.shape[3], "2K must be from 1 to D")
    require(bool(((positions >= 0) & (positions < rows)).all()), "a position is out of range")
    k = np.arange(pairs)
    i, j = (2 * k, 2 * k + 1) if interleaved else (k, pairs + k)
    c, s = cos[positions][:, None], sin[positions][:, None]
    output = input.copy()
    output[..., i] = c * input[..., i] - s * input[..., j]
    output[..., j] = s * input[..., i] + c * input[..., j]
    return output


def gradient(
    cotangent: Array, input: Array, cos: Array, sin: Array, positions: Array, *, interleaved: bool
) -> Array:
    return reference(cotangent, cos, -sin, positions, interleaved=interleaved)


def _draw_positions(draw: Draw, batch: int, tokens: int) -> tuple[Array, int]:
    """Also gives the number of rows in the tables."""
    rng, shape, rows = draw.rng, (batch, tokens), tokens + draw.integer(1, 4)
    kinds = ("repeated_positions", "unordered_positions", "own_offsets", "last_row", "one_row")
    match draw.one_corner(*kinds, chance=0.7):
        case "repeated_positions":
            return rng.choice(rng.integers(0, rows, 2), shape), rows
        case "unordered_positions":
            return rng.permuted(np.tile(np.arange(rows), (batch, 1)), axis=1)[:, :tokens], rows
        case "own_offsets":
            return np.arange(tokens) + 3 * rng.permutation(batch)[:, None] + 1, rows + 3 * batch
        case "last_row":
            return np.tile(np.arange(rows - tokens, rows), (batch, 1)), rows
        case "one_row":
            return np.zeros(shape, int), 1
    return np.tile(np.arange(tokens), (batch, 1)), rows


def generator(draw: Draw) -> dict[str, Any]:
    batch, heads, tokens, pairs = draw.shape(
        batch=3, heads=3, tokens=6, pairs=5, empty=["tokens"], longest=129
    )
    positions, rows = _draw_positions(draw, batch, tokens)
    if draw.corner("far_positions", 0.03):  # Past what 16 bits hold, as floats or as integers.
        positions, rows, pairs = positions + 65_600, rows + 65_600, 1
    rest = draw.choice(2 * pairs, 2, 6 * pairs, 1, 3) if draw.corner("partly_rotated", 0.35) else 0
    if draw.corner("tables_of_any_numbers", 0.3):
        cos, sin = draw.noise(rows, pairs), draw.noise(rows, pairs)
    else:
        angles = np.arange(rows)[:, None] * 100.0 ** -(np.arange(pairs) / pairs)
        cos, sin = np.cos(angles), np.sin(angles)
    return {
        "input": draw.tensor(batch, heads, tokens, 2 * pairs + rest),
        "cos": cos,
        "sin": sin,
        "positions": positions,
        "interleaved": draw.corner("interleaved", 0.5),
    }


def _with_last_position(case: Case, position: int) -> dict[str, Array]:
    positions = case["positions"].copy()
    positions.flat[-1] = position
    return {"positions": positions}


rotary_embedding = Operator(
    "rotary_embedding",
    inputs=[
        Input("input", grad=True),
        Input("cos"),
        Input("sin"),
        Input("positions", dtype="int64"),
    ],
    attrs=[Attribute("interleaved", bool, False)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "negative_position": lambda case: _with_last_position(case, -1),
        "position_at_the_end": lambda case: _with_last_position(case, len(case["cos"])),
        "position_past_32_bits": lambda case: _with_last_position(case, 2**32),
        "no_pairs": lambda case: {"cos": case["cos"][:, :0], "sin": case["sin"][:, :0]},
        "too_few_channels": lambda case: {
            "input": case["input"][..., : 2 * case["cos"].shape[1] - 1]
        },
    },
    accumulation=lambda case: 2,
    golden=GOLDEN,
)
