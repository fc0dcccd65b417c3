"""The values of an attribute: options, a range, or a function of the rest of the call."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..draw import Draw
from .sizes import Size, Sizes, least, parse_limit

# Options, a range of integers, an interval of floats, or integers up to a size: (1, "experts").
Domain = list[Any] | range | tuple[Any, Any]


@dataclass(frozen=True, repr=False)
class Follows:
    """An attribute that is a size, or a list of sizes."""

    sizes: Size | tuple[Size, ...]

    def at(self, sizes: Sizes) -> int | list[int]:
        own = self.sizes
        return own.at(sizes) if isinstance(own, Size) else [size.at(sizes) for size in own]

    def renamed(self, names: Mapping[str, Size]) -> "Follows":
        own = self.sizes
        if isinstance(own, Size):
            return Follows(own.renamed(names))
        return Follows(tuple(size.renamed(names) for size in own))

    @property
    def symbols(self) -> list[str]:
        every = [self.sizes] if isinstance(self.sizes, Size) else self.sizes
        return list(dict.fromkeys(name for size in every for name in size.symbols))

    def __repr__(self) -> str:
        own = self.sizes
        body = str(own) if isinstance(own, Size) else f"[{', '.join(map(str, own))}]"
        return f"lambda {', '.join(self.symbols)}: {body}"


class Formula:
    """An attribute that is a function of inputs, symbols and other attributes, by their names."""

    def __init__(self, function: Callable[..., Any], text: str | None = None) -> None:
        self._function, self._text = function, text or _source(function)
        parameters = inspect.signature(function).parameters.values()
        self.names = [x.name for x in parameters if x.default is x.empty]

    def __call__(self, known: Mapping[str, Any]) -> Any:
        value = self._function(**{name: known[name] for name in self.names})
        return value.tolist() if hasattr(value, "tolist") else value

    def __repr__(self) -> str:
        return self._text


def _source(function: Any) -> str:
    """A lambda's own text, and any other function's name."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        nodes = ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        line, names = function.__code__.co_firstlineno, list(inspect.signature(function).parameters)
        for node in nodes if function.__name__ == "<lambda>" else ():
            if isinstance(node, ast.Lambda) and node.lineno == line:  # noqa: SIM102
                if [x.arg for x in node.args.args] == names:
                    return ast.unparse(node)
    return str(getattr(function, "__name__", function))


def at_sizes(domain: Domain, sizes: Sizes) -> Domain:
    """With numbers in place of any symbols."""
    if isinstance(domain, tuple) and isinstance(domain[1], str):
        return range(domain[0], max(least(parse_limit(domain[1]), sizes), domain[0]) + 1)
    return domain


def allows(domain: Domain, value: Any) -> bool:
    if isinstance(domain, tuple):
        return isinstance(value, int | float) and domain[0] <= value <= domain[1]
    return value in domain


def pick(draw: Draw, name: str, domain: Domain, usual: list[Any]) -> Any:
    """Each option and each end is a corner. Other cases have the `usual` option, if any."""
    if isinstance(domain, list):
        options = {f"{name}_option_{i}": x for i, x in enumerate(domain) if x not in usual}
        if options and (corner := draw.one_corner(*options, chance=0.3)):
            return options[corner]
        return draw.choice(*([x for x in usual if x in domain] or domain))
    ends = {f"lowest_{name}": domain[0], f"highest_{name}": domain[-1]}
    if corner := draw.one_corner(*ends, chance=0.2):
        return ends[corner]
    if isinstance(domain, range):
        return domain[draw.integer(0, len(domain) - 1)]
    (low, high), share = domain, draw.integer(0, 1000) / 1000
    # An interval such as (1e-8, 1e-2) is meant by its decades.
    value = low * (high / low) ** share if low > 0 else low + (high - low) * share
    return min(value, high)
