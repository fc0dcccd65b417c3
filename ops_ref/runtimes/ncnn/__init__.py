"""ncnn's own layers, and where they are wrong. Parameters go by number, as in a .param file."""

from collections.abc import Callable

from opconform import Array, Unsupported, register

NCNN, PNNX = "ncnn_builtin", "ncnn_pnnx"
SEEN_ON = {"ncnn": ["1.0.20261020"]}

# Runs one layer: layer(type, params, *inputs, weights=()).
Layer = Callable[..., Array]

register(
    Unsupported(
        NCNN,
        None,
        "with no batch item or no region, no layer would run",
        when=lambda case: any(x.shape[:1] == (0,) for x in case.inputs.values()),
    ),
    # The adapter declines these too. Declared here, they are also left out of a reuse history.
    *(
        Unsupported(
            "ncnn", op, "a Mat has at most four axes", when=lambda case: case["shape"].size > 4
        )
        for op in ("expand", "constant_of_shape")
    ),
)
