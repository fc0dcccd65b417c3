"""Finding out that a reference draws random numbers, and so has no one right result."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opconform._spec import Array, Case, DescriptionError, Operator, widen

from .reference import reference_outputs

TRIES = 3  # Two draws of a small mask may well be equal.
RANDOM = (
    "its reference draws random numbers, and so has no one right result. "
    "Draw the noise or the mask outside, and pass it as an input to both sides"
)


def require_repeatable(name: str, results: Callable[[], Sequence[Array]]) -> None:
    """Raises DescriptionError if the results follow the state of a random generator."""

    def with_seed(seed: int) -> Sequence[Array]:
        with _seeded(seed) as draws:
            found = results()
        if draws:  # With a seed of its own it repeats, but float64 gets other numbers than float32.
            raise DescriptionError(name, RANDOM)
        return found

    first = with_seed(0)
    for other in map(with_seed, range(1, TRIES)):
        if not all(map(_agree, first, other)):
            raise DescriptionError(name, RANDOM)


def require_repeatable_case(op: Operator, case: Case) -> None:
    require_repeatable(op.name, lambda: reference_outputs(op, case))


def _agree(one: Array, other: Array) -> bool:
    """A sum's last digits may depend on where its memory lies."""
    if one.shape != other.shape or np.array_equal(one, other, equal_nan=True):
        return one.shape == other.shape
    one, other = widen(one) * 1.0, widen(other) * 1.0
    size = np.abs(one).max(initial=0, where=np.isfinite(one))
    return np.allclose(one, other, rtol=0, atol=1e-9 * size, equal_nan=True)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[list[object]]:
    """Lists torch's draws. Fills its empty tensors, or an unwritten part would look random."""
    draws: list[object] = []
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            from opconform._torch_private import filling_empty_tensors

            from .steps.torch_steps import RandomDraws

            stack.enter_context(filling_empty_tensors())
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
            stack.enter_context(RandomDraws(draws))
        yield draws
