"""The whole numbers in a kernel's Python code, and cases with them as extents or attributes."""

import dis
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from opconform._cases.draw import Draw

from .extents import Symbol
from .held import code_of
from .variation import Variation

MODEL_SIZES = (64, 96, 128, 8)  # Of heads, and how many of how many experts are picked.
SMALLEST, LARGEST, MOST_CONSTANTS = 8, 2**17, 8
MOST_PAIRS, MOST_SINGLES = 30, 12
CONFIG = "the config"  # In a Choice, the number of the one that a Triton kernel is to run with.
FEW_CONFIGS = 4

Choice = dict[Symbol | str, int]  # A symbol's count, or by its name an attribute's value.


def constants_of(function: Any, smallest: int = SMALLEST) -> list[int]:
    """Those that its code compares something with come first, in the order of the code."""
    codes, numbers = code_of(function)
    found = [pair for code in codes for pair in _loaded(code)] + [(x, False) for x in numbers]
    found.sort(key=lambda pair: not pair[1])
    return list(dict.fromkeys(x for x, _ in found if smallest <= x <= LARGEST))[:MOST_CONSTANTS]


def _loaded(code: CodeType) -> Iterator[tuple[int, bool]]:
    instructions = list(dis.get_instructions(code))
    for this, following in itertools.pairwise(instructions):
        if this.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            is_compared = following.opname in ("COMPARE_OP", "CONTAINS_OP")
            is_many = isinstance(this.argval, tuple | frozenset)
            items = [x for x in (this.argval if is_many else [this.argval]) if type(x) is int]
            yield from ((x, is_compared) for x in items)


def _at_blocks(
    symbols: Sequence[Symbol], blocks: Sequence[Sequence[int]]
) -> Iterator[tuple[int, Symbol, int]]:
    """Each config gets several blocks with a tail. The ends of a block go to those that have it."""
    for config, sizes in enumerate(blocks):
        for number, symbol in enumerate(symbols if sizes else ()):
            if len(blocks) <= FEW_CONFIGS or number == config % len(symbols):
                yield config, symbol, 2 * max(sizes) + 3
    for block in sorted({block for sizes in blocks for block in sizes}):
        configs = itertools.cycle([n for n, sizes in enumerate(blocks) if block in sizes])
        for symbol, step in itertools.product(symbols, (1, 0, -1)):
            yield next(configs), symbol, block + step


class Constants:
    """Gives a few symbols or attributes the values that kernels have special paths for."""

    def __init__(self, variation: Variation, share: float, blocks: Sequence[Sequence[int]]) -> None:
        """`share` scales the number of corners. `blocks` are a Triton kernel's, by config."""
        self._extents, own = variation.extents, list(variation.signature.constants or ())
        self._domains = {
            name: [x for x in domain if type(x) is int]
            for name, domain in variation.signature.domains.items()
            if isinstance(domain, list) and name not in variation.symbols
        }
        self._slots: list[Symbol | str] = [
            *variation.symbols.values(),
            *(n for n, x in self._domains.items() if x[1:]),
        ]
        self._numbers = list(dict.fromkeys([*own, *MODEL_SIZES, *(x + 1 for x in own)]))
        # Numbers that follow each other in the code are often parts of one condition.
        pairs = (
            self._choice(slots, numbers)
            for numbers in [*itertools.pairwise(own), *zip(own, own)]
            for slots in itertools.permutations(self._slots, 2)
        )
        singles = (
            self._choice([x], [n + step]) for n in own for step in (0, 1) for x in self._slots
        )
        self._corners = {
            "_and_".join(f"{getattr(x, 'label', x)}_at_{n}" for x, n in choice.items()): choice
            for some, most in ((pairs, MOST_PAIRS), (singles, MOST_SINGLES))
            for choice in itertools.islice(filter(None, some), int(most * share))
        }
        for config, symbol, extent in _at_blocks(list(variation.symbols.values()), blocks):
            # The others are at their least, since a block may as well be one of all elements.
            is_tail = not any(abs(extent - block) < 2 for block in blocks[config])
            rest = {} if is_tail else {x: x.least for x in variation.symbols.values()}
            if choice := self._choice([symbol], [extent]):
                name = f"{symbol.label}_at_{extent}" + f"_with_config_{config}" * (len(blocks) > 1)
                self._corners[name] = {**rest, **choice, CONFIG: config}  # type: ignore[dict-item]
        for config in range(len(blocks)) if len(blocks) > 1 else ():
            if not any(choice.get(CONFIG) == config for choice in self._corners.values()):
                self._corners[f"config_{config}"] = {CONFIG: config}

    def draw(self, draw: Draw, only_corners: bool) -> Choice:
        if self._corners and (corner := draw.one_corner(*self._corners, chance=0.02)):
            return self._corners[corner]
        if only_corners or not self._slots or not draw.flag(0.1):
            return {}
        slots = [draw.choice(*self._slots) for _ in range(2)]
        return self._choice(slots, [draw.choice(*self._numbers) for _ in slots])

    def _choice(self, slots: Sequence[Symbol | str], numbers: Sequence[int]) -> Choice:
        """Empty unless each can have its number, within the budget of work."""
        counts = {x: -(-n // x.unit) for x, n in zip(slots, numbers) if isinstance(x, Symbol)}
        attrs = {x: n for x, n in zip(slots, numbers) if isinstance(x, str)}
        is_possible = all(n in self._domains[name] for name, n in attrs.items())
        return {**counts, **attrs} if is_possible and self._extents.affords(counts) else {}  # type: ignore[dict-item]
