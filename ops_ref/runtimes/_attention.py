"""A condition and an input for kernels that give NaN where a query sees no key."""

from opconform import Case

from ..attention import visible_keys

ONE_HIDDEN_KEY = {"query": [[[[1]]]], "key": [[[[1]]]], "value": [[[[1]]]], "mask": [[[[False]]]]}


def has_a_query_without_keys(case: Case) -> bool:
    mask, bias = case.inputs.get("mask"), case.inputs.get("bias")
    visible = visible_keys(case["query"], case["key"], mask, bias, case["causal"], case["window"])
    return not visible.any(axis=-1).all()
