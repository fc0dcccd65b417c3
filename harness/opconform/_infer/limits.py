"""What a kernel takes, found by changing one thing in an example at a time."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opconform._spec import Case
from opconform._spec.guesses import Arguments, Direction

from .example import Example
from .extents import Counts, Symbol
from .variation import Variation

# The extents that are tried: small ones, those of blocks and of models, and some just past them.
LADDER = (
    *(1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 33, 48, 64, 65, 96, 128, 129, 192, 256, 259, 320),
    *(384, 512, 768, 1024, 1031, 2048, 4096, 4099, 8192, 32768, 65536, 65537),
)
SHOWN = 4


@dataclass
class Limits:
    """The extents, ranks and attributes that a kernel takes near one example.

    `taken` has only the symbols in which it refuses some count.
    """

    variation: Variation
    taken: dict[Symbol, list[int]] = field(default_factory=dict)
    equal: list[list[Symbol]] = field(
        default_factory=list
    )  # It takes each group only at one extent.
    refused_ranks: list[int] = field(default_factory=list)
    refused_attrs: dict[str, list[Any]] = field(default_factory=dict)
    must_broadcast: list[str] = field(default_factory=list)

    @property
    def allows_one_shape(self) -> bool:
        symbols = self.variation.extents.symbols
        return bool(symbols) and all(self.taken.get(symbol) == [symbol.given] for symbol in symbols)

    def nearest(self, counts: Counts) -> Counts:
        """The counts that it takes in place of these."""
        counts = counts | {
            x: max(map(counts.__getitem__, symbols)) for symbols in self.equal for x in symbols
        }
        counts = self.variation.extents.within(counts, self.taken) if self.taken else counts
        return counts | {
            x: min(map(counts.__getitem__, symbols)) for symbols in self.equal for x in symbols
        }

    def directions(self, case: Case) -> Iterator[Direction]:
        variation, example = self.variation, self.variation.example
        first = next(iter(example.present))
        sizes, rank = variation.counts_in({name: x.shape for name, x in case.inputs.items()})
        if rank in self.refused_ranks:
            yield Direction(f"{first} with {case[first].ndim} axes", {first: 0})
        for name, values in self.refused_attrs.items():
            if case[name] in values:
                yield Direction(f"{name}={case[name]!r}", {name: None})
        places = {x: next(iter(x.places)) for x in self.taken if x.places and x.name in sizes}
        for group in (symbols for symbols in self.equal if places.keys() >= set(symbols)):
            if len({sizes[symbol.name] for symbol in group}) > 1:
                yield Direction(f"{example.label([places[x] for x in group])} at unequal extents")
        for symbol, place in places.items():
            if sizes[symbol.name] not in (taken := self.taken[symbol]):
                extents = [symbol.places[place].at({**sizes, symbol.name: n}) for n in taken]
                label = f"{example.label([place])} at extents other than {_some(extents)}"
                yield Direction(label, {place.name: place.position})
        for axis in (axis for axis in self.must_broadcast if axis in sizes):
            name = variation.signature.broadcasts[axis]
            position = list(map(str, variation.signature.shapes[name])).index(axis)
            yield Direction(f"{name} axis {position} above 1", {name: position})


def find_limits(variation: Variation, kernel_takes: Callable[[Arguments], bool]) -> Limits:
    extents, limits = variation.extents, Limits(variation)

    def answer(call: Example | None) -> bool | None:
        """None where the reference does not take it either."""
        return kernel_takes(call.arguments) if call and variation.prober.is_valid(call) else None

    def takes(counts: Counts) -> bool | None:
        return answer(variation.plain(base | counts))

    def ladder(symbols: list[Symbol]) -> Iterator[int]:
        unit, given = symbols[0].unit, symbols[0].given
        counts = {-(-extent // unit) for extent in LADDER} | {given * n for n in (2, 3)}
        return (n for n in sorted(counts) if extents.affords_beside(base, symbols, n))

    def answers(symbols: list[Symbol]) -> dict[int, bool | None]:
        return {n: takes(dict.fromkeys(symbols, n)) for n in ladder(symbols)}

    # Each symbol is first made as small as the kernel allows, so that the later calls are cheap.
    base = {symbol: symbol.given for symbol in extents.symbols}
    for symbol in sorted(base, key=lambda symbol: -symbol.given * symbol.unit):
        lower = (n for n in ladder([symbol]) if 1 < n < symbol.given)
        base[symbol] = next((n for n in lower if takes({symbol: n})), symbol.given)
    for symbol in base:
        if False in (found := answers([symbol])).values():
            limits.taken[symbol] = sorted({symbol.given, *filter(found.get, found)})
    # Equal extents that cannot move alone may move together, as the two lengths of self-attention.
    stuck: dict[tuple[int, int], list[Symbol]] = {}
    for symbol in (symbol for symbol, taken in limits.taken.items() if taken == [symbol.given]):
        stuck.setdefault((symbol.given, symbol.unit), []).append(symbol)
    for (given, _), group in stuck.items():
        for symbols in [group, *map(list, itertools.combinations(group, 2))] * (len(group) > 1):
            found = answers(symbols)
            if len(taken := sorted({given, *filter(found.get, found)})) > 1:
                limits.equal.append(symbols)
                limits.taken |= dict.fromkeys(symbols, taken)
                break
    for name, domain in variation.signature.domains.items():
        others = (
            [x for x in domain if x != variation.example.attrs[name]]
            if isinstance(domain, list)
            else []
        )
        calls = [
            (x, variation.plain(base, {name: x})) for x in others if name not in variation.symbols
        ]
        limits.refused_attrs[name] = [x for x, call in calls if answer(call) is False]
    for rank in variation.other_ranks:
        if answer(variation.plain(base, rank=rank)) is False:
            limits.refused_ranks.append(rank)
    for axis in variation.signature.broadcasts:
        if answer(variation.plain(base, {}, None, **{axis: 1})) is False:
            limits.must_broadcast.append(axis)
    return limits


def _some(extents: list[int]) -> str:
    if len(extents) <= SHOWN + 1:
        return ", ".join(map(str, extents))
    return f"{', '.join(map(str, extents[:SHOWN]))} ... {extents[-1]}"
