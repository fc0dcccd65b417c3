"""The standard ONNX nodes, for every runtime that reads ONNX, and ONNX Runtime's limits."""

from opconform import Case, KnownFailure, Unsupported

from .._versions import ONNXRUNTIME

ORT = "onnxruntime_builtin"


def not_in_onnx(op: str, *dtypes: str) -> Unsupported:
    return Unsupported(
        "onnx", op, "the standard node, at the opset used, does not take this dtype", dtypes=dtypes
    )


def no_ort_kernel(op: str, *dtypes: str) -> Unsupported:
    return Unsupported(ORT, op, "it has no CPU kernel for this dtype", dtypes=dtypes)


def fixed_extent(dialect: str, op: str, attribute: str, input: str, axis: int) -> Unsupported:
    """For a node that takes an input's extent as an attribute, and so takes no other."""

    def changes(case: Case) -> bool:
        return len({step[input].shape[axis : axis + 1] for step in (case, *case.history)}) > 1

    return Unsupported(dialect, op, f"a node has one {attribute}", when=changes)


def refuses_short_tables(backend: str) -> KnownFailure:
    """For the standard RotaryEmbedding node and for ONNX Runtime's own."""
    return KnownFailure(
        backend,
        "rotary_embedding",
        "it refuses tables with fewer rows than there are tokens, though each position is in range",
        when=lambda case: len(case["cos"]) < case["input"].shape[2],
        pinned={"input": [[[[1, 2], [3, 4]]]], "cos": [[1]], "sin": [[0]], "positions": [[0, 0]]},
        versions=ONNXRUNTIME,
    )
