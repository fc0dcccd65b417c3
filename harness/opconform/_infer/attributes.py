"""Other values for the attributes of an example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .example import Example, Hints
from .reference import Reference, same_results

NONSENSE = "no_such_option"


def other_values(name: str, call: Example, reference: Reference, hints: Hints) -> list[Any]:
    """Those that the reference takes, if it heeds the attribute at all.

    One that it ignores, such as a block size, is the kernel's own business.
    """
    given, usual = call.attrs[name], reference.results(call)
    if usual is None:
        return []

    def results(value: Any) -> Any:
        found = reference.pure_results(call.with_attrs({name: value}), hints.updated)
        is_alike = (
            found is not None
            and [x.dtype for x in found] == [x.dtype for x in usual]
            and not any(np.isnan(x).all() > np.isnan(y).all() for x, y in zip(found, usual))
        )
        return found if is_alike else None

    candidates = [
        x for x in dict.fromkeys(_candidates(given, hints.words.get(name, ()))) if x != given
    ]
    taken = {value: found for value in candidates if (found := results(value)) is not None}
    if isinstance(given, str) and taken:
        # A word that falls to the last `else` may be no option at all.
        otherwise = results(NONSENSE)
        is_listed = NONSENSE not in hints.words[name]
        taken = {
            word: x for word, x in taken.items() if is_listed or not same_results(x, otherwise)
        }
    taken.pop(NONSENSE, None)
    return list(taken) if any(not same_results(x, usual) for x in taken.values()) else []


def _candidates(given: Any, words: Sequence[str]) -> Sequence[Any]:
    if isinstance(given, bool):
        return [not given]
    if isinstance(given, int):
        return [given + 1, given - 1, 0, 1] if given > -8 else []
    if isinstance(given, float):
        return [given / 2, given * 2, 0.0, 1.0] if given else [0.125, 1.0]
    return words if isinstance(given, str) else []
