"""Sizes in terms of symbols, such as "2*half", "batch+1" and "min(slots*page, tokens)"."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from opconform._spec import UsageError

LEADING = "..."  # As a symbol, the product of the axes that it stands for.
_FACTOR = r"(?:\d+|[^\W\d]\w*)"
_TERM = re.compile(rf"(?P<or_one>1\|)?(?P<factors>{_FACTOR}(?:\*{_FACTOR})*)(?P<offset>[+-]\d+)?")

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Size:
    """A factor times some symbols, plus an offset.

    With `or_one` it is an axis that broadcasts: 1, unless the sizes have its own text as a key.
    """

    factor: int = 1
    symbols: tuple[str, ...] = ()
    offset: int = 0
    or_one: bool = False

    def at(self, sizes: Sizes) -> int:
        if self.or_one and str(self) not in sizes:
            return 1
        return self.factor * math.prod(sizes[name] for name in self.symbols) + self.offset

    def renamed(self, names: Mapping[str, "Size"]) -> "Size":
        """With other sizes, which have no offset, in place of some symbols."""
        parts = [names.get(name, symbol(name)) for name in self.symbols]
        factor = self.factor * math.prod(part.factor for part in parts)
        symbols = tuple(name for part in parts for name in part.symbols)
        if not symbols:
            return Size(1 if self.or_one else factor + self.offset)
        return Size(factor, symbols, self.offset, any(x.or_one for x in (self, *parts)))

    def plus(self, offset: int) -> "Size":
        if not self.symbols:
            return Size(self.factor + offset)
        return replace(self, offset=self.offset + offset)

    def __str__(self) -> str:
        factors = [str(self.factor)] * (self.factor != 1 or not self.symbols) + list(self.symbols)
        return "1|" * self.or_one + "*".join(factors) + f"{self.offset:+}" * bool(self.offset)


Limit = tuple[Size, ...]  # The least of these.


def symbol(name: str, offset: int = 0) -> Size:
    return Size(1, (name,), offset)


def parse_size(text: object) -> Size:
    if type(text) is int:
        return Size(text)
    if text == LEADING:
        return symbol(LEADING)
    if not (match := _TERM.fullmatch(str(text).replace(" ", ""))):
        raise UsageError(f'a size must be like "rows", "slots*page" or "2*half+1", not {text!r}')
    words = match["factors"].split("*")
    factor = math.prod(int(word) for word in words if word.isdecimal())
    symbols = tuple(word for word in words if not word.isdecimal())
    return Size(factor, symbols, 0, bool(match["or_one"])).plus(int(match["offset"] or 0))


def parse_limit(text: object) -> Limit:
    match = re.fullmatch(r"min\((.*)\)", str(text))
    return tuple(map(parse_size, match[1].split(",") if match else [text]))


def limit_text(limit: Limit) -> int | str:
    if not any(size.symbols for size in limit):
        return least(limit, {})
    return str(limit[0]) if len(limit) == 1 else f"min({', '.join(map(str, limit))})"


def least(limit: Limit, sizes: Sizes) -> int:
    return min(size.at(sizes) for size in limit)


def solve(equations: Iterable[tuple[Size, int]], known: Sizes) -> dict[str, int] | None:
    """The symbols' values at which these sizes have these extents, or None if there are none.

    Of a product that nothing else divides, the first symbol takes all.
    """
    sizes, left = dict(known), list(equations)
    sizes |= {str(size): 1 for size, extent in left if size.or_one and extent != 1}
    left = [(size, extent) for size, extent in left if not size.or_one or extent != 1]
    while left:
        size, extent = pair = min(left, key=lambda x: len(set(x[0].symbols) - sizes.keys()))
        left.remove(pair)
        if unknown := [name for name in size.symbols if name not in sizes]:
            sizes |= dict.fromkeys(unknown, 1)
            sizes[unknown[0]] = (extent - size.offset) // max(size.at(sizes) - size.offset, 1)
        if size.at(sizes) != extent:
            return None
    return sizes
