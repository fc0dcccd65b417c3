"""Drawing one call from a signature, and making it plainer until the reference takes it."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opconform._cases.draw import Draw
from opconform._cases.signatures.floats import Floats
from opconform._cases.signatures.signature import MINUS_INFINITY, TIES
from opconform._spec import FLOATS, Array, InvalidInput, is_float
from opconform._spec.dtypes import finfo
from opconform._spec.guesses import UNREAD_NAN

from .example import Example
from .extents import Counts
from .limits import Limits


def largest_in(dtype: str) -> float:
    return float(finfo(dtype).max) if dtype in FLOATS else math.inf


def varied(limits: Limits, counts: Counts, chosen: Mapping[str, int], draw: Draw) -> Example:
    """The boldest call that the reference takes. Corners that are given up lose their names."""
    variation = limits.variation
    signature, prober = variation.signature, variation.prober
    if counts != (counts := limits.nearest(counts)):
        draw._reached.clear()
    leading = _draw_leading(limits, counts, draw)
    sizes = variation.sizes(counts) | signature.draw_broadcasts(draw, limits.must_broadcast)
    sizes = signature.fitted(sizes, leading)
    shape_corners = list(draw._reached)
    usual = signature.plain_attrs(sizes, variation.example.attrs)
    attrs = signature.draw_attrs(draw, sizes, variation.example.attrs) | dict(chosen)
    for name in (name for name, x in attrs.items() if x in limits.refused_attrs.get(name, ())):
        attrs[name] = usual[name]
        draw._reached[:] = [x for x in draw._reached if not x.startswith(f"{name}_option")]
    call_corners = list(draw._reached)

    def attempts() -> Iterator[tuple[dict[str, Any], Mapping[str, Array], list[str]]]:
        with contextlib.suppress(InvalidInput):
            awkward = signature.draw_inputs(draw, sizes | attrs, leading)
            exact = _powers_of_two(limits, attrs) if TIES in draw._reached else {}
            yield attrs | exact, awkward, list(draw._reached)
            plain = signature.plain_inputs(draw.rng, sizes | attrs, leading)
            given = variation.example.present
            first = dict([next(iter(awkward.items()))])
            integers = {name: x for name, x in awkward.items() if not is_float(given[name])}
            for kept in [first] * (len(awkward) > 1) + [integers] * bool(integers):
                yield attrs, plain | kept, call_corners
            yield attrs, plain, call_corners
        with contextlib.suppress(InvalidInput):
            if attrs != usual:
                yield usual, signature.plain_inputs(draw.rng, sizes | usual, leading), shape_corners

    pools = [n for n, x in signature.values.items() if isinstance(x, Floats) and x.nan_if_unread]
    is_stale = bool(pools) and draw.corner(UNREAD_NAN, 0.25)
    for own_attrs, inputs, corners in attempts():
        call = _as_stored(prober.call(signature, sizes, own_attrs, inputs), draw)
        allowed = ["-inf"] * any(name.startswith(MINUS_INFINITY) for name in corners)
        if prober.is_valid(call, largest_in(draw.dtype), allowed):
            stale = prober.reference.with_unread_nan(call, pools) if is_stale else None
            draw._reached[:] = [x for x in corners if x != UNREAD_NAN] + [UNREAD_NAN] * bool(stale)
            draw.exact = TIES in corners
            return stale or call
    draw._reached.clear()
    small = variation.extents.small
    found = prober.plain(signature, variation.sizes(small), {}, variation.leading(small), draw.rng)
    found = found and _as_stored(found, draw)
    return found if found and prober.is_valid(found, largest_in(draw.dtype)) else variation.example


def _draw_leading(limits: Limits, counts: Counts, draw: Draw) -> list[int]:
    variation = limits.variation
    ranks = {f"{rank}_leading_axes": rank for rank in variation.other_ranks}
    rank = ranks.get((ranks and draw.one_corner(*ranks, chance=0.15)) or "", variation.rank)
    if rank in limits.refused_ranks:
        rank = variation.rank
        draw._reached.pop()
    return variation.leading(counts, rank, draw.choice(2, 3, 1) if rank > 1 else 1)


def _powers_of_two(limits: Limits, attrs: Mapping[str, Any]) -> dict[str, float]:
    """For the attributes that may be a scale. Any other would spoil the ties."""
    domains = limits.variation.signature.domains
    return {
        name: option
        for name, domain in domains.items()
        if isinstance(attrs[name], float) and isinstance(domain, list)
        for option in [*domain, attrs[name]]
        if option
        and math.frexp(option)[0] == 0.5
        and option not in limits.refused_attrs.get(name, ())
    }


def _as_stored(call: Example, draw: Draw) -> Example:
    """Rounded, in case that is what the reference refuses. An input may have a wider dtype."""

    def stored(array: Array) -> Array:
        rounded = draw.stored(array)
        return np.where(np.isfinite(rounded), rounded, array)

    floats = {name: x for name, x in call.present.items() if is_float(x) and draw.dtype in FLOATS}
    return call.with_inputs({name: stored(x) for name, x in floats.items()})
