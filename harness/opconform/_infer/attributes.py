"""Other values for the attributes of an example, or the rule by which one follows from the rest."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._cases.signatures.attributes import Follows, Formula
from opconform._cases.signatures.integers import Integers, Parts
from opconform._cases.signatures.signature import Signature
from opconform._cases.signatures.sizes import Size, Sizes, symbol

from .example import Example, Hints
from .probes import Prober
from .reference import same_results

NONSENSE = "no_such_option"
MODEL_COUNT = 8  # Of experts to pick, and of heads.
TUNING = re.compile("block|tile|chunk|split|warp|stage|unroll", re.IGNORECASE)
# If the reference ignores one of these, it is there to mirror the kernel's own interface.
INTERFACE = re.compile("in_?place|return|output_|seed|stride|device", re.IGNORECASE)


def with_attributes(
    signature: Signature, prober: Prober, hints: Hints, sizes: Sizes, given: Sizes
) -> Signature:
    """`sizes` are small ones that the reference takes, and `given` those of the example."""
    sentinels = [x for v in signature.values.values() if isinstance(v, Integers) for x in v.also]
    for name in signature.domains:
        value = prober.example.attrs[name]
        if name in hints.fixed_values or (type(value) is int and value in sentinels):
            continue
        taken, is_heeded = _other_values(name, signature, prober, hints, sizes, given)
        rule: Any = [value, *taken]
        if not is_heeded:
            signature, rule = _ignored(name, signature, prober.example, given, taken)
        signature = replace(signature, attrs={**signature.attrs, name: rule})
    return signature


def _other_values(
    name: str, signature: Signature, prober: Prober, hints: Hints, sizes: Sizes, given: Sizes
) -> tuple[list[Any], bool]:
    """Those that the reference takes, and whether any changes its results."""
    example, reference = prober.example, prober.reference

    def results_at(sizes: Sizes) -> Callable[[Any], Any]:
        usual = (call := prober.plain(signature, sizes)) and reference.results(call)

        def results(value: Any) -> Any:
            call = prober.plain(signature, sizes, {name: value}) if usual else None
            found = call and reference.pure_results(call, hints.updated)
            is_alike = (
                found
                and usual
                and [x.dtype for x in found] == [x.dtype for x in usual]
                and not any(np.isnan(x).all() > np.isnan(y).all() for x, y in zip(found, usual))
            )
            return found if is_alike else None

        return results

    value, results = example.attrs[name], results_at(sizes)
    candidates = [x for x in dict.fromkeys(_near(value, hints.words.get(name, ()))) if x != value]
    taken = {x: found for x in candidates if (found := results(x)) is not None}
    is_refused = len(taken) < len(candidates) and not isinstance(value, str)
    if isinstance(value, str) and taken and NONSENSE in hints.words[name]:
        # A word that falls to the last `else` may be no option at all.
        otherwise = taken.get(NONSENSE)
        taken = {word: x for word, x in taken.items() if not same_results(x, otherwise)}
    usual = results(value)
    is_heeded = is_refused or any(not same_results(x, usual) for x in taken.values())
    larger = []
    if type(value) is int and value > 0 and is_heeded and taken:
        roomy = results_at(sizes if example.is_large else given)
        wanted = dict.fromkeys([*hints.constants, MODEL_COUNT])
        larger = [x for x in wanted if x not in (value, *taken) and x <= 256 and roomy(x)]
    return [*taken, *larger], is_heeded


def _near(given: Any, words: Sequence[str]) -> Sequence[Any]:
    if isinstance(given, bool):
        return [not given]
    if isinstance(given, int):
        return [given + 1, given - 1, 0, 1] if given > -8 else []
    if isinstance(given, float):
        return [given / 2, given * 2, 0.0, 1.0] if given else [0.125, 1.0]
    return words if isinstance(given, str) else []


def _ignored(
    name: str, signature: Signature, example: Example, given: Sizes, taken: list[Any]
) -> tuple[Signature, Any]:
    """It tunes the kernel, tells it of the data, or matters only at other values of the rest."""
    value = example.attrs[name]
    if INTERFACE.search(name) or not taken:
        return signature, [value]
    if isinstance(value, float):  # A rate of 0 may be all that the reference can express.
        return signature, [value, value / 2, value * 2] if value else [value]
    if type(value) is not int or value < 1:
        return signature, [value, *taken] if type(value) is not int else [value]
    if not TUNING.search(name):
        if formula := next(_formulas(name, value, signature, example), None):
            return signature, formula
        if sizes := [x for x in _sizes(signature) if x.at(given) == value and value > 1]:
            # Nothing shows which of several it means, so they stay equal.
            alone = [x for x in sizes if x == symbol(x.symbols[0])]
            size = next(iter(alone), sizes[0])
            return signature.renamed({x.symbols[0]: size for x in alone}), Follows(size)
    halves = [value // 2] * (value % 2 == 0)
    return signature, [value, *halves, 2 * value, *([4, 3, 8] if value == 1 else [])]


def _sizes(signature: Signature) -> Iterator[Size]:
    """Each axis, and then each input's numbers of rows and of elements."""
    shapes = [x for x in signature.shapes.values() if not any(size.or_one for size in x)]
    yield from (size for shape in shapes for size in shape if size.symbols)
    for axes in (part for shape in shapes for part in (shape[:-1], shape)):
        symbols = tuple(name for size in axes for name in size.symbols)
        if symbols and not any(size.offset for size in axes):
            yield Size(math.prod(size.factor for size in axes), symbols)


def _formulas(name: str, value: int, signature: Signature, example: Example) -> Iterator[Formula]:
    """For an attribute that is the longest length, or at least that. The likeliest come first."""
    longest = {}
    for key, values in signature.values.items():
        x = example.present[key]
        if isinstance(values, Parts) and values.cumulative:
            longest[key] = f"int(({key}[1:] - {key}[:-1]).max())", np.diff(x).max()
        elif isinstance(values, Parts | Integers) and x.size:
            longest[key] = f"int({key}.max())", x.max()

    def unlikeness(key: str) -> tuple[bool, bool, bool]:
        words = [set(x.lower().split("_")) & {"q", "k", "kv", "query", "key"} for x in (key, name)]
        is_length = isinstance(signature.values[key], Parts) or "len" in key
        return longest[key][1] != value, words[0] != words[1], not is_length

    for key in sorted(longest, key=unlikeness):
        text, found = longest[key]
        if found == value or ("max" in name.lower() and found < value and not unlikeness(key)[2]):
            text = f"lambda {key}: {text if found == value else f'max({text}, {value})'}"
            yield Formula(eval(text), text)  # The name of an input is an identifier.
