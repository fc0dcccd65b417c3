"""cross_entropy: the negative log-softmax of each row at its target class."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, require

from ._paths import GOLDEN
from ._row_cases import draw_rows


def _terms(
    logits: Array,
    target: Array,
    weight: Array | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> tuple[Array, Array, Any]:
    """The log-softmax, the share that each entry of it has in the loss, and the loss's divisor."""
    require(logits.ndim == 2 and logits.shape[1] > 0, "logits must be [N, C], with C at least 1")
    require(target.shape == logits.shape[:1], "target must be [N]")
    require(weight is None or weight.shape == logits.shape[1:], "weight must be [C]")
    require(0 <= label_smoothing <= 1, "label_smoothing must be from 0 to 1")
    classes, counts = logits.shape[1], (target != ignore_index)[:, None]
    is_target = counts & (target[:, None] == np.arange(classes))
    require(is_target.sum() == counts.sum(), "a target is neither a class nor ignore_index")
    weight = np.ones(classes, logits.dtype) if weight is None else weight
    of_target = is_target * weight
    shares = (1 - label_smoothing) * of_target
    if label_smoothing:
        shares = shares + label_smoothing / classes * weight * counts
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_softmax = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    divisor = of_target.sum() if reduction == "mean" else 1
    return log_softmax, shares, divisor if np.asarray(divisor) else np.nan


def reference(logits: Array, target: Array, weight: Array | None = None, **attrs: Any) -> Array:
    log_softmax, shares, divisor = _terms(logits, target, weight, **attrs)
    # Entries that the formula does not name are left out, since they may be -inf.
    is_named = (target[:, None] == np.arange(logits.shape[1])) | (attrs["label_smoothing"] > 0)
    is_named &= (target != attrs["ignore_index"])[:, None]
    losses = -(shares * np.where(is_named, log_softmax, 0)).sum(axis=1)
    return losses if attrs["reduction"] == "none" else losses.sum() / divisor


def gradient(
    cotangent: Array, logits: Array, target: Array, weight: Array | None = None, **attrs: Any
) -> Array:
    log_softmax, shares, divisor = _terms(logits, target, weight, **attrs)
    slopes = np.exp(log_softmax) * shares.sum(axis=1, keepdims=True) - shares
    return cotangent.reshape(-1, 1) / divisor * slopes


def _draw_targets(draw: Draw, rows: int, classes: int) -> tuple[Array, int]:
    """Also gives the index that is ignored."""
    target, ignore_index = draw.rng.integers(0, classes, rows), -100
    if draw.corner("first_and_last_class", 0.2):
        target = np.where(np.arange(rows) % 2, 0, classes - 1)
    match draw.one_corner("a_class_is_ignored", "another_index_is_ignored", chance=0.3):
        case "a_class_is_ignored":
            ignore_index = draw.choice(0, classes - 1, classes // 2)
        case "another_index_is_ignored":
            ignore_index = draw.choice(-1, classes, 2**32)
    match draw.one_corner("some_ignored", "all_ignored", "all_but_one_ignored", chance=0.5):
        case "some_ignored":
            target[draw.rng.permutation(rows) < rows // 2] = ignore_index
        case "all_ignored":
            target[:] = ignore_index
        case "all_but_one_ignored":
            target[:-1] = ignore_index
    draw.note("none_ignored", lambda: (target != ignore_index).all())
    return target, ignore_index


def _draw_logits(draw: Draw, target: Array, classes: int) -> Array:
    rng, shape = draw.rng, (len(target), classes)
    is_target, plain = target[:, None] % classes == np.arange(classes), rng.standard_normal(shape)
    kinds = ("logits_above_88", "logits_very_negative", "confident", "confidently_wrong")
    match draw.one_corner(*kinds, "rising_logits", "hidden_classes", "first_block_hidden"):
        case "logits_above_88":
            return plain + draw.choice(100, 1000)
        case "logits_very_negative":
            return plain - draw.choice(120, 20000)
        case "confident":
            return plain + 12 * is_target
        case "confidently_wrong":
            return plain - 120 * is_target
        case "rising_logits":
            return plain + np.linspace(-12, 12, classes)
        case "hidden_classes":
            return np.where(is_target | (rng.random(shape) < 0.5), plain, -np.inf)
        case "first_block_hidden":
            return np.where(is_target | (np.arange(classes) >= 0.8 * classes), plain, -np.inf)
    return draw.tensor(*shape)


def generator(draw: Draw) -> dict[str, Any]:
    rows, classes = draw_rows(draw, long_rows=(4099, 5000, 8200))
    weight, smoothing = None, 0.0
    if rows * classes > 20_000:  # A run has few of these, so each of their logits must count.
        target, ignore_index = draw.rng.integers(0, classes, rows), -100
        logits = draw.rng.standard_normal((rows, classes))
    else:
        target, ignore_index = _draw_targets(draw, rows, classes)
        logits = _draw_logits(draw, target, classes)
    if kind := draw.one_corner("weighted", "some_weights_zero"):
        weight = draw.rng.uniform(0.25, 3, classes)
        weight[draw.rng.random(classes) < 0.4 * (kind == "some_weights_zero")] = 0
    if np.isfinite(logits).all() and draw.corner("smoothed", 0.35):
        smoothing = draw.choice(0.125, float(np.float32(0.1)), 0.5, 1.0)
    counted = target[target != ignore_index]
    has_mean = len(counted) and (weight is None or weight[counted].any())
    return {
        "logits": logits,
        "target": target,
        "weight": weight,
        "ignore_index": ignore_index,
        "label_smoothing": smoothing,
        "reduction": draw.choice(*["mean"] * bool(has_mean), "none", "sum"),
    }


def _with_last_target(case: Case, target: int) -> dict[str, Array]:
    return {"target": np.append(case["target"][:-1], target)}


cross_entropy = Operator(
    "cross_entropy",
    inputs=[
        Input("logits", grad=True),
        Input("target", dtype="int64"),
        Input("weight", optional=True),
    ],
    attrs=[
        Attribute("ignore_index", int, -100),
        Attribute("label_smoothing", float, 0.0),
        Attribute("reduction", str, "mean", choices=["none", "sum", "mean"]),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "no_classes": lambda case: {n: case[n][..., :0] for n in case.inputs if n != "target"},
        "negative_target": lambda case: _with_last_target(case, -2),
        "target_at_the_end": lambda case: _with_last_target(case, case["logits"].shape[1]),
        "target_past_32_bits": lambda case: _with_last_target(case, 2**33),
        "negative_smoothing": {"label_smoothing": -0.125},
        "smoothing_above_one": {"label_smoothing": 1.125},
    },
    golden=GOLDEN,
)
