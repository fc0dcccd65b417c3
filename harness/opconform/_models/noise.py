"""The errors of a graph's nodes: those of an operator's steps, and the steps of quantisers."""

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np
from onnx import NodeProto

from opconform._backends.onnx.standard_node import STANDARD_DOMAINS, each_float
from opconform._spec import Array, Precision, precision
from opconform._spec.dtypes import cast, dtype_name, is_float, widen
from opconform._verdict.rounding import reference_run
from opconform._verdict.steps import Call, Kind, LiveRun

from .graph import Values, writes
from .node_kinds import (
    BOUNDED,
    COUNTING,
    ELEMENTWISE,
    GATED,
    MOVING,
    NORMS,
    PRODUCTS,
    QUANTISED_INPUTS,
    QUANTISERS,
    SIMPLE,
)
from .node_runner import CannotEvaluate

SIXTEEN_BITS = frozenset(("float16", "bfloat16"))
MOST_QUANTISED = 0.5  # Of its size: no quantiser's steps excuse a larger error.

# Gives a node's results. It applies the second argument to floats that go into numpy code.
Evaluate = Callable[[Values, Callable[[Array], Array] | None], list[Any]]


class Arithmetic(NamedTuple):
    """How exactly a model is due to compute.

    Attributes:
        dtype: That of a case, for which the precision is `declared`.
        name: The arithmetic of its other dtypes.
        narrow: The 16-bit dtypes that it may use. Tensors of another count as float32.
        is_converted: Whether it is held against other weights, from which its own were rounded.
        is_evaluated: Whether no runtime's results are judged, so that all errors are a reference's.
    """

    dtype: str
    declared: Precision
    name: str
    narrow: frozenset[str] = SIXTEEN_BITS
    is_converted: bool = False
    is_evaluated: bool = False

    def allowed(self, dtype: str) -> str:
        return "float32" if dtype in SIXTEEN_BITS - self.narrow else dtype

    def precision_of(self, dtype: str) -> Precision:
        if dtype == self.dtype:
            return self.declared
        is_stored = dtype in SIXTEEN_BITS and not self.name.startswith("16bit")
        return precision("16bit_intermediates" if is_stored else self.name, dtype)


class Noise:
    """The errors of one run, which its number fixes. `reach` multiplies them."""

    def __init__(
        self, number: int, arithmetic: Arithmetic, known_sizes: dict[Any, Any], reach: float = 1
    ) -> None:
        """The runs on one set of inputs share `known_sizes`."""
        self.arithmetic, self.rng = arithmetic, np.random.default_rng([number, 17])
        self._known_sizes = known_sizes
        self._runs = functools.cache(
            lambda dtype: LiveRun(arithmetic.precision_of(dtype), dtype, number, reach)
        )

    def allowing(self, narrow: frozenset[str]) -> Self:
        other = copy.copy(self)
        other.arithmetic = self.arithmetic._replace(narrow=narrow)
        return other

    def results(
        self, node: NodeProto, evaluate: Evaluate, inputs: Values, data: Collection[str], dtype: str
    ) -> list[Any]:
        """Of a node that computes in this dtype. `data` are the tensors that are no weights."""
        run, kind = self._run(dtype), node.op_type
        if kind in MOVING:
            return evaluate(inputs, None)
        is_count = kind in COUNTING and all(_are_counts(x, run) for x in inputs.values())
        if kind in SIMPLE - QUANTISERS or is_count:
            results = evaluate(inputs, None)
            return [each_float(x, lambda x: self._if_inexact(x, dtype)) for x in results]
        inputs = {
            name: each_float(x, lambda x: np.asarray(run.input(widen(x)))) if name in data else x
            for name, x in inputs.items()
        }
        if kind in QUANTISERS:
            return evaluate(inputs, None)
        if kind in PRODUCTS:
            return self._of_products(node, evaluate, inputs, run)
        if kind in BOUNDED:
            return [run.after(Kind.BOUNDED, widen(y)) for y in evaluate(inputs, None)]
        if kind in GATED:
            (y,), size = evaluate(inputs, None), sum(np.abs(widen(x)) for x in inputs.values())
            return [np.asarray(run.rounded(run.after(Kind.POINTWISE, widen(y)), size))]
        if kind in NORMS and self.arithmetic.is_evaluated:
            # A reference sums in pairs or in float64. A kernel's serial sum would hide an epsilon.
            return [run.after(Kind.POINTWISE, widen(y)) for y in evaluate(inputs, None)]
        seen = run.steps_seen
        try:
            with reference_run(self.arithmetic.allowed(dtype), run):
                follow = None if kind in QUANTISED_INPUTS else run.followed
                results = [each_float(x, np.asarray) for x in evaluate(inputs, follow)]
        except CannotEvaluate:
            results, seen = evaluate(inputs, None), run.steps_seen
        if run.steps_seen > seen:
            return results
        operands = [x for name, x in inputs.items() if name in data and isinstance(x, np.ndarray)]
        return [
            each_float(x, lambda x: run.after(Kind.UNKNOWN, widen(x), operands)) for x in results
        ]

    def _of_products(
        self, node: NodeProto, evaluate: Evaluate, inputs: Values, run: LiveRun
    ) -> list[Any]:
        def compute(operands: Sequence[Any]) -> list[Array]:
            return list(map(widen, evaluate(dict(zip(inputs, operands)), None)))

        results = compute(operands := list(inputs.values()))
        key = writes(node)[0], run.precision, results[0].shape
        if (sizes := self._known_sizes.get(key)) is None:
            operands = [
                cast(x, "float32") if dtype_name(x) in SIXTEEN_BITS else x for x in operands
            ]
            sizes = run.sizes(Call("", Kind.SUM, operands, compute), results)
            # They cost two more passes over the weights, and hardly differ between runs.
            if 4 * results[0].size <= max(x.size for x in operands):
                self._known_sizes[key] = sizes
        return run.with_errors(results, sizes)

    def _if_inexact(self, y: Array, dtype: str) -> Array:
        """One step does not round what its dtype holds, such as a mask or a count."""
        is_exact = cast(y, self.arithmetic.allowed(dtype)) == y
        if is_exact.all():
            return y
        return np.where(is_exact, y, self._run(dtype).after(Kind.POINTWISE, widen(y)))

    def on_weight(self, node: NodeProto, x: Array, dtype: str) -> Array:
        """In a sum of products, the errors of the other factor stand for those of the weights."""
        return self.on_stored(x, dtype, may_be_flushed=True) if node.op_type in ELEMENTWISE else x

    def on_stored(self, x: Array, dtype: str, may_be_flushed: bool = False) -> Array:
        """For values that were rounded to this dtype. Whole numbers stay, as a mask's must."""
        run, x = self._run(dtype), np.asarray(x, np.float64)
        moved = np.where(x == np.rint(x), x, run.after(Kind.POINTWISE, x))
        if may_be_flushed:
            moved = moved + (x == 0) * run.precision.underflow * self.rng.choice((-1, 1), x.shape)
        return np.asarray(moved)

    def on_quantised(self, node: NodeProto, position: int, x: Array) -> Array:
        """Up to half a step, for an input that holds quantised values."""
        if position not in QUANTISED_INPUTS.get(node.op_type, ()) or is_float(x):
            return x
        if not x.any():  # Zeros may have any scale, which must not excuse them.
            return x
        if "float" in dtype_name(x):
            step = np.abs(wide := x.astype(np.float64)) * ml_dtypes.finfo(x.dtype).eps
            return np.asarray(wide + self._half_steps(x.shape) * step)
        if node.domain in STANDARD_DOMAINS or node.op_type == "DequantizeLinear":
            return np.asarray(x.astype(np.float32) + self._half_steps(x.shape))
        # A runtime's own node takes only whole steps, so a few values move by one.
        bits = next((y.i for y in node.attribute if y.name == "bits"), 8)
        for shift in range(0, 8, bits):
            x = x ^ ((np.abs(self._half_steps(x.shape)) > 11 / 24) << shift).astype(x.dtype)
        return x

    def as_8_bits(self, x: Array) -> Array:
        """Up to half a step, for floats that a kernel may quantise itself."""
        step = (x.max(initial=0) - x.min(initial=0)) / 255
        return np.asarray(x + self._half_steps(x.shape) * step)

    def _run(self, dtype: str) -> LiveRun:
        return self._runs(self.arithmetic.allowed(dtype))

    def _half_steps(self, shape: Sequence[int]) -> Array:
        return np.asarray(self.rng.random(shape, np.float32) - 0.5)


def _are_counts(x: Array, run: LiveRun) -> bool:
    """Whether any sum of them is exact, as that of a mask is."""
    sizes = np.abs(widen(x))
    return bool((sizes % 1 == 0).all() and sizes.sum() * run.precision.sum_roundoff < 1)
