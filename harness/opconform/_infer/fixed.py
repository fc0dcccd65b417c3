"""What the caller and the reference's own text say about the arguments."""

import contextlib
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from opconform._spec import UsageError, as_list, require_known

from .attributes import NONSENSE
from .calls import Calls, Function
from .example import Example, Hints

REDUCTIONS = ("none", "mean", "sum")  # Which a reference mostly passes on to torch unseen.
Fixed = str | Sequence[str | tuple[str, int]] | Mapping[str, int | Sequence[int] | None]


def read_fixed(fixed: Fixed, calls: Calls, examples: Sequence[Example]) -> Hints:
    """A name fixes an argument's values and shape, and a name with axes only their extents."""
    entries = (
        fixed.items()
        if isinstance(fixed, Mapping)
        else [fixed]
        if isinstance(fixed, str)
        else fixed
    )
    flat, whole = list(calls.flat[0]), list[str]()
    axes = {name: [-1] for name in calls.complex_inputs}
    for name, chosen in (entry if isinstance(entry, tuple) else (entry, None) for entry in entries):
        require_known("argument in fixed", name, [*flat, *calls.nests])
        items = [x for x in flat if x.startswith(f"{name}_")] if name in calls.nests else [name]
        if chosen is None:
            whole += items
            continue
        for item in items:
            shift = item in calls.complex_inputs
            ranks = [x.present[item].ndim - shift for x in examples if item in x.present]
            for axis in as_list(chosen):
                if type(axis) is not int or not -max(ranks, default=0) <= axis < max(
                    ranks, default=0
                ):
                    raise UsageError(f"fixed: {item} has no axis {axis!r}")
                axes.setdefault(item, []).append(axis - shift * (axis < 0))
    return Hints([*whole, *calls.labelled], whole, axes)


def words_for(reference: Function, example: Example) -> dict[str, list[str]]:
    """For each string attribute, its Literal's options, or else the words in the reference."""
    annotations = {}
    with contextlib.suppress(Exception):
        annotations = typing.get_type_hints(reference)
    code = getattr(reference, "__code__", None)
    constants = list(dict.fromkeys(_constants(code))) if code else []
    words = {}
    for name, value in example.attrs.items():
        if isinstance(value, str):
            is_literal = typing.get_origin(annotations.get(name)) is typing.Literal
            guesses = [*constants, *(REDUCTIONS if value in REDUCTIONS else ()), NONSENSE]
            words[name] = list(typing.get_args(annotations[name])) if is_literal else guesses
    return words


def _constants(value: Any) -> Iterator[str]:
    if isinstance(value, CodeType):
        value = value.co_consts
    if isinstance(value, tuple | frozenset):
        for item in value if isinstance(value, tuple) else sorted(value, key=str):
            yield from _constants(item)
    elif isinstance(value, str) and re.fullmatch(r"[\w-]{1,30}", value):
        yield value
