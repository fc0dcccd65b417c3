"""Where the published library's MMCVModulatedDeformConv2d is wrong."""

import math

import numpy as np

from opconform import Case, KnownFailure, register

from ...deform_conv import modulated_deform_conv2d
from .._forbidden import has_forbidden_form
from .library import BACKEND, SEEN_ON

UNROLLED = 8
ONE_TAP = {"input": [[[[1]]]], "offset": [[[[0]], [[0]]]], "mask": [[[[1]]]], "weight": [[[[1]]]]}


def _leaves_a_remainder(case: Case) -> bool:
    return math.prod(case["weight"].shape[1:]) % UNROLLED != 0


def _has_both_groups(case: Case) -> bool:
    return min(case["groups"], case["deform_groups"]) > 1


def _has_few_channels(case: Case) -> bool:
    return _has_both_groups(case) and case["weight"].shape[1] < case["deform_groups"]


register(
    KnownFailure(
        BACKEND,
        "modulated_deform_conv2d",
        "it checks neither shapes nor attributes, and divides by zero or reads out of bounds",
        when=has_forbidden_form(modulated_deform_conv2d),
        pinned={**ONE_TAP, "stride": [1, 0]},
        check="invalid",
        versions=SEEN_ON,
    ),
    *(
        KnownFailure(
            BACKEND,
            "modulated_deform_conv2d",
            "it divides by zero when a weight group has fewer channels than deform groups",
            when=_has_few_channels,
            pinned={
                "input": np.ones((1, 2, 1, 1)),
                "offset": np.zeros((1, 4, 1, 1)),
                "mask": np.ones((1, 2, 1, 1)),
                "weight": np.ones((2, 1, 1, 1)),
                "groups": 2,
                "deform_groups": 2,
            },
            check=check,
            versions=SEEN_ON,
        )
        # The invalid check puts its wild values into such cases too.
        for check in ("values", "invalid")
    ),
    KnownFailure(
        BACKEND,
        "modulated_deform_conv2d",
        "unless a filter has a multiple of 8 weights, its last ones count twice, and memory past "
        "them is added in",
        when=_leaves_a_remainder,
        pinned=ONE_TAP,
        check="memory",
        options={"guard": "nan"},
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "modulated_deform_conv2d",
        "deform groups split each weight group's channels, not the input's",
        when=_has_both_groups,
        pinned={
            "input": np.ones((1, 16, 1, 1)),
            "offset": np.zeros((1, 4, 1, 1)),
            "mask": [[[[1]], [[0]]]],
            "weight": np.ones((2, 8, 1, 1)),
            "groups": 2,
            "deform_groups": 2,
        },
        versions=SEEN_ON,
    ),
)
