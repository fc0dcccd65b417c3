"""A user's native operators. native/ must be built into build/ first."""

from pathlib import Path

import numpy as np

import opconform
from opconform import Attribute, Implementation, Input, NativeLibrary, Operator, Output, require

BUILD = Path(__file__).parent / "build"


def affine(x, scale, shift, *, factor):
    shapes = {tensor.shape for tensor in (x, scale, shift) if tensor is not None}
    require(x.ndim == 1 and len(shapes) == 1, "it takes vectors of one length")
    return factor * x * (1 if scale is None else scale) + (0 if shift is None else shift)


def affine_gradient(cotangent, x, scale, shift, *, factor):
    return [factor * cotangent * (1 if scale is None else scale)]


def affine_case(draw):
    shape = draw.shape(length=6)
    absent = draw.one_corner("scale", "shift")
    optional = {name: draw.noise(*shape) for name in ("scale", "shift") if name != absent}
    return {"x": draw.tensor(*shape), **optional, "factor": draw.choice(1.0, -0.5)}


opconform.register(
    Operator(
        "affine",
        inputs=[Input("x", grad=True), *(Input(n, optional=True) for n in ("scale", "shift"))],
        attrs=[Attribute("factor", float, 1.0)],
        reference=affine,
        gradient=affine_gradient,
        generator=affine_case,
        dtypes=["float32"],
    ),
    Operator(
        "cube",
        inputs=[Input("x", grad=True)],
        reference=lambda x: x**3,
        generator=opconform.signature({"x": "n"}, values={"x": (-3.0, 3.0)}),
    ),
    Operator(
        "positives",
        inputs=[Input("x", moved=False)],
        outputs=[Output("places", dtype="int64", copied=True)],
        attrs=[Attribute("start", int, 0)],
        reference=lambda x, start: start + np.flatnonzero(x[start:] > 0),
        generator=opconform.signature({"x": "n"}, attrs={"start": range(3)}),
        dtypes=["float32", "int32"],
    ),
    Implementation("native", "affine", NativeLibrary(BUILD / "libaffine.so")),
    Implementation("native", "cube", NativeLibrary(BUILD / "libpositives.so")),
    Implementation("native", "positives", NativeLibrary(BUILD / "libpositives.so")),
)
