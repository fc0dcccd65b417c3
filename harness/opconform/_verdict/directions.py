"""Finding the elements of a gradient that look wrong, by differences along random directions.

One difference tests a whole group of elements, so every element is tested. The groups that agree
least are halved down to single elements, which are then judged like any other.
"""

from collections.abc import Callable

import numpy as np

from opconform._spec import Array

GROUPS, SMALLEST_GROUP, FOLLOWED = 16, 64, 4
LEAST_WEIGHT = 2.0**-10  # A smaller step would drown in float64's own rounding.

# Gives the slope along a direction, from either side.
Slopes = Callable[[Array], tuple[float, float]]


def suspects(
    slopes: Slopes, steps: Array, got: Array, among: Array, rng: np.random.Generator
) -> list[int]:
    """Flat indices into the gradient `got`, of those in `among`, which are in random order."""
    is_finite = np.isfinite(got[among])
    found, among = among[~is_finite][:FOLLOWED].tolist(), among[is_finite]
    sizes = np.abs(got[among])
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    # Large elements get short steps, or their rounding would hide a small one that is wrong.
    weights = np.clip(typical / np.maximum(sizes, typical), LEAST_WEIGHT, 1)
    moves = np.zeros(got.size)
    moves[among] = steps[among] * weights * rng.uniform(0.5, 1, among.size)
    moves *= rng.choice((-1, 1), got.size)

    def disagreement(group: Array) -> float:
        direction = np.zeros(got.size)
        direction[group] = moves[group]
        ahead, behind = slopes(direction)
        claimed = float(got[group] @ moves[group])
        # Across a kink the two sides differ, and anything between them may be right.
        excess = abs((ahead + behind) / 2 - claimed) - abs(ahead - behind)
        return excess if np.isfinite(excess) else -np.inf

    groups = (
        np.array_split(among, min(-(-among.size // SMALLEST_GROUP), GROUPS)) if among.size else []
    )
    scored = sorted(zip(map(disagreement, groups), groups), key=lambda pair: pair[0])
    for group in (group for excess, group in scored[-FOLLOWED:] if excess > 0):
        while group.size > 1:
            group = max(np.array_split(group, 2), key=disagreement)
        found.append(int(group[0]))
    return found
