"""Standard ONNX nodes that onnx.reference computes slowly, in float32, or wrongly.

Each takes the node's attributes, with its `opset` among them, and then its inputs. One that raises
NotImplementedError leaves the node to onnx.reference.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opconform._spec.dtypes import ONNX_CODES, ONNX_DTYPES, Array, numpy_dtype

Attrs = Mapping[str, Any]
WIDENED_AT_ONCE = 2**19  # Elements.


class Windows:
    """Where a filter of these taps lies on the padded input, at each position of the output."""

    def __init__(self, attrs: Attrs, extents: Sequence[int], taps: Sequence[int]) -> None:
        ones, self.taps = [1] * len(taps), tuple(taps)
        self.strides, self.dilations = attrs.get("strides", ones), attrs.get("dilations", ones)
        self.reaches = [(count - 1) * gap + 1 for count, gap in zip(taps, self.dilations)]
        mode, pads = attrs.get("auto_pad", b"NOTSET"), attrs.get("pads", [0, 0] * len(taps))
        self.pads, self.extents, self.overhangs = [], [], []
        for axis, (n, reach, step) in enumerate(
            zip(extents, self.reaches, self.strides, strict=True)
        ):
            before, after = pads[axis], pads[axis + len(taps)]
            if mode.startswith(b"SAME"):
                total = max((n - 1) // step * step + reach - n, 0)
                before = (total + (mode == b"SAME_LOWER")) // 2
                after = total - before
            count, rest = divmod(n + before + after - reach, step)
            if count < 0:
                raise ValueError("the filter is larger than the padded input")
            # A last window may hang over the padding, if it starts inside the input.
            hangs = bool(attrs.get("ceil_mode") and rest and (count + 1) * step < n + before)
            self.pads.append((before, after))
            self.extents.append(count + 1 + hangs)
            self.overhangs.append((0, (step - rest) * hangs))

    def padded(self, x: Array, value: float = 0, beyond: float = 0) -> Array:
        x = np.pad(x, [(0, 0), (0, 0), *self.pads], constant_values=value)
        return np.pad(x, [(0, 0), (0, 0), *self.overhangs], constant_values=beyond)

    def views(self, padded: Array, extents: Sequence[int] = ()) -> Iterator[tuple[Any, Array]]:
        """For each tap, the elements that it meets."""
        for tap in np.ndindex(self.taps):
            axes = zip(tap, self.dilations, extents or self.extents, self.strides)
            window: Any = (slice(i * gap, i * gap + (n - 1) * s + 1, s) for i, gap, n, s in axes)
            yield tap, padded[..., *window]


def _along(values: Array | None, axis: int, x: Array) -> Any:
    """One value, or one for each index along an axis of x."""
    if values is None:
        return 0.0
    return (
        np.asarray(values, np.float64).reshape([-1] + [1] * (x.ndim - axis % max(x.ndim, 1) - 1))
        if values.size > 1
        else float(values.item())
    )


def convolve(attrs: Attrs, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """One matrix product for each tap of the filter."""
    groups, windows = attrs.get("group", 1), Windows(attrs, x.shape[2:], weight.shape[2:])
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    total = np.zeros((len(x), groups, filters.shape[1], math.prod(windows.extents)))
    for tap, pixels in windows.views(windows.padded(x)):
        pixels = pixels.reshape(len(x), groups, weight.shape[1], total.shape[-1])
        total += np.ascontiguousarray(filters[..., *tap]) @ pixels
    total = total.reshape(len(x), len(weight), *windows.extents)
    return total if bias is None else total + bias.reshape(len(weight), *[1] * (x.ndim - 2))


def _convolve_back(attrs: Attrs, x: Array, weight: Array, bias: Array | None = None) -> Array:
    if "output_shape" in attrs or attrs.get("auto_pad", b"").startswith(b"SAME"):
        raise NotImplementedError
    groups, rank, taps = attrs.get("group", 1), x.ndim - 2, weight.shape[2:]
    windows = Windows(attrs, [2**30] * rank, taps)
    axes = zip(
        x.shape[2:], windows.strides, windows.reaches, attrs.get("output_padding", [0] * rank)
    )
    whole = [(n - 1) * step + reach + more for n, step, reach, more in axes]
    total = np.zeros((len(x), groups * weight.shape[1], *whole))
    filters = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    pixels = x.reshape(len(x), groups, filters.shape[2], math.prod(x.shape[2:]))
    for tap, target in windows.views(total, x.shape[2:]):
        target += (np.ascontiguousarray(filters[..., *tap]) @ pixels).reshape(target.shape)
    total = total[..., *(slice(a, n - b) for (a, b), n in zip(windows.pads, whole))]  # type: ignore[arg-type]
    return total if bias is None else total + bias.reshape(total.shape[1], *[1] * rank)


def _max_pool(attrs: Attrs, x: Array) -> Array:
    windows, wide = Windows(attrs, x.shape[2:], attrs["kernel_shape"]), x.astype(np.float64)
    views = (view for _, view in windows.views(windows.padded(wide, -np.inf, -np.inf)))
    return functools.reduce(np.maximum, views).astype(x.dtype)


def _average_pool(attrs: Attrs, x: Array) -> Array:
    windows = Windows(attrs, x.shape[2:], attrs["kernel_shape"])
    counted = windows.padded(np.ones((1, 1, *x.shape[2:])), attrs.get("count_include_pad", 0))
    total, count = (sum(view for _, view in windows.views(y)) for y in (windows.padded(x), counted))
    return np.asarray(total / count)


def _lp_pool(attrs: Attrs, x: Array) -> Array:
    windows, p = Windows(attrs, x.shape[2:], attrs["kernel_shape"]), attrs.get("p", 2)
    return np.asarray(sum(y for _, y in windows.views(windows.padded(np.abs(x) ** p))) ** (1 / p))


def _global_lp_pool(attrs: Attrs, x: Array) -> Array:
    """With the plain powers, whose overflow is no fault of a kernel."""
    p, axes = attrs.get("p", 2), tuple(range(2, x.ndim))
    return np.asarray((np.abs(x) ** p).sum(axes, keepdims=True) ** (1 / p))


def _softmax(attrs: Attrs, x: Array, log: bool = False) -> Array:
    """Before opset 13, it runs over all axes from `axis` on."""
    is_old = attrs["opset"] < 13
    first = range(x.ndim)[attrs.get("axis", 1 if is_old else -1)]
    axes = tuple(range(first, x.ndim if is_old else first + 1))
    x = x - x.max(axes, keepdims=True, initial=-np.inf)
    total = (powers := np.exp(x)).sum(axes, keepdims=True)
    return np.asarray(x - np.log(total) if log else powers / total)


def _batch_norm(attrs: Attrs, x: Array, *statistics: Array) -> Array:
    if attrs.get("training_mode"):
        raise NotImplementedError
    gain, bias, mean, variance = (y.reshape(x.shape[1], *[1] * (x.ndim - 2)) for y in statistics)
    return np.asarray((x - mean) / np.sqrt(variance + attrs.get("epsilon", 1e-5)) * gain + bias)


def _erf(attrs: Attrs, x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), np.float64, x.size).reshape(x.shape)


def _gelu(attrs: Attrs, x: Array) -> Array:
    if attrs.get("approximate") == b"tanh":
        return np.asarray(x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x * x * x))))
    return np.asarray(x / 2 * (1 + _erf(attrs, np.asarray(x / 2**0.5))))


def _gemm(attrs: Attrs, a: Array, b: Array, c: Array | None = None) -> Array:
    if not (a.ndim == b.ndim == 2 and a.dtype.kind == "f"):
        raise NotImplementedError
    product = _product(a.T if attrs.get("transA") else a, b.T if attrs.get("transB") else b)
    added = 0 if c is None else np.broadcast_to(c, product.shape) * attrs.get("beta", 1)
    return np.asarray(attrs.get("alpha", 1) * product + added)


def _matmul(attrs: Attrs, a: Array, b: Array) -> Array:
    if b.ndim != 2 or a.ndim < 2:
        return np.asarray(a @ b)
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    return _product(rows, b).reshape(*a.shape[:-1], b.shape[1])


def _product(a: Array, b: Array) -> Array:
    """A narrower `b` is widened a few columns at a time, since it may be a huge weight."""
    if a.dtype == b.dtype or not b.size:
        return np.asarray(a @ b)
    blocks = np.array_split(b, min(-(-b.size // WIDENED_AT_ONCE), b.shape[1]), axis=1)
    return np.concatenate([a @ block.astype(a.dtype) for block in blocks], axis=1)


def spread(attrs: Attrs, values: Array | None, x: Array) -> Any:
    """A quantiser's scales or zero points, for each element of x."""
    axis, block = attrs.get("axis", 1), attrs.get("block_size", 0)
    if values is None or not block:
        return _along(values, axis, x)
    return values.astype(np.float64).take(np.arange(x.shape[axis]) // block, axis)


def _dequantize(attrs: Attrs, x: Array, scale: Array, zero: Array | None = None) -> Array:
    return np.asarray((x.astype(np.float64) - spread(attrs, zero, x)) * spread(attrs, scale, x))


def _quantize(attrs: Attrs, x: Array, scale: Array, zero: Array | None = None) -> Array:
    """onnx.reference lets a value past 2^31 steps wrap."""
    named = ONNX_DTYPES.get(attrs.get("output_dtype") or ONNX_CODES["uint8"], "float32")
    if (dtype := numpy_dtype(named) if zero is None else zero.dtype).kind not in "iu":
        raise NotImplementedError
    ends = np.iinfo(dtype)
    steps = np.rint(x / spread(attrs, scale, x)) + spread(attrs, zero, x)
    return np.asarray(steps.clip(ends.min, ends.max).astype(ends.dtype))


def _matmul_integer(attrs: Attrs, a: Array, b: Array, *zeros: Array | None) -> Array:
    a_zero, b_zero = (*zeros, None, None)[:2]
    if any(zero is not None and zero.ndim > 1 for zero in zeros):
        raise NotImplementedError
    total = _matmul(
        attrs, a - np.float64(_along(a_zero, -2, a)), b - np.float64(_along(b_zero, -1, b))
    )
    return np.rint(total).astype(np.int32)


def _convolve_integer(attrs: Attrs, x: Array, weight: Array, *zeros: Array | None) -> Array:
    x_zero, zero = (*zeros, None, None)[:2]
    total = convolve(
        attrs, x - np.float64(_along(x_zero, 1, x)), weight - np.float64(_along(zero, 0, weight))
    )
    return np.rint(total).astype(np.int32)


def _requantised(real: Array, scale: Array, zero: Array) -> Array:
    ends = np.iinfo(zero.dtype)
    return (np.rint(real / scale) + zero).clip(ends.min, ends.max).astype(zero.dtype)


def _quantised_convolution(attrs: Attrs, x: Array, *rest: Array) -> Array:
    x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = rest
    total = _convolve_integer(attrs, x, weight, x_zero, weight_zero)
    total = total + _along(next(iter(bias), None), 1, total)
    return _requantised(total * x_scale * _along(weight_scale, 1, total), scale, zero)


def _quantised_matmul(attrs: Attrs, a: Array, *rest: Array) -> Array:
    a_scale, a_zero, b, b_scale, b_zero, scale, zero = rest
    if zero.dtype.kind not in "iu":
        raise NotImplementedError
    total = _matmul_integer(attrs, a, b, a_zero, b_zero)
    return _requantised(total * _along(a_scale, -2, a) * _along(b_scale, -1, b), scale, zero)


FAST_NODES: dict[str, Callable[..., Array]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": convolve,
    "ConvInteger": _convolve_integer,
    "ConvTranspose": _convolve_back,
    "DequantizeLinear": _dequantize,
    "Erf": _erf,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalLpPool": _global_lp_pool,
    "LogSoftmax": functools.partial(_softmax, log=True),
    "LpPool": _lp_pool,
    "MatMul": _matmul,
    "MatMulInteger": _matmul_integer,
    "MaxPool": _max_pool,
    "QLinearConv": _quantised_convolution,
    "QLinearMatMul": _quantised_matmul,
    "QuantizeLinear": _quantize,
    "Softmax": _softmax,
}
