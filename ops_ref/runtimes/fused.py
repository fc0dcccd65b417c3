"""The backend onnxruntime_fused: the nodes that ONNX Runtime's optimisers put into transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform import (
    Arithmetic,
    Backend,
    Case,
    Graph,
    KnownFailure,
    OnnxRuntimeAdapter,
    Unsupported,
    implements,
    register,
)

from ._attention import ONE_HIDDEN_KEY, has_a_query_without_keys
from ._versions import ONNXRUNTIME
from .onnx import fixed_extent, refuses_short_tables
from .onnx.attention import as_one_term, extent, lengths
from .onnx.normalization import with_offset

FUSED = "onnxruntime_fused"
DOMAIN = "com.microsoft"


@implements(FUSED, "rms_norm")
def rms_norm(
    graph: Graph, input: str, weight: str, residual: str, *, eps: float, weight_offset: float
) -> tuple[str, str]:
    factor = with_offset(graph, weight, weight_offset)
    output, _, _, total = graph.node(
        "SkipSimplifiedLayerNormalization",
        *(input, residual, factor),
        outputs=4,
        domain=DOMAIN,
        epsilon=eps,
    )
    return output, total


@implements(FUSED, "rotary_embedding")
def rotary_embedding(
    graph: Graph, input: str, cos: str, sin: str, positions: str, *, interleaved: bool
) -> str:
    return graph.node(
        "RotaryEmbedding",
        *(input, positions, cos, sin),
        domain=DOMAIN,
        interleaved=int(interleaved),
        num_heads=graph.shapes[input][1],
        rotary_embedding_dim=2 * graph.shapes[cos][1],
    )


@implements(FUSED, "attention")
def attention(
    graph: Graph, query: str, key: str, value: str, mask: str, bias: str, **attrs: Any
) -> str:
    """GroupQueryAttention where it fits, and otherwise MultiHeadAttention."""
    term = as_one_term(graph, mask, bias)
    term = term and graph.node("Expand", term, lengths(graph, query, key))
    node = _group_query if _is_causal_self_attention(graph.shapes, attrs) else _multi_head
    output = node(graph, query, key, value, term, **attrs)
    by_head = graph.node("Reshape", output, graph.constant([0, 0, graph.shapes[query][1], -1]))
    return graph.node("Transpose", by_head, perm=[0, 2, 1, 3])


def _joined(graph: Graph, heads: str) -> str:
    by_token = graph.node("Transpose", heads, perm=[0, 2, 1, 3])
    return graph.node("Reshape", by_token, graph.constant([0, 0, -1]))


def _multi_head(graph: Graph, query: str, key: str, value: str, term: str, **attrs: Any) -> str:
    tensors = [_joined(graph, name) for name in (query, key, value)]
    options = {"num_heads": graph.shapes[query][1], "scale": attrs["scale"]}
    return graph.node("MultiHeadAttention", *tensors, "", "", term, domain=DOMAIN, **options)


def _group_query(graph: Graph, query: str, key: str, value: str, term: str, **attrs: Any) -> str:
    """The keys before the queries' own go in as its cache."""
    queries, keys = extent(graph, query, 2), extent(graph, key, 2)
    parts = graph.node("Concat", graph.node("Sub", keys, queries), queries, axis=0)
    cached, new = zip(*(graph.node("Split", x, parts, axis=2, outputs=2) for x in (key, value)))
    total = graph.cast(keys, "int32")
    last = graph.node("Sub", total, graph.constant(1, "int32"))
    return graph.node(
        "GroupQueryAttention",
        *(_joined(graph, name) for name in (query, *new)),
        *(*cached, graph.node("Expand", last, extent(graph, query, 0)), total, "", "", "", term),
        outputs=3,
        domain=DOMAIN,
        num_heads=graph.shapes[query][1],
        kv_num_heads=graph.shapes[key][1],
        local_window_size=attrs["window"] + (attrs["window"] >= 0),  # With the query's own key.
        scale=attrs["scale"],
        softcap=attrs["softcap"],
    )[0]


def _is_causal_self_attention(
    shapes: Mapping[str, tuple[int, ...]], attrs: Mapping[str, Any]
) -> bool:
    (batch, _, queries, size), (_, _, keys, value_size) = shapes["query"], shapes["value"]
    is_aligned = attrs["causal"] == "bottom_right" or (
        attrs["causal"] != "none" and queries == keys
    )
    # Several new tokens after a cache need a batch of one.
    fits = queries in (1, keys) or (batch == 1 and queries < keys)
    return is_aligned and fits and size == value_size and size % 8 == 0


def _fits_neither_node(case: Case) -> bool:
    if any(x.ndim != 4 for x in case.inputs.values()):
        return False
    if not all(x.size for x in case.inputs.values()):
        return True
    if _is_causal_self_attention({name: x.shape for name, x in case.inputs.items()}, case.attrs):
        return False
    is_grouped = case["query"].shape[1] != case["key"].shape[1]
    return bool(is_grouped or case["causal"] != "none" or case["softcap"])


register(
    Backend(FUSED, OnnxRuntimeAdapter(), [FUSED]),
    Arithmetic(FUSED, None, "16bit_intermediates"),
    *(
        Unsupported(
            FUSED, op, "it has no CPU kernel for this dtype", dtypes=["float64", "bfloat16"]
        )
        for op in ("attention", "rotary_embedding")
    ),
    Unsupported(FUSED, "rms_norm", "the node does not take this dtype", dtypes=["float64"]),
    Unsupported(
        FUSED,
        "rms_norm",
        "there is no bfloat16 Add for the weight's offset",
        dtypes=["bfloat16"],
        when=lambda case: case["weight_offset"],
    ),
    fixed_extent(FUSED, "rotary_embedding", "rotary_embedding_dim", "cos", 1),
    fixed_extent(FUSED, "rotary_embedding", "num_heads", "input", 1),
    fixed_extent(FUSED, "attention", "num_heads", "query", 1),
    fixed_extent(FUSED, "attention", "kv_num_heads", "key", 1),
    Unsupported(
        FUSED,
        "rms_norm",
        "the node needs a residual, and two or three axes",
        when=lambda case: "residual" not in case.inputs or case["input"].ndim not in (2, 3),
    ),
    Unsupported(
        FUSED,
        "attention",
        "only causal self-attention, on heads of a multiple of 8, may have groups or a softcap",
        when=_fits_neither_node,
    ),
    refuses_short_tables(FUSED),
    KnownFailure(
        FUSED,
        "rms_norm",
        "it divides by zero for an empty residual, and crashes",
        when=lambda case: not all(x.size for x in case.inputs.values()),
        pinned={"input": [[[1]]], "weight": [1], "residual": np.ones((0, 1, 1))},
        check="invalid",
        versions=ONNXRUNTIME,
    ),
    KnownFailure(
        FUSED,
        "attention",
        "a query whose keys are all hidden by the bias gives NaN, where the standard node gives 0",
        when=has_a_query_without_keys,
        pinned=ONE_HIDDEN_KEY,
        versions=ONNXRUNTIME,
    ),
)
