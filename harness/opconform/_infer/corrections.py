"""An inferred signature, with what the user's own says in place of its guesses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opconform._cases.signatures.signature import Signature
from opconform._cases.signatures.sizes import LEADING, Size, symbol
from opconform._spec import UsageError, is_float, require_known, widen

from .example import Example


class Misfit(UsageError):
    """A signature is not one of these examples."""


def fitting(own: Signature, examples: Sequence[Example]) -> list[bool]:
    """For each example, whether the signature has its shapes. One must."""
    try:
        for name in (*own.shapes, *own.values):
            require_known("input in the signature", name, examples[0].inputs)
        for name in own.attrs:
            require_known("attribute in the signature", name, examples[0].attrs)
    except UsageError as error:
        raise Misfit(str(error)) from None
    fits = [own.solve(x.shapes, x.attrs_among(own.symbols)) is not None for x in examples]
    if not any(fits):
        shapes = ", ".join(f"{name} {list(x)}" for name, x in examples[0].shapes.items())
        raise Misfit(f"the shapes in the signature fit no example. The first has {shapes}")
    return fits


def corrected(inferred: Signature, own: Signature, example: Example) -> Signature:
    """A symbol of the user's takes the place of the inferred one in the other inputs too."""
    shapes = {name: shape for name, shape in own.shapes.items() if name in example.present}
    left = replace(
        inferred,
        shapes={name: x for name, x in inferred.shapes.items() if name not in shapes},
        values={name: x for name, x in inferred.values.items() if name not in own.values},
        attrs={name: x for name, x in inferred.attrs.items() if name not in own.attrs},
    )
    names: dict[str, Size] = {}
    for name, shape in shapes.items():
        for old, new in _paired(inferred.shapes[name], shape, example.present[name].shape):
            if len(old.symbols) == 1 and not (old.or_one or new.or_one):
                factor, rest = divmod(new.factor - old.offset * (not new.symbols), old.factor)
                if not rest and (old.offset == new.offset or not new.symbols):
                    names.setdefault(old.symbols[0], Size(factor, new.symbols))
    left = left.renamed(names)
    values = {
        name: x.like(widen(array) if is_float(array) else np.asarray(array))
        for name, x in own.values.items()
        if (array := example.present.get(name)) is not None
    }
    merged = Signature(
        {name: {**left.shapes, **shapes}[name] for name in inferred.shapes},
        {name: {**left.values, **values}[name] for name in inferred.shapes},
        {**left.attrs, **own.attrs},
        {**left.extents, **own.extents},
        own.empty,
        own.long,
        own.ranks or (None if LEADING in own.symbols else inferred.ranks),
        inferred.constants if own.constants is None else own.constants,
    )
    symbols = merged.symbols
    merged = replace(
        merged,
        extents={n: x for n, x in merged.extents.items() if n in (*symbols, *own.extents)},
        ranks=merged.ranks if LEADING in symbols else None,
    )
    merged.require_consistent()
    return merged


def _paired(
    old: Sequence[Size], new: Sequence[Size], shape: Sequence[int]
) -> list[tuple[Size, Size]]:
    """The two sizes of each axis. Those that the user's `...` stands for keep the example's."""
    if len(old) != len(new):
        at = new.index(symbol(LEADING))
        covered = shape[at : len(shape) - len(new) + at + 1]
        new = [*new[:at], *map(Size, covered), *new[at + 1 :]]
    return list(zip(old, new))
