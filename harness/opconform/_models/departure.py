"""Finding where a graph departs from another model that should compute the same.

A tensor has a twin if the other model computes the same values anywhere, within rounding. Names and
order need not agree.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opconform._verdict import Sketch

from .graph import ModelGraph, writes

TWIN_SCALES = 4  # How many of its error scales a tensor may be from its twin.
NEAR_SHARE = 0.3  # Of its size: a tensor that is this close is what it was meant to be.


class Departure(NamedTuple):
    """The first node that is wrong, and the other model's keys of what it should have given."""

    node: int | None  # Its position.
    meant: Mapping[str, str]
    shares: Mapping[int, float]  # By node: the distance to the nearest tensor, over a twin's.


def find_departure(
    graph: ModelGraph,
    ours: Mapping[str, Sketch],
    scales: Mapping[str, float],
    theirs: Mapping[str, Sketch],
    wrong_outputs: Sequence[str],
) -> Departure:
    def share(name: str, other: str) -> float:
        distance = ours[name].distance(theirs[other])
        return distance and distance / max(TWIN_SCALES * scales[name], 1e-300)

    nearest = {
        name: min(theirs, key=lambda key: x.distance(theirs[key])) for name, x in ours.items()
    }
    shares = {name: share(name, other) for name, other in nearest.items()}
    agree = {
        name
        for name in ours.keys() & theirs.keys()
        if ours[name].shape == theirs[name].shape and share(name, name) <= 1
    }
    suspects = [
        i
        for i in graph.needed_for(wrong_outputs)
        if not ours.keys().isdisjoint(graph.nodes[i].output)
    ]
    made = {i: [x for x in writes(graph.nodes[i]) if x in ours] for i in suspects}
    by_node = {i: max(shares[name] for name in names) for i, names in made.items()}
    # Where the names line up, as between two versions of one file, they say it exactly.
    first = next((i for i in suspects if not agree.issuperset(made[i])), None)
    if first is not None and theirs.keys() >= {*made[first]} and theirs.keys() >= ours.keys():
        return Departure(first, {name: name for name in made[first]}, by_node)
    # A tensor with no twin may be a step that the other model lacks. Then a later one has a twin.
    twins = [name for name, x in ours.items() if shares[name] <= 1 and not x.is_uniform]
    cleared = set(graph.needed_for(twins))
    first = next((i for i in suspects if i not in cleared and by_node[i] > 1), None)
    meant = {
        name: nearest[name]
        for name in (made[first] if first is not None else ())
        if ours[name].distance(theirs[nearest[name]])
        < NEAR_SHARE * np.linalg.norm(ours[name].numbers)
    }
    return Departure(first, meant, by_node)
