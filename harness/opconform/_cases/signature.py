"""opconform.signature: a generator from shapes with shared symbols and ranges of values."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opconform._spec import Array, UsageError, require_known

from .draw import Draw

LEADING = "..."
LARGEST_EXTENT = 7
LARGEST_LEADING_EXTENT = 3
_AXIS = re.compile(r"(?P<fixed>\d+)|(?:(?P<factor>\d+)\*)?(?P<symbol>[A-Za-z_]\w*|\.\.\.)")
_RESERVED = {"empty", "long", "longest", "ones", "self"}  # Parameters of Draw.shape.

# A list of options, a range of integers, or a (low, high) interval of reals.
Domain = list[Any] | range | tuple[float, float]


@dataclass(frozen=True)
class _Axis:
    symbol: str | None
    factor: int


def signature(
    shapes: Mapping[str, str],
    *,
    attrs: Mapping[str, Domain] | None = None,
    extents: Mapping[str, Domain] | None = None,
    values: Mapping[str, Domain | str] | None = None,
    empty: Collection[str] = (),
) -> Callable[[Draw], dict[str, Any]]:
    """Makes a generator from the shape of each input, such as {"x": "... rows 2*half"}.

    Args:
        attrs: The values that each attribute may take.
        extents: The values of a symbol in the shapes, if not the usual small ones.
        values: The elements of an input, or a symbol for indices below it.
        empty: The symbols that may be 0.
    """
    axes = {name: _parse(name, shape) for name, shape in shapes.items()}
    attrs, extents, values = dict(attrs or {}), dict(extents or {}), dict(values or {})
    used = dict.fromkeys(axis.symbol for shape in axes.values() for axis in shape)
    symbols = [symbol for symbol in used if symbol and symbol != LEADING]
    free = [symbol for symbol in symbols if symbol not in attrs | extents]
    if taken := _RESERVED.intersection(free):
        raise UsageError(f"a symbol cannot be called {min(taken)}")
    for name in extents:
        require_known("symbol in extents", name, symbols)
    for name in empty:
        require_known("free symbol in empty", name, free)
    for name, domain in values.items():
        require_known("input in values", name, shapes)
        if isinstance(domain, str):
            require_known(f"symbol for the values of {name}", domain, set(symbols) - set(empty))
        else:
            _require_domain(name, domain)
    for name, domain in (attrs | extents).items():
        _require_domain(name, domain)

    def generator(draw: Draw) -> dict[str, Any]:
        chosen = {name: _pick(draw, name, domain) for name, domain in (attrs | extents).items()}
        drawn = draw.shape(empty=empty, **dict.fromkeys(free, LARGEST_EXTENT))  # type: ignore[arg-type]
        sizes: dict[Any, Any] = {None: 1, **chosen, **dict(zip(free, drawn))}
        rank = draw.choice(1, 2, 0, 3) if LEADING in used else 0
        leading = [draw.integer(1, LARGEST_LEADING_EXTENT) for _ in range(rank)]
        inputs: dict[str, Array] = {}
        for name, pattern in axes.items():
            shape: list[int] = []
            for axis in pattern:
                shape += leading if axis.symbol == LEADING else [axis.factor * sizes[axis.symbol]]
            domain = values.get(name)
            if domain is not None:
                domain = range(sizes[domain]) if isinstance(domain, str) else domain
                inputs[name] = _fill(draw, name, domain, shape)
            else:
                inputs[name] = awkward_or_plain(draw, shape, is_first=not inputs)
        return inputs | {name: chosen[name] for name in attrs}

    return generator


def awkward_or_plain(draw: Draw, shape: Sequence[int], is_first: bool) -> Array:
    """Later inputs are mostly plain, since two awkward scales together hide the smaller."""
    return draw.tensor(*shape) if is_first or draw.flag(0.25) else draw.noise(*shape)


def _parse(name: str, shape: str) -> list[_Axis]:
    words = shape.replace(",", " ").split() if isinstance(shape, str) else ["?"]
    matches = [_AXIS.fullmatch(word) for word in words]
    if not all(matches) or any(word.endswith(f"*{LEADING}") for word in words):
        raise UsageError(f'the shape of {name} must be like "... rows 2*half 3", not {shape!r}')
    return [_Axis(m["symbol"], int(m["fixed"] or m["factor"] or 1)) for m in matches if m]


def _require_domain(name: str, domain: object) -> None:
    if isinstance(domain, list | range) and domain:
        return
    is_pair = isinstance(domain, tuple) and list(map(type, domain)) == [float, float]
    if not (is_pair and -math.inf < domain[0] <= domain[1] < math.inf):  # type: ignore[index]
        raise UsageError(
            f"{name} needs a list of options, a range of integers or an interval of floats "
            f"such as (0.0, 1.0), not {domain!r}"
        )


def _pick(draw: Draw, name: str, domain: Domain) -> Any:
    if isinstance(domain, list):
        options = {f"{name}_option_{i}": option for i, option in enumerate(domain)}
        corner = draw.one_corner(*options, chance=0.3)
        return options[corner] if corner else draw.choice(*domain)
    ends = {f"lowest_{name}": domain[0], f"highest_{name}": domain[-1]}
    if corner := draw.one_corner(*ends, chance=0.2):
        return ends[corner]
    if isinstance(domain, range):
        return domain[draw.integer(0, len(domain) - 1)]
    (low, high), share = domain, draw.integer(0, 1000) / 1000
    # An interval such as (1e-8, 1e-2) is meant by its decades.
    value = low * (high / low) ** share if low > 0 else low + (high - low) * share
    return min(value, high)


def _fill(draw: Draw, name: str, domain: Domain, shape: Sequence[int]) -> Array:
    if draw.corner(f"{name}_at_its_ends"):
        return draw.rng.choice([domain[0], domain[-1]], shape)
    if isinstance(domain, tuple):
        return draw.rng.uniform(*domain, shape)
    if isinstance(domain, range):
        return domain.start + domain.step * draw.rng.integers(len(domain), size=shape)
    return draw.rng.choice(domain, shape)
