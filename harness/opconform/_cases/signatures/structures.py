"""Structure in an example's floats that is no accident, and that a kernel may rely on.

Each is written as a function that gives any array that structure. An example has it if the
function leaves it as it is. It raises InvalidInput for a shape that cannot have it.
"""

from collections.abc import Callable

import numpy as np

from opconform._spec import Array, InvalidInput
from opconform._spec.errors import require

FEWEST_ELEMENTS = 6  # In fewer, any structure could be chance.
RANDOM_ARRAYS = 20  # A structure that one of these has too is chance, or trivial at this shape.


def _equal_halves(x: Array) -> Array:
    require(x.shape[-1] % 2 == 0, "it must have two halves")
    return np.tile(x[..., : x.shape[-1] // 2], 2)


def _equal_pairs(x: Array) -> Array:
    require(x.shape[-1] % 2 == 0, "it must have pairs")
    return x[..., ::2].repeat(2, -1)


def _symmetric(x: Array) -> Array:
    require(x.ndim > 1 and x.shape[-1] == x.shape[-2], "it must be square")
    return np.tril(x) + np.tril(x, -1).mT


def _triangle(keep: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def impose(x: Array) -> Array:
        require(x.ndim > 1, "it must be a matrix")
        return keep(x)

    return impose


def _probabilities(x: Array) -> Array:
    sizes = np.abs(x) + 1e-3 * ~x.any(-1, keepdims=True)
    return np.asarray(sizes / sizes.sum(-1, keepdims=True))


def _log_probabilities(x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, -1, keepdims=True))


STRUCTURES: dict[str, Callable[[Array], Array]] = {
    "with equal halves": _equal_halves,
    "in equal pairs": _equal_pairs,
    "symmetric": _symmetric,
    "lower triangular": _triangle(np.tril),
    "upper triangular": _triangle(np.triu),
    "with rows that sum to 1": _probabilities,
    "with rows whose exponentials sum to 1": _log_probabilities,
    "sorted": np.sort,
}


def structures_of(example: Array) -> tuple[str, ...]:
    if example.size < FEWEST_ELEMENTS or (example == example[..., :1]).all():
        return ()
    # The first matrices tell as much as all would.
    sample = example[(slice(2),) * max(example.ndim - 2, 0)]
    if sample.size > 2**16 and sample.ndim > 1:
        sample = sample[..., :64, : 64 if sample.shape[-1] == sample.shape[-2] else None]
    rng = np.random.default_rng(0)
    return tuple(
        name
        for name, impose in STRUCTURES.items()
        if _has(sample, impose, "sum" in name)
        and not any(_has(rng.normal(size=sample.shape), impose) for _ in range(RANDOM_ARRAYS))
    )


def _has(array: Array, impose: Callable[[Array], Array], is_rounded: bool = False) -> bool:
    try:
        with np.errstate(all="ignore"):
            return np.allclose(impose(array), array, rtol=0.01 * is_rounded, atol=0)
    except InvalidInput:
        return False
