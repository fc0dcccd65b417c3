"""The node tests in the installed onnx package, as JSON vectors of the catalogue's operators.

Each converter gives (inputs, attributes, first output), or None for a test that the operator's
specification does not cover. They only rename and reshape: every result is ONNX's own.
"""

import importlib
import math
import pkgutil

import numpy as np
import onnx
from onnx.backend.test.case import node as node_tests

from ops_ref._quantization import FORMATS, INTEGERS

# The tests of 1.19 expect the opposite order, which 1.24 has corrected.
CAPS_AFTER_THE_BIAS = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)


def split_heads(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attention(given, attrs, output):
    query, key, value, term, past_key, past_value, lengths = given[:7]
    window, causal = attrs.get("left_window_size", -1), bool(attrs.get("is_causal"))
    if (
        lengths is not None
        or attrs.get("right_window_size", -1) >= 0
        or (window >= 0 and not causal)
    ):
        return None
    if "softcap" in attrs and term is not None and CAPS_AFTER_THE_BIAS:
        return None
    query, output = (split_heads(x, attrs.get("q_num_heads")) for x in (query, output))
    key, value = (split_heads(x, attrs.get("kv_num_heads")) for x in (key, value))
    alignment = "top_left"
    if past_key is not None:
        if causal and key.shape[2] != query.shape[2]:
            return None  # Its diagonal meets neither corner.
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
        alignment = "bottom_right"
    inputs = {"query": query, "key": key, "value": value}
    if term is not None:
        inputs["mask" if term.dtype == bool else "bias"] = term[(None,) * (4 - term.ndim)]
    own = {name: attrs[name] for name in ("scale", "softcap") if name in attrs}
    return inputs, {**own, "causal": alignment if causal else "none", "window": window}, output


def rotary_embedding(given, attrs, output):
    input, cos, sin, positions = given[:4]
    if positions is None:  # Then each token has a row of its own.
        positions = np.arange(math.prod(cos.shape[:2])).reshape(cos.shape[:2])
        cos, sin = (x.reshape(positions.size, -1) for x in (cos, sin))
    input, output = (split_heads(x, attrs.get("num_heads")) for x in (input, output))
    pairs = attrs.get("rotary_embedding_dim", input.shape[3]) // 2
    inputs = {"input": input, "cos": cos[:, :pairs], "sin": sin[:, :pairs], "positions": positions}
    return inputs, {"interleaved": bool(attrs.get("interleaved"))}, output


def rms_norm(given, attrs, output):
    input, weight = given[:2]
    shape = (*input.shape[: attrs.get("axis", -1)], -1)
    inputs = {"input": input.reshape(shape), "weight": weight.ravel()}
    return inputs, {"eps": attrs.get("epsilon", 1e-5)}, output.reshape(shape)


def cross_entropy(given, attrs, output):
    logits, target, weight = given[:3]
    rows = np.moveaxis(logits, 1, -1).reshape(-1, logits.shape[1])
    inputs = {"logits": rows, "target": target.ravel().astype(np.int64), "weight": weight}
    return inputs, attrs, output.ravel() if attrs.get("reduction") == "none" else output


def on_a_grid(given, attrs, dtype):
    input, scale, zero_point = given[:3]
    block, axis, shape = [0] * input.ndim, attrs.get("axis", 1), [1] * input.ndim
    if size := attrs.get("block_size"):
        block, shape = [1] * input.ndim, scale.shape
        block[axis] = size
    elif scale.size > 1:
        block[axis], shape[axis] = 1, -1
    inputs = {"input": input, "scale": scale.reshape(shape)}
    if zero_point is not None and dtype in INTEGERS:  # That of a float8 is always 0.
        inputs["zero_point"] = zero_point.reshape(shape)
    return inputs, {"block": block}


def quantize_linear(given, attrs, output):
    if (dtype := output.dtype.name) not in FORMATS:
        return None
    inputs, own = on_a_grid(given, attrs, dtype)
    return inputs, {**own, "dtype": dtype}, output


def dequantize_linear(given, attrs, output):
    dtype = given[0].dtype.name
    return (*on_a_grid(given, attrs, dtype), output) if dtype in FORMATS else None


CONVERTERS = {
    "Attention": attention,
    "RotaryEmbedding": rotary_embedding,
    "RMSNormalization": rms_norm,
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
}


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def as_json(array):
    numbers = array if array.dtype.kind in "biu" else array.astype(float)
    return {"dtype": array.dtype.name, "shape": array.shape, "data": numbers.ravel().tolist()}


def vectors():
    """Gives the vectors, and the names of the tests that were left out."""
    # Importing a module makes its tests. onnx's own collector would import all of them.
    for found in pkgutil.iter_modules(node_tests.__path__):
        if any(kind.lower().startswith(found.name.replace("_", "")) for kind in CONVERTERS):
            importlib.import_module(f"{node_tests.__name__}.{found.name}")
    made, left_out = [], []
    for test in node_tests._NodeTestCases:
        node = test.model.graph.node[0]
        if "expanded" in test.name or node.op_type not in CONVERTERS:
            continue
        arrays, outputs = (map(as_array, values) for values in test.data_sets[0])
        given = [next(arrays) if name else None for name in node.input] + [None] * 7
        attrs = {x.name: x.s.decode() or onnx.helper.get_attribute_value(x) for x in node.attribute}
        convert = CONVERTERS[node.op_type]
        if (converted := convert(given, attrs, next(outputs))) is None:
            left_out.append(test.name)
            continue
        inputs, attrs, output = converted
        made.append(
            {
                "op": convert.__name__,
                "name": test.name,
                "source": f"onnx {onnx.__version__}",
                "inputs": {name: as_json(x) for name, x in inputs.items() if x is not None},
                "attrs": attrs,
                "outputs": {"output": as_json(output)},
            }
        )
        if output.itemsize == 2:
            # ONNX computed these in 16 bits, so they get two steps of the dtype. The others must
            # meet the derived bound, which is tighter than ONNX's own tolerance.
            made[-1]["atol"] = 2 * float(np.spacing(np.abs(output).max()))
        elif output.dtype == np.float32 and 0 < np.abs(output).max() < 1e-6:
            # The bound cannot tell so small a loss from 0, but ONNX's relative tolerance can.
            made[-1]["atol"] = test.rtol * float(np.abs(output).min())
    return made, left_out
