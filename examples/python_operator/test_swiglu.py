"""Run `pytest -k swiglu`. `opconform golden update swiglu --plugin test_swiglu` writes golden/."""

from pathlib import Path

import numpy as np
import torch

import opconform
from opconform import Attribute, Input, require


def reference(gate, up, *, beta):
    require(gate.shape == up.shape, "gate and up must have one shape")
    return gate * up / (1 + np.exp(-beta * gate))


swiglu = opconform.Operator(
    "swiglu",
    inputs=[Input("gate", grad=True), Input("up", grad=True)],
    attrs=[Attribute("beta", float, 1.0)],
    reference=reference,  # With no gradient=, gradients are held against its differences.
    generator=opconform.signature(
        {"gate": "... width", "up": "... width"}, attrs={"beta": [1.0, 1.702]}, empty=["width"]
    ),
    dtypes=["float32", "bfloat16"],
    golden=Path(__file__).parent / "golden",
)


@opconform.implements("torch", "swiglu")
def kernel(gate, up, *, beta):
    if gate.shape != up.shape:
        raise ValueError("gate and up must have one shape")
    wide = gate.float()
    return (wide * torch.sigmoid(beta * wide) * up.float()).to(gate.dtype)


test_swiglu = opconform.suite(swiglu)
