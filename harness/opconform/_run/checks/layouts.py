"""The layouts check: tensors that are not contiguous."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from opconform._backends.buffers import place
from opconform._cases.corpus import Corpus
from opconform._spec import Array, Case, InvalidInput, Operator, widen
from opconform._spec.case import LATER_COTANGENT
from opconform._spec.requests import LAYOUTS

from .check import Check

COMPILED_STEP = 3  # A kernel that compiles for each layout gets one case of so many.


def with_layouts(corpus: Corpus, case: Case) -> Case:
    """Each tensor is laid out on its own, and often only one of them is not contiguous."""
    rng = np.random.default_rng([case.seed, 2])
    names = list(case.tensors)
    chosen = names if rng.random() < 0.5 else [names[rng.integers(len(names))]]
    layouts = {name: LAYOUTS[rng.integers(len(LAYOUTS))] for name in chosen}
    for name in [name for name in layouts if layouts[name] == "broadcast"]:
        if (constant := _constant_along_an_axis(corpus, case, name, rng)) is None:
            layouts[name] = "sliced"
        else:
            case = constant
    return replace(case, layouts=layouts)


def _constant_along_an_axis(
    corpus: Corpus, case: Case, name: str, rng: np.random.Generator
) -> Case | None:
    """None where that would make the case invalid or singular, or mean another output shape."""
    tensor = case.tensors[name]
    axes = [axis for axis, extent in enumerate(tensor.shape) if extent > 1]
    if not axes or not tensor.size or name in corpus.op.output_dtypes(case):
        return None
    if name in corpus.op.structured_inputs:
        return None
    axis = axes[rng.integers(len(axes))]
    # Integers may be the extents of an output, which must not grow without bounds.
    first: Array = (
        tensor.min(axis, keepdims=True) if tensor.dtype.kind == "i" else tensor.take([0], axis)
    )
    constant = np.broadcast_to(first, tensor.shape).copy()
    if name == "cotangent":
        return replace(case, cotangent=constant)
    if name not in case.inputs:
        later = {**case.later_cotangents, name.removeprefix(LATER_COTANGENT): constant}
        return replace(case, later_cotangents=later)
    # Mixing up the columns of an exact case could spoil what made it exact.
    changed = replace(case.with_values(**{name: constant}), exact=False)
    try:
        new, old = (
            [(x.shape, x.is_finite) for x in corpus.judge.outlines(c)] for c in (changed, case)
        )
    except InvalidInput:
        return None
    compared = None if case.later_cotangents else 1
    return changed if new[:compared] == old[:compared] else None


def refuses_layouts(op: Operator, case: Case) -> bool:
    """Whether the reference itself raises on them, as one that calls `view` does."""
    laid_out = {
        name: place(widen(x), case.layouts.get(name)).view for name, x in case.inputs.items()
    }
    try:
        op.reference(*op.arguments(laid_out), **case.attrs)
    except InvalidInput:
        return True
    return False


def _affordable(corpus: Corpus) -> Iterable[Case]:
    cost = corpus.op.guesses and corpus.op.guesses.cost
    return corpus.sample(COMPILED_STEP if cost and cost.compiles_for_layouts else 1)


LAYOUTS_CHECK = Check("layouts", with_layouts, _affordable, optional=True)
