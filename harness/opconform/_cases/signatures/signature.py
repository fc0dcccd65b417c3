"""The description of a function's calls, which is also their generator."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from opconform._spec import FLOATS, Array, UsageError, require_known
from opconform._spec.dtypes import finfo

from ..draw import Draw
from .attributes import Domain, Follows, Formula, allows, at_sizes, pick
from .floats import Floats
from .masks import PATTERNS, pattern_of
from .sizes import LEADING, Size, Sizes, parse_limit, solve
from .values import Interval, Values

LARGEST_EXTENT, LARGEST_LEADING_EXTENT = 7, 3
RANKS = (1, 2, 0, 3)
TIES, MINUS_INFINITY = "exact_ties", "minus_infinity_"
VERY_NEGATIVE = "very_negative_logits"  # Below what a maximum may wrongly start from.
RESERVED = {"empty", "long", "longest", "ones", "self"}  # Parameters of Draw.shape.
WIDTH = 100

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True, repr=False, eq=False)
class Signature:
    """The shapes, values and attributes of a function's calls. Called with a Draw, it makes one.

    `opconform.signature` and `opconform.infer` make it, and it prints as the call of the first.
    """

    shapes: Mapping[str, tuple[Size, ...]] = field(default_factory=dict)
    values: Mapping[str, Values] = field(default_factory=dict)
    attrs: Mapping[str, Domain | Follows | Formula] = field(default_factory=dict)
    extents: Mapping[str, Domain] = field(default_factory=dict)
    empty: Collection[str] = ()
    long: Collection[str] | None = None
    ranks: Sequence[int] | None = None
    constants: Sequence[int] | None = None

    @property
    def symbols(self) -> list[str]:
        axes = (size for shape in self.shapes.values() for size in shape)
        return list(dict.fromkeys(name for size in axes for name in size.symbols))

    @property
    def domains(self) -> dict[str, Domain]:
        """Of the attributes that are drawn, and do not follow from the rest."""
        return {n: x for n, x in self.attrs.items() if not isinstance(x, Follows | Formula)}

    @property
    def sizing_attributes(self) -> set[str]:
        """Those on which an input depends."""
        limits = (size for values in self.values.values() for size in values.limit)
        return {*self.symbols, *(name for size in limits for name in size.symbols)} & {*self.attrs}

    def values_of(self, name: str) -> Values:
        return self.values.get(name) or Floats(name=name)

    def __call__(self, draw: Draw) -> dict[str, Any]:
        if not self.shapes:
            raise UsageError("a signature needs shapes, unless it corrects one that is inferred")
        symbols = [name for name in self.symbols if name != LEADING]
        listed = {**{n: x for n, x in self.domains.items() if n in symbols}, **self.extents}
        sizes = {name: pick(draw, name, domain, []) for name, domain in listed.items()}
        free = dict.fromkeys((name for name in symbols if name not in sizes), LARGEST_EXTENT)
        long = None if self.long is None else [name for name in self.long if name in free]
        sizes |= zip(free, draw.shape(empty=self.empty, long=long, **free))
        rank = draw.choice(*(self.ranks or RANKS)) if LEADING in self.symbols else 0
        leading = [draw.integer(1, LARGEST_LEADING_EXTENT) for _ in range(rank)]
        sizes = self.fitted(sizes | self.draw_broadcasts(draw), leading)
        attrs = self.draw_attrs(draw, sizes)
        inputs = self.draw_inputs(draw, sizes | attrs, leading)
        return inputs | self.completed(attrs, sizes, inputs)

    def shape(self, name: str, sizes: Sizes, leading: Sequence[int]) -> list[int]:
        parts = (leading if LEADING in x.symbols else [x.at(sizes)] for x in self.shapes[name])
        return [extent for part in parts for extent in part]

    def solve(
        self, shapes: Shapes, known: Mapping[str, int] = {}
    ) -> tuple[dict[str, int], list[int]] | None:
        """The symbols and the leading axes that give these shapes. None if none do."""
        equations, leading = list[tuple[Size, int]](), set[tuple[int, ...]]()
        for name in (name for name in self.shapes if name in shapes):
            pattern, shape = self.shapes[name], list(shapes[name])
            at = next((i for i, size in enumerate(pattern) if LEADING in size.symbols), None)
            if at is not None and (count := len(shape) - len(pattern) + 1) >= 0:
                leading.add(tuple(shape[at : at + count]))
                shape[at : at + count] = [math.prod(shape[at : at + count])]
            if len(shape) != len(pattern) or len(leading) > 1:
                return None
            equations += zip(pattern, shape)
        sizes = solve(equations, known)
        return None if sizes is None else (sizes, list(next(iter(leading), ())))

    def fitted(self, sizes: Sizes, leading: Sequence[int]) -> dict[str, int]:
        """With room for all values, as a pool needs a page for each entry of its table."""
        found = dict(sizes)
        for name, values in self.values.items():
            own = {symbol for size in self.shapes[name] for symbol in size.symbols}
            for size in (size for size in values.limit if set(size.symbols) <= found.keys()):
                lack = values.least_limit(self.shape(name, found, leading)) - size.at(found)
                free = [x for x in size.symbols if x not in (*own, *self.attrs)]
                if lack > 0 and free:
                    step = size.at(found | {free[0]: 1}) - size.offset
                    count = found[free[0]] + -(-lack // max(step, 1))
                    if count in self.extents.get(free[0], [count]):
                        found[free[0]] = count
        return found

    @property
    def broadcasts(self) -> dict[str, str]:
        """The axes that may be 1, each with the first input that has it."""
        shapes = reversed(list(self.shapes.items()))
        return {str(size): name for name, shape in shapes for size in shape if size.or_one}

    def draw_broadcasts(self, draw: Draw, kept: Collection[str] = ()) -> dict[str, int]:
        """Further sizes, for those of them that are not to be 1."""
        free = {axis: name for axis, name in self.broadcasts.items() if axis not in kept}
        return {axis: 1 for axis, x in free.items() if draw.corner(f"{x}_not_broadcast", 0.25)}

    def draw_attrs(self, draw: Draw, sizes: Sizes, usual: Mapping[str, Any] = {}) -> dict[str, Any]:
        return {
            name: sizes[name]
            if name in sizes
            else pick(draw, name, at_sizes(domain, sizes), [usual[name]] if name in usual else [])
            for name, domain in self.domains.items()
        }

    def plain_attrs(self, sizes: Sizes, usual: Mapping[str, Any]) -> dict[str, Any]:
        """The usual ones, where they are allowed."""
        domains = {name: at_sizes(x, sizes) for name, x in self.domains.items()}
        return {
            name: sizes.get(name, usual[name] if allows(domain, usual[name]) else domain[0])
            for name, domain in domains.items()
        }

    def plain_inputs(
        self, rng: Generator, sizes: Sizes, leading: Sequence[int]
    ) -> dict[str, Array]:
        """Like the example's. Raises InvalidInput if there are none at these sizes."""
        shapes = {name: self.shape(name, sizes, leading) for name in self.shapes}
        return {name: self.values_of(name).plain(x, sizes, rng) for name, x in shapes.items()}

    def draw_inputs(self, draw: Draw, sizes: Sizes, leading: Sequence[int]) -> dict[str, Array]:
        every = {name: self.values_of(name) for name in self.shapes}
        floats = {name: x for name, x in every.items() if isinstance(x, Floats)}
        first = next((name for name, x in every.items() if isinstance(x, Floats | Interval)), None)
        corners = [TIES] * (draw.dtype in FLOATS and any(x.ties for x in floats.values()))
        if any(x.logits for x in floats.values()):
            corners += [MINUS_INFINITY + name for name in PATTERNS if name != "nowhere"]
            corners += [VERY_NEGATIVE] * (draw.dtype in FLOATS)
        corner = (corners and draw.one_corner(*corners, chance=0.15)) or ""
        inputs = {}
        for name, values in every.items():
            shape = self.shape(name, sizes, leading)
            if name in floats and corner == TIES:
                inputs[name] = floats[name].dyadic(shape, draw.rng, name == first)
            else:
                inputs[name] = values.awkward(shape, sizes, draw, name == first)
            if name in floats and floats[name].logits and corner.startswith(MINUS_INFINITY):
                hidden = pattern_of(corner.removeprefix(MINUS_INFINITY), shape, draw.rng)
                inputs[name] = np.where(hidden, -np.inf, inputs[name])
            if name in floats and floats[name].logits and corner == VERY_NEGATIVE:
                inputs[name] = draw.noise(*shape) - min(1e6, float(finfo(draw.dtype).max) / 2)
        return inputs

    def completed(
        self,
        attrs: Mapping[str, Any],
        sizes: Sizes,
        inputs: Mapping[str, Array],
        convert: Callable[[Array], Any] = np.asarray,
    ) -> dict[str, Any]:
        """With the attributes that follow from the rest, whose formulas get converted inputs."""
        found = dict(attrs)
        for name, rule in self.attrs.items():
            if isinstance(rule, Follows):
                found[name] = rule.at({**sizes, **found})
            elif isinstance(rule, Formula):
                tensors = {key: convert(inputs[key]) for key in rule.names if key in inputs}
                found[name] = rule({**sizes, **found, **tensors})
        return found

    def renamed(self, names: Mapping[str, Size]) -> "Signature":
        """With other sizes in place of some symbols."""
        kept = {name: str(names.get(name, name)) for name in self.extents}
        return replace(
            self,
            shapes={n: tuple(x.renamed(names) for x in shape) for n, shape in self.shapes.items()},
            values={name: x.renamed(names) for name, x in self.values.items()},
            attrs={
                n: x.renamed(names) if isinstance(x, Follows) else x for n, x in self.attrs.items()
            },
            extents={kept[n]: x for n, x in self.extents.items() if kept[n].isidentifier()},
        )

    def require_consistent(self) -> None:
        """Raises UsageError for a name that stands for nothing."""
        symbols = [name for name in self.symbols if name != LEADING]
        if taken := RESERVED.intersection(symbols) - {*self.attrs, *self.extents}:
            raise UsageError(f"a symbol cannot be called {min(taken)}")
        for name in self.extents:
            require_known("symbol in extents", name, symbols)
        for name in self.long or ():
            require_known("symbol in long", name, [*symbols, LEADING])
        free = [name for name in symbols if name not in {*self.attrs, *self.extents}]
        for name in self.empty:
            require_known("free symbol in empty", name, free)
        for name, values in self.values.items():
            require_known("input in values", name, self.shapes)
            known = [x for x in (*symbols, *self.domains) if x not in self.empty]
            for symbol in (symbol for size in values.limit for symbol in size.symbols):
                require_known(f"symbol for the values of {name}", symbol, known)
        known = [*symbols, *self.domains]
        for name, rule in self.attrs.items():
            if isinstance(rule, Formula):
                for argument in rule.names:
                    require_known(
                        f"argument of {name}'s function", argument, [*self.shapes, *known]
                    )
            elif isinstance(rule, tuple) and isinstance(rule[1], str):
                for symbol in (x for size in parse_limit(rule[1]) for x in size.symbols):
                    require_known(f"symbol for the values of {name}", symbol, symbols)
            known.append(name)

    def __repr__(self) -> str:
        values = {name: x.spelt() for name, x in self.values.items()}
        arguments = {
            "": {name: " ".join(map(str, shape)) for name, shape in self.shapes.items()},
            "values=": {name: x for name, x in values.items() if x != {"kind": "floats"}},
            "attrs=": self.attrs,
            "extents=": self.extents,
            "empty=": list(self.empty),
            "ranks=": list(self.ranks or ()),
            "constants=": list(self.constants or ()),
        }
        lines = [line for key, x in arguments.items() if x for line in _lines(key, x)]
        lines += [] if self.long is None else _lines("long=", list(self.long))
        return "\n    ".join(["opconform.signature(", *lines]) + "\n)"


def _lines(keyword: str, value: Any) -> list[str]:
    if len(line := f"{keyword}{_text(value)},") <= WIDTH - 4 or not isinstance(value, Mapping):
        return [line]
    return [keyword + "{", *(f"    {key!r}: {_text(x)}," for key, x in value.items()), "},"]


def _text(value: Any) -> str:
    return re.sub(r"(?<=[ (\[])(-?(inf|nan))(?=[,)\]}])", r"float('\1')", f" {value!r},")[1:-1]
