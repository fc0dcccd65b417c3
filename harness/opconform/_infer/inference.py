"""The signature that a reference shows for one example.

At first each axis is a symbol of its own. Trying the reference then shows which must be one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opconform._cases.signatures.attributes import Follows
from opconform._cases.signatures.integers import Integers, Parts
from opconform._cases.signatures.signature import Signature
from opconform._cases.signatures.sizes import LEADING, Size, Sizes, symbol
from opconform._spec import Array

from .attributes import with_attributes
from .example import Example, Hints, Place
from .meanings import values_of_inputs
from .probes import Prober, Shapes
from .reference import same_results
from .ties import Tie, TieFinder

LONGEST = 2**17


def infer_signature(prober: Prober, hints: Hints) -> Signature:
    example, names = prober.example, prober.example.symbols
    values, only_grows = values_of_inputs(prober, hints)
    # Offsets have one element more than there are parts, and it is the parts that others share.
    extra = {Place(n, 0) for n, x in values.items() if isinstance(x, Parts) and x.from_zero}
    given = {place: size - (place in extra) for place, size in example.sizes.items()}
    shapes = {
        name: tuple(symbol(names[x], int(x in extra)) for x in example.axes if x.name == name)
        for name in example.present
    }
    draft = Signature(shapes, values, dict(_sizing_attributes(example)))

    def result_shapes(sizes: Mapping[Place, int]) -> Shapes | None:
        return prober.result_shapes(prober.plain(draft, {names[x]: n for x, n in sizes.items()}))

    free = [place for place in given if not hints.why_fixed(example, place)]
    finder = TieFinder(given, example.axes, free, result_shapes)
    ties = {
        tie: names[min(tie.units, key=list(given).index)]
        for tie in finder.find(hints.scratch(example))
    }
    signature = _with_ties(draft, ties, given, example)
    counts = {name: tie.given for tie, name in ties.items()}
    small = {name: min(tie.given, tie.count_in(finder.sizes)) for tie, name in ties.items()}
    for name in values:
        signature = _with_true_limit(signature, name, prober, counts, small)
    if only_grows:
        growing = {x: range(n, n + LONGEST) for x, n in counts.items() if x in signature.symbols}
        signature = replace(signature, extents=growing)
    # Neither so small that an attribute has no effect, nor as large as the example may be.
    tries = [{name: min(n, 5) for name, n in small.items()}, small][only_grows * 2 :]
    sizes = next((x for x in tries if prober.is_valid(prober.plain(signature, x))), counts)
    signature = with_attributes(signature, prober, hints, sizes, counts)
    signature = _with_ranks(signature, prober, hints, sizes)
    return replace(signature, constants=hints.constants or None)


def _sizing_attributes(example: Example) -> Iterator[tuple[str, list[object] | Follows]]:
    """Each attribute with its one value, in which any whole number may yet be a size."""
    names = example.symbols
    for name, value in example.attrs.items():
        places = [Place(name, i) for i in range(len(value))] if isinstance(value, list) else []
        if any(place in names for place in places) and all(type(x) is int for x in value):
            sizes = (symbol(names[x]) if x in names else Size(n) for x, n in zip(places, value))
            yield name, Follows(tuple(sizes))
        else:
            yield name, [value]


def _with_ties(
    draft: Signature, ties: Mapping[Tie, str], given: Mapping[Place, int], example: Example
) -> Signature:
    sizes = {place: Size(n) for place, n in given.items() if place.position is not None}
    for tie, name in ties.items():
        symbols = (name, ties[tie.times]) if tie.times else (name,)
        sizes |= {place: Size(unit, symbols) for place, unit in tie.units.items()}
        sizes |= dict.fromkeys(tie.broadcast, Size(1, symbols, or_one=True))
    tied = draft.renamed({example.symbols[place]: size for place, size in sizes.items()})
    attrs = dict(tied.attrs) | {x.name: Follows(n) for x, n in sizes.items() if x.position is None}
    for name, rule in attrs.items():
        if isinstance(rule, Follows) and not rule.symbols:
            attrs[name] = [example.attrs[name]]
    return replace(tied, attrs=attrs)


def _with_true_limit(
    signature: Signature, name: str, prober: Prober, counts: Sizes, small: Sizes
) -> Signature:
    """Of the sizes that equal an input's limit in the example, keeps those that are its limit.

    Several that are, as the pools of keys and of values, become one.
    """
    values = signature.values[name]
    if not isinstance(values, Integers) or len(values.limit) < 2:
        return signature
    base = {**prober.example.attrs, **small}
    involved = {x for size in values.limit for x in size.symbols}

    def still_holds(size: Size) -> bool | None:
        """When all the others have grown. None if the reference does not take that."""
        doubled = {x: 2 * base[x] + 2 for x in involved - set(size.symbols)}
        sizes = signature.fitted({x: base[x] for x in (*small, *involved)} | doubled, [])
        if not prober.is_valid(call := prober.plain(signature, sizes)):
            return None
        assert call is not None
        beyond = (np.full_like(call.present[name], size.at(sizes) + n) for n in (1, 2))
        return same_results(
            *(prober.reference.results(call.with_inputs({name: x})) for x in beyond)
        )

    holds = {size: still_holds(size) for size in values.limit}
    kept = tuple(size for size in holds if holds[size] is not False) or values.limit
    signature = replace(signature, values={**signature.values, name: values.with_limit(kept)})
    sure = [size for size in kept if holds[size]]
    for other in sure[1:]:
        old, new = (
            set(x.symbols) - set(y.symbols) for x, y in ((other, sure[0]), (sure[0], other))
        )
        if len(old) == len(new) == 1 and counts.get(min(old), 0) == counts.get(min(new)):
            signature = signature.renamed({min(old): symbol(min(new))})
    return signature


def _with_ranks(signature: Signature, prober: Prober, hints: Hints, sizes: Sizes) -> Signature:
    """Makes `...` of the first axis, if the inputs that have it may gain or lose one."""
    first, call = next(iter(signature.shapes.values())), prober.plain(signature, sizes)
    if not (call and first and first[0].symbols) or hints.scratch(prober.example):
        return signature
    own = symbol(first[0].symbols[0])
    leading = [name for name, shape in signature.shapes.items() if shape[:1] == (own,)]
    others = [x for n, shape in signature.shapes.items() for x in shape[n in leading :]]
    others += [size for values in signature.values.values() for size in values.limit]
    used = [x for size in others if not size.or_one for x in size.symbols] + list(signature.extents)
    used += [
        x for rule in signature.attrs.values() if isinstance(rule, Follows) for x in rule.symbols
    ]
    if (
        str(own) in used
        or any(size.or_one and str(own) in size.symbols for size in others)
        or (len(first) < 2 and len(leading) > 1)
        or any(isinstance(signature.values[name], Parts) for name in leading)
        # Axes that were counted from the front would move.
        or any(axis >= 0 for name in leading for axis in hints.fixed_axes.get(name, ()))
    ):
        return signature
    if not (ranks := list(_harmless_ranks(prober, call, leading, len(first) > 1))):
        return signature
    return replace(signature.renamed({str(own): symbol(LEADING)}), ranks=[1, *ranks])


def _harmless_ranks(
    prober: Prober, call: Example, leading: Sequence[str], may_lose: bool
) -> Iterator[int]:
    """An axis of 1 must change no value, or the reference has taken it for another."""
    inputs = {name: call.present[name] for name in leading}
    single = {name: x[:1] for name, x in inputs.items()}
    pairs = {
        2: (inputs, {name: x[None] for name, x in inputs.items()}),
        0: (single, {name: np.asarray(x[0]) for name, x in inputs.items()}),
    }
    for rank in (2, 0)[: 1 + may_lose]:
        old, new = (prober.reference.results(call.with_inputs(x)) for x in pairs[rank])
        if old and new and len(old) == len(new) and all(map(_have_same_values, old, new)):
            yield rank


def _have_same_values(x: Array, y: Array) -> bool:
    return x.size == y.size and np.allclose(x.ravel(), y.ravel(), equal_nan=True)
