"""What a kernel takes, found by changing one thing in an example at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from opconform._spec import Case
from opconform._spec.guesses import Arguments, Direction

from .example import Example, Sizes
from .extents import Counts
from .inference import Inference
from .ties import Tie

# The extents that are tried: small ones, those of blocks and of models, and some just past them.
LADDER = (
    *(1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 33, 48, 64, 65, 96, 128, 129, 192, 256, 259, 320),
    *(384, 512, 768, 1024, 1031, 2048, 4096, 4099, 8192, 32768, 65536, 65537),
)
SHOWN = 4


@dataclass
class Limits:
    """The extents, ranks and attributes that a kernel takes near one example.

    `taken` has only the ties in which it refuses some count.
    """

    inference: Inference
    taken: dict[Tie, list[int]] = field(default_factory=dict)
    equal: list[list[Tie]] = field(default_factory=list)  # It takes each group only at one extent.
    refused_ranks: list[int] = field(default_factory=list)
    refused_attrs: dict[str, list[Any]] = field(default_factory=dict)
    must_broadcast: list[Tie] = field(default_factory=list)

    @property
    def allows_one_shape(self) -> bool:
        ties = self.inference.extents.ties
        return bool(ties) and all(self.taken.get(tie) == [tie.given] for tie in ties)

    def nearest(self, counts: Counts) -> Counts:
        """The counts that it takes in place of these."""
        counts = counts | {
            x: max(map(counts.__getitem__, ties)) for ties in self.equal for x in ties
        }
        counts = self.inference.extents.within(counts, self.taken) if self.taken else counts
        return counts | {x: min(map(counts.__getitem__, ties)) for ties in self.equal for x in ties}

    def directions(self, case: Case) -> Iterator[Direction]:
        inference, example = self.inference, self.inference.example
        first = next(iter(example.present))
        change = case[first].ndim - example.present[first].ndim
        if change in self.refused_ranks:
            yield Direction(f"{first} with {case[first].ndim} axes", {first: 0})
        for name, values in self.refused_attrs.items():
            if case[name] in values:
                yield Direction(f"{name}={case[name]!r}", {name: None})
        places = {tie: next(x for x in tie.units if x in example.axes) for tie in self.taken}
        for group in ([places[tie] for tie in ties] for ties in self.equal if not change):
            if len({case[x.name].shape[x.position or 0] for x in group}) > 1:
                yield Direction(f"{example.label(group)} at unequal extents")
        for tie, taken in self.taken.items():
            place = places[tie]
            axis = (place.position or 0) + (change if place.name in inference.leading else 0)
            extents = [count * tie.units[place] for count in taken]
            if axis >= 0 and case[place.name].shape[axis] not in extents:
                label = f"{example.label([place])} at extents other than {_some(extents)}"
                yield Direction(label, {place.name: place.position})
        for place in (tie.broadcast[0] for tie in self.must_broadcast):
            if not change and case[place.name].shape[place.position] > 1:
                yield Direction(f"{example.label([place])} above 1", {place.name: place.position})


def find_limits(inference: Inference, kernel_takes: Callable[[Arguments], bool]) -> Limits:
    extents, limits = inference.extents, Limits(inference)

    def takes(
        sizes: Sizes, change: Callable[[Example], Example] = lambda call: call
    ) -> bool | None:
        """None where the reference does not take it either."""
        call = inference.plain_if_affordable(sizes)
        if call is None or not inference.is_valid(call := change(call)):
            return None
        return kernel_takes({**call.inputs, **call.attrs})

    def ladder(ties: list[Tie]) -> Iterator[int]:
        unit, given = ties[0].unit, ties[0].given
        counts = {-(-extent // unit) for extent in LADDER} | {given * n for n in (2, 3)}
        return (n for n in sorted(counts) if extents.affords_beside(base, ties, n))

    def answers(ties: list[Tie]) -> dict[int, bool | None]:
        return {n: takes(extents.sizes(base | dict.fromkeys(ties, n))) for n in ladder(ties)}

    # Each tie is first made as small as the kernel allows, so that the later calls are cheap.
    base = {tie: tie.given for tie in extents.ties}
    for tie in sorted(base, key=lambda tie: -tie.given * tie.unit):
        lower = (n for n in ladder([tie]) if 1 < n < tie.given)
        base[tie] = next((n for n in lower if takes(extents.sizes(base | {tie: n}))), tie.given)
    for tie in base:
        if False in (found := answers([tie])).values():
            limits.taken[tie] = sorted({tie.given, *filter(found.get, found)})
    # Equal extents that cannot move alone may move together, as the two lengths of self-attention.
    stuck: dict[tuple[int, int], list[Tie]] = {}
    for tie in (tie for tie, taken in limits.taken.items() if taken == [tie.given]):
        stuck.setdefault((tie.given, tie.unit), []).append(tie)
    for (given, _), group in stuck.items():
        for ties in [group, *map(list, itertools.combinations(group, 2))] * (len(group) > 1):
            found = answers(ties)
            if len(taken := sorted({given, *filter(found.get, found)})) > 1:
                limits.equal.append(ties)
                limits.taken |= dict.fromkeys(ties, taken)
                break
    sizes = extents.sizes(base)
    for name, values in inference.attributes.items():
        limits.refused_attrs[name] = [
            x for x in values if takes(sizes, _with_attrs({name: x})) is False
        ]
    for change in inference.rank_changes:
        if takes(sizes, lambda call, n=change: inference.with_rank(call, n)) is False:  # type: ignore[misc]
            limits.refused_ranks.append(change)
    for tie in (tie for tie in base if tie.broadcast):
        if takes(sizes | dict.fromkeys(tie.broadcast, base[tie])) is False:
            limits.must_broadcast.append(tie)
    return limits


def _with_attrs(attrs: Mapping[str, Any]) -> Callable[[Example], Example]:
    return lambda call: call.with_attrs(attrs)


def _some(extents: list[int]) -> str:
    if len(extents) <= SHOWN + 1:
        return ", ".join(map(str, extents))
    return f"{', '.join(map(str, extents[:SHOWN]))} ... {extents[-1]}"
