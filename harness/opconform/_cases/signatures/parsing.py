"""opconform.signature: from the text and numbers that a user writes to a Signature."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from opconform._spec import UsageError, as_list, require_known

from .attributes import Domain, Formula
from .floats import Floats
from .integers import Bits, Integers, Parts, Quantised
from .masks import Mask
from .signature import Signature
from .sizes import Size, parse_limit, parse_size
from .values import Interval, Options, Unused, Values

KINDS = {x.kind: x for x in (Floats, Integers, Parts, Mask, Quantised, Bits, Unused, Values)}


def signature(
    shapes: Mapping[str, str] | None = None,
    *,
    attrs: Mapping[str, Domain | Callable[..., Any]] | None = None,
    extents: Mapping[str, Domain] | None = None,
    values: Mapping[str, Domain | str | Mapping[str, Any]] | None = None,
    empty: Collection[str] = (),
    long: Collection[str] | None = None,
    ranks: Sequence[int] | None = None,
    constants: Sequence[int] | None = None,
) -> Signature:
    """Describes a function's calls by the shape of each input, such as {"x": "... rows 2*half"}.

    It is an Operator's generator, or corrects what `check` infers. See docs/signatures.md.

    Args:
        attrs: The values that each attribute may take, or a function that gives its value.
        extents: The values of a symbol in the shapes, if not the usual ones.
        values: The elements of an input, or a size for indices below it.
        empty: The symbols that may be 0.
        long: The symbols that may grow long. By default all.
        ranks: How many axes `...` may stand for. By default up to three.
        constants: Numbers at which the kernel changes its way, to be tried as extents.
    """
    for label, numbers in (("ranks", ranks), ("constants", constants)):
        if not all(type(x) is int and x >= 0 for x in as_list(numbers)):
            raise UsageError(f"{label} must be a list of whole numbers, not {numbers!r}")
    for name, domain in (extents or {}).items():
        if not (isinstance(domain, list | range) and domain and min(domain[0], domain[-1]) >= 0):
            raise UsageError(
                f"the symbol {name} needs a list or a range of extents, not {domain!r}"
            )
    return Signature(
        {name: _shape(name, shape) for name, shape in (shapes or {}).items()},
        {name: _values(name, spelt) for name, spelt in (values or {}).items()},
        {n: Formula(x) if callable(x) else _domain(n, x) for n, x in (attrs or {}).items()},
        dict(extents or {}),
        [empty] if isinstance(empty, str) else list(empty),
        [long] if isinstance(long, str) else long,
        None if ranks is None else as_list(ranks),
        None if constants is None else as_list(constants),
    )


def _shape(name: str, shape: str) -> tuple[Size, ...]:
    try:
        return tuple(map(parse_size, shape.replace(",", " ").split()))
    except (AttributeError, UsageError):
        problem = f'the shape of {name} must be like "... rows 2*half 3", not {shape!r}'
        raise UsageError(problem) from None


def _values(name: str, spelt: Any) -> Values:
    if isinstance(spelt, str):
        return Integers(tuple(size.plus(-1) for size in parse_limit(spelt)), name=name)
    if isinstance(spelt, Mapping):
        fields = dict(spelt)
        require_known(f"kind of values for {name}", kind := fields.pop("kind", None), KINDS)
        if (key := {"integers": "high", "parts": "total"}.get(kind)) in fields:
            fields[key] = parse_limit(fields[key])
        try:
            return KINDS[kind](name=name, **fields)
        except TypeError as error:
            raise UsageError(f"the values of {name}: {error}") from None
    if isinstance(spelt, tuple) and list(map(type, spelt)) == [int, int]:
        spelt = tuple(map(float, spelt))
    if not isinstance(_domain(name, spelt), tuple):
        return Options(spelt, name=name)
    if isinstance(spelt[1], str):
        return Integers(parse_limit(spelt[1]), spelt[0], name=name)
    return Interval(spelt, name=name)


def _domain(name: str, domain: Any) -> Domain:
    if isinstance(domain, list | range) and domain:
        return domain
    if isinstance(domain, tuple) and len(domain) == 2:
        low, high = domain
        if type(low) is int and type(high) is str:
            return domain
        is_real = {type(low), type(high)} in ({float}, {int, float})
        if is_real and -math.inf < low <= high < math.inf:
            return float(low), float(high)
    raise UsageError(
        f"{name} needs a list of options, a range of integers, an interval of floats such as "
        f'(0.0, 1.0), or integers up to a size such as (1, "rows"), not {domain!r}'
    )
