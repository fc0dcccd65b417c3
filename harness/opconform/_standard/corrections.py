"""What ONNX's schemas and node tests do not show of an operator."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform._backends.onnx.fast_nodes import Windows
from opconform._backends.onnx.forms.resizing import axes_of
from opconform._spec import Case

Call = Mapping[str, Any]  # Inputs and attributes by name.

# The arguments of `signature`, and the `fixed` ones of an operator.
CORRECTIONS: dict[str, dict[str, Any]] = {
    "LSTM": {"fixed": ["input_forget"]},  # It is not said which gate follows the other.
    "ReverseSequence": {"fixed": ["batch_axis", "time_axis"]},
    "RoiAlign": {"fixed": ["rois", "batch_indices"]},
}


def _fits_its_filter(call: Call) -> bool:
    weight = call.get("W", call.get("w"))
    return weight is None or call["kernel_shape"] in (None, list(weight.shape[2:]))


def _has_whole_lengths(call: Call) -> bool:
    """Otherwise the text takes the scale from the lengths, and the node tests from the input."""
    lengths = [(x.size, x.scale * x.extent) for x in axes_of(call["X"].shape, call)]
    return all(
        size == length or (call["sizes"] and abs(size - length) < 1e-9) for size, length in lengths
    )


def _has_a_plain_mask(call: Call) -> bool:
    """One that is too short is padded from opset 24 on, but a width of 1 may also broadcast."""
    keys = sum(call[name].shape[-2] for name in ("K", "past_key") if name in call)
    width = call["attn_mask"].shape[-1] if "attn_mask" in call else keys
    needs_opset_24 = "nonpad_kv_seqlen" in call
    return bool(width == keys or (width > 1 and needs_opset_24))


# What the specification needs of a call and onnx.reference does not, by operator or by attribute.
CONDITIONS: dict[str, Callable[[Call], object]] = {
    "auto_pad": lambda x: x["auto_pad"] == "NOTSET" or x["pads"] is None,
    "kernel_shape": _fits_its_filter,
    "y_scale": lambda x: all((x[name] > 0).all() for name in x if name.endswith("_scale")),
    "weight": lambda x: "target" not in x or x["weight"].shape == x["input"].shape[1:2],
    "epsilon": lambda x: x["epsilon"] > 0,
    "Resize": lambda x: _has_whole_lengths(x) and not (x["antialias"] and x["mode"] == "nearest"),
    "Attention": lambda x: 0 <= x["qk_matmul_output_mode"] <= 3 and _has_a_plain_mask(x),
    # It is not said whether a position or each of its 16 pixels is moved to the border.
    "GridSample": lambda x: (
        (x["mode"], x["padding_mode"]) != ("cubic", "border") or abs(x["grid"]).max() <= 1
    ),
    "MaxPool": lambda x: x["outputs"] == 1 or np.unique(x["X"]).size == x["X"].size,
    "ReverseSequence": lambda x: (
        x["batch_axis"] != x["time_axis"]
        and x["sequence_lens"].shape == (x["input"].shape[x["batch_axis"]],)
        and x["sequence_lens"].max() <= x["input"].shape[x["time_axis"]]
    ),
    "GatherElements": lambda x: (
        np.delete(np.subtract(x["data"].shape, x["indices"].shape), x["axis"]) >= 0
    ).all(),
    "NonMaxSuppression": lambda x: x["boxes"].shape[-1] == 4,
    "write_indices": lambda x: x["write_indices"].min() >= 0,
    "TopK": lambda x: x["sorted"],
    "Split": lambda x: x["num_outputs"] in (None, x["outputs"]),
}


def is_defined(op_type: str, call: Call) -> bool:
    with contextlib.suppress(IndexError, ValueError):  # Its axes or ranks do not fit.
        return all(CONDITIONS[key](call) for key in (op_type, *call) if key in CONDITIONS)
    return False


# The oldest opset for some calls, by their attributes and the dtype of their first input.
NEEDED_OPSETS: dict[str, Callable[[Call, str], int]] = {
    # Only from here on is a window dropped that starts in the padding.
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), lambda attrs, _: 22 * attrs["ceil_mode"]),
    "Mod": lambda attrs, dtype: 28 if "float" in dtype and not attrs["fmod"] else 0,
}

# In these, ONNX's own definition or onnx.reference has steps or constants in float32.
NO_FLOAT64 = frozenset(
    "Attention Gelu GridSample GroupNormalization LayerNormalization RMSNormalization".split()  # noqa: SIM905
)

LEFT_OUT = {
    "BitCast": "its result is the bits of its input, and the reference gets float64",
    "ImageDecoder": "it takes image files",
}


def _counts_an_overhang(case: Case) -> bool:
    given = {name: x for name, x in case.attrs.items() if x is not None and name != "auto_pad"}
    windows = Windows(given, case["X"].shape[2:], case["kernel_shape"])
    return bool(case["count_include_pad"]) and any(after for _, after in windows.overhangs)


# Where ONNX contradicts itself, so that no backend is to blame. They cover its node tests too.
UNSETTLED: dict[str, dict[str, Callable[[Case], object]]] = {
    "Attention": {
        "onnx.reference applies the softcap to what is to be the raw product": lambda case: (
            case["outputs"] == 4 and case["softcap"] and not case["qk_matmul_output_mode"]
        )
    },
    "AveragePool": {
        "a node test counts what ceil_mode adds as padding, and the text does not": lambda case: (
            case["ceil_mode"] and case["auto_pad"] == "NOTSET" and _counts_an_overhang(case)
        )
    },
}
