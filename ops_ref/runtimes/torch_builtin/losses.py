from typing import Any

import numpy as np

from opconform import Case, KnownFailure, implements, register

from .._versions import TORCH
from . import BACKEND, rounds_in_16_bits


@implements("torch_builtin", "cross_entropy")
def cross_entropy(logits: Any, target: Any, weight: Any, **attrs: Any) -> Any:
    import torch

    return torch.nn.functional.cross_entropy(logits, target, weight, **attrs)


def _smooths_past_float16(case: Case) -> bool:
    if case.dtype != "float16" or not case["label_smoothing"]:
        return False
    logits = case["logits"].astype(float)
    surprise = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
    return bool((surprise * case.inputs.get("weight", 1)).sum() > 60_000)


def _sums_many_weights(case: Case) -> bool:
    is_weighted_mean = "weight" in case.inputs and case["reduction"] == "mean"
    return is_weighted_mean and case["logits"].itemsize == 2 and case["target"].size > 16


register(
    rounds_in_16_bits("cross_entropy"),
    KnownFailure(
        BACKEND,
        "cross_entropy",
        "label smoothing sums over the classes in float16 before it divides, so a vocabulary of "
        "8,000 gives an infinite loss",
        when=_smooths_past_float16,
        pinned={"logits": np.zeros((1, 8000)), "target": [0], "label_smoothing": 0.125},
        dtype="float16",
        versions=TORCH,
    ),
    KnownFailure(
        BACKEND,
        "cross_entropy",
        "the mean sums the targets' weights in 16 bits, which over some hundred rows is 2% off",
        when=_sums_many_weights,
        pinned={
            "logits": np.sin(np.arange(259 * 11)).reshape(259, 11),
            "target": [0] * 259,
            "weight": [1.5859375] * 11,
            "cotangent": 1,
        },
        check="gradients",
        dtype="bfloat16",
        versions=TORCH,
    ),
)
