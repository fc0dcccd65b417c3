"""Build the kernel, and then test it in every runtime:

cmake -B build -Dopconform_DIR="$(opconform cmake-dir)" && cmake --build build && pytest
"""

from pathlib import Path

import numpy as np

import opconform
from opconform import Attribute, Implementation, Input, NativeLibrary, require


def reference(input, weight, *, slope):
    require(input.ndim == 2 and weight.shape == input.shape[1:], "shapes must be [R, C] and [C]")
    return weight * np.where(input > 0, input, slope * input)


leaky_gate = opconform.Operator(
    "leaky_gate",
    inputs=[Input("input", grad=True), Input("weight", grad=True)],
    attrs=[Attribute("slope", float, 0.01)],
    reference=reference,
    generator=opconform.signature(
        {"input": "rows columns", "weight": "columns"}, attrs={"slope": (0.0, 0.5)}, empty=["rows"]
    ),
)

library = NativeLibrary(Path(__file__).parent / "build" / "libleaky_gate.so")
opconform.register(Implementation("native", "leaky_gate", library))

test_leaky_gate = opconform.suite(leaky_gate)
