from typing import Any

import numpy as np

from opconform import Arithmetic, Graph, Unsupported, implements, register

from . import ORT, fixed_extent, no_ort_kernel, not_in_onnx, refuses_short_tables


@implements("onnx", "attention")
def attention(
    graph: Graph,
    query: str,
    key: str,
    value: str,
    mask: str,
    bias: str,
    *,
    scale: float,
    causal: str,
    window: int,
    softcap: float,
    **options: Any,
) -> str:
    graph.opset = 23
    term = as_one_term(graph, mask, bias) if bias else mask
    if term:  # Runtimes broadcast only its first two axes.
        term = graph.node("Expand", term, lengths(graph, query, key))
    options |= {"scale": scale} if scale else {}
    is_causal = int(causal == "top_left")
    return graph.node(
        "Attention", query, key, value, term, is_causal=is_causal, softcap=softcap, **options
    )


def extent(graph: Graph, name: str, axis: int) -> str:
    return graph.node("Shape", name, start=axis, end=axis + 1)


def lengths(graph: Graph, query: str, key: str) -> str:
    return graph.node("Concat", extent(graph, query, 2), extent(graph, key, 2), axis=0)


def as_one_term(graph: Graph, mask: str, bias: str) -> str:
    """The bias, with -inf wherever the mask is false."""
    if not mask:
        return bias
    zero, hidden = (graph.constant(value, graph.dtype) for value in (0, -np.inf))
    return graph.node("Where", mask, bias or zero, hidden)


@implements("onnx", "rotary_embedding")
def rotary_embedding(
    graph: Graph, input: str, cos: str, sin: str, positions: str, *, interleaved: bool
) -> str:
    graph.opset = 23
    return graph.node(
        "RotaryEmbedding",
        *(input, cos, sin, positions),
        interleaved=int(interleaved),
        rotary_embedding_dim=2 * graph.shapes[cos][1],
    )


def only_top_left(dialect: str) -> Unsupported:
    return Unsupported(
        dialect,
        "attention",
        "without a cache, Attention-23 has no window and no bottom_right",
        when=lambda case: case["window"] >= 0 or case["causal"] == "bottom_right",
    )


register(
    not_in_onnx("rotary_embedding", "float64"),
    no_ort_kernel("rotary_embedding", "bfloat16"),
    no_ort_kernel("attention", "float64", "bfloat16"),
    fixed_extent("onnx", "rotary_embedding", "rotary_embedding_dim", "cos", 1),
    refuses_short_tables(ORT),
    Unsupported(
        ORT,
        "attention",
        "it needs at least one query and one key",
        when=lambda case: not (case["query"].size and case["key"].size),
    ),
    Arithmetic("onnx", "attention", "16bit_intermediates"),
    Arithmetic("onnx", "rotary_embedding", "16bit_intermediates"),
    Unsupported(
        "onnx",
        "rotary_embedding",
        "the standard node needs an even head size",
        when=lambda case: case["input"].shape[-1] % 2,
    ),
    only_top_left("onnx"),
)
