"""The catalogue's references, as those of the standard ONNX operators that are the same function.

One that raises NotImplementedError leaves the call to the harness's own.
"""

import math
from typing import Any

import numpy as np

from opconform import Array, implements, require

from ... import attention as _attention
from ... import (
    cross_entropy,
    deform_conv,
    grid_sample,
    instance_norm,
    interpolate,
    rms_norm,
    roi_align,
    rotary_embedding,
    topk,
)


def _only_if(condition: object) -> None:
    if not condition:
        raise NotImplementedError


@implements("reference", "onnx.RoiAlign")
def _roi_align(x: Array, rois: Array, images: Array, **attrs: Any) -> Array:
    _only_if(attrs["mode"] == "avg")
    require(attrs["sampling_ratio"] >= 0, "sampling_ratio must not be negative")
    return roi_align.reference(
        x,
        np.column_stack([images.astype(rois.dtype), rois]),
        **{
            x: attrs[x]
            for x in ("output_height", "output_width", "spatial_scale", "sampling_ratio")
        },
        pool_mode="avg",
        aligned=attrs["coordinate_transformation_mode"] == "half_pixel",
    )


@implements("reference", "onnx.GridSample")
def _grid_sample(x: Array, grid: Array, *, mode: str, opset: int, **attrs: Any) -> Array:
    _only_if(x.ndim == 4 and mode != "cubic" and x.dtype.kind == "f")
    return grid_sample.reference(x, grid, mode=mode.replace("linear", "bilinear"), **attrs)


@implements("reference", "onnx.DeformConv")
def _deform_conv(
    x: Array, weight: Array, offset: Array, bias: Any, mask: Any, **attrs: Any
) -> Array:
    pads = attrs["pads"] or [0] * 4
    _only_if(x.ndim == 4 and pads[:2] == pads[2:])
    return deform_conv.modulated_reference(
        *(x, offset, mask, weight, bias),
        stride=attrs["strides"] or [1, 1],
        padding=pads[:2],
        dilation=attrs["dilations"] or [1, 1],
        groups=attrs["group"],
        deform_groups=attrs["offset_group"],
    )


@implements("reference", "onnx.InstanceNormalization")
def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float, opset: int) -> Array:
    return instance_norm.reference(x, scale, bias, eps=epsilon)


@implements("reference", "onnx.RMSNormalization")
def _rms_norm(x: Array, scale: Array, *, axis: int, epsilon: float, **_: Any) -> Array:
    shape = x.shape[range(x.ndim)[axis] :]
    rows, weight = x.reshape(-1, math.prod(shape)), np.broadcast_to(scale, shape).ravel()
    return rms_norm.reference(rows, weight, eps=epsilon, weight_offset=0)[0].reshape(x.shape)


@implements("reference", "onnx.SoftmaxCrossEntropyLoss")
def _cross_entropy(scores: Array, labels: Array, weights: Any, **attrs: Any) -> list[Array]:
    require(labels.shape == (len(scores), *scores.shape[2:]), "the labels do not fit")
    ignored, reduction = attrs["ignore_index"], attrs["reduction"]
    loss = cross_entropy.reference(
        np.moveaxis(scores, 1, -1).reshape(-1, scores.shape[1]),
        labels.ravel(),
        weights,
        ignore_index=-(2**31) if ignored is None else ignored,
        label_smoothing=0,
        reduction=reduction,
    )
    shifted = scores - scores.max(1, keepdims=True)
    log_softmax = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return [loss.reshape(labels.shape) if reduction == "none" else loss, log_softmax]


@implements("reference", "onnx.RotaryEmbedding")
def _rotary_embedding(x: Array, cos: Array, sin: Array, positions: Any, **attrs: Any) -> Array:
    _only_if(x.ndim == 4 and positions is not None)
    require(2 * cos.shape[-1] == (attrs["rotary_embedding_dim"] or x.shape[3]), "cos does not fit")
    return rotary_embedding.reference(x, cos, sin, positions, interleaved=attrs["interleaved"])


@implements("reference", "onnx.Attention")
def _attend(query: Array, key: Array, value: Array, term: Any, *cache: Any, **attrs: Any) -> Array:
    has_window = any(attrs.get(f"{side}_window_size", -1) != -1 for side in ("left", "right"))
    _only_if(query.ndim == 4 and attrs["outputs"] == 1 and not has_window)
    _only_if(all(x is None for x in cache) and attrs["scale"] != 0)
    _only_if(term is None or term.shape[-1] == key.shape[2])
    term = term if term is None else term[(None,) * (4 - term.ndim)]
    mask, bias = (term, None) if term is None or term.dtype == bool else (None, term)
    return _attention.reference(
        query,
        key,
        value,
        mask,
        bias,
        scale=attrs["scale"] or 0,
        causal="top_left" if attrs["is_causal"] else "none",
        window=-1,
        softcap=attrs["softcap"],
    )[0]


@implements("reference", "onnx.TopK")
def _topk(x: Array, *, K: list[int], axis: int, largest: bool, **_: Any) -> tuple[Array, Array]:
    return topk.reference(x, k=K[0], dim=axis, largest=largest, sorted=True)


@implements("reference", "onnx.Resize")
def _resize(x: Array, *, sizes: Any, mode: str, **attrs: Any) -> Array:
    ends = attrs["coordinate_transformation_mode"]
    _only_if(x.ndim == 4 and x.dtype.kind == "f" and sizes and sizes[:2] == list(x.shape[:2]))
    _only_if(mode == "linear" and ends in ("half_pixel", "align_corners") and not attrs["axes"])
    _only_if(attrs["keep_aspect_ratio_policy"] == "stretch" and not attrs["antialias"])
    return interpolate.reference(
        x, size=sizes[2:], scale_factor=None, mode="bilinear", align_corners=ends != "half_pixel"
    )
