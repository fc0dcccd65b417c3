"""One example with its signature: how far each symbol can go, and plain calls at any sizes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opconform._cases.signatures.signature import RANKS, Signature
from opconform._cases.signatures.sizes import LEADING, Sizes
from opconform._spec import UsageError
from opconform._verdict import Work

from .example import Example, Hints, Place
from .extents import Counts, Extents, Symbol
from .probes import Prober


class Variation:
    """What the generator needs to know of one example."""

    def __init__(self, signature: Signature, prober: Prober, hints: Hints, budget: float) -> None:
        self.signature, self.prober, self.hints = signature, prober, hints
        self.example = example = prober.example
        solved = signature.solve(example.shapes, example.attrs_among(signature.symbols))
        if solved is None:
            raise UsageError(f"with its corrections, this does not fit the example:\n{signature}")
        self._given, self._leading = solved
        self.rank = len(self._leading)  # How many axes `...` stands for in the example.
        ranks = (signature.ranks or RANKS) if LEADING in signature.symbols else ()
        self.other_ranks = [rank for rank in ranks if rank != self.rank]
        self.symbols = {name: self._symbol(name) for name in signature.symbols}
        self.extents = Extents(list(self.symbols.values()), self._accepts, budget)
        self.count_work(lambda call: 0)
        small = self.plain(self.extents.moderate)
        self.small = small if small and prober.is_valid(small) else example

    def count_work(self, kernel_steps: Callable[[Example], int]) -> None:
        """Measures how the reference's work grows, with any steps that the kernel adds."""

        def measure(counts: Counts) -> Work | None:
            is_given = all(count == symbol.given for symbol, count in counts.items())
            call = self.example if is_given else self.plain(counts) or self.example
            work = self.prober.reference.work(call, self.hints.gradients)
            return work and work.add_steps(kernel_steps(call))

        self.extents.measure(measure)

    def sizes(self, counts: Counts) -> dict[str, int]:
        given = {name: count for name, count in self._given.items() if name in self.symbols}
        return given | {symbol.name: count for symbol, count in counts.items()}

    def leading(self, counts: Counts, rank: int | None = None, first: int = 1) -> list[int]:
        """The axes that `...` stands for. Of several, the last takes what the first leaves."""
        rank, count = self.rank if rank is None else rank, self.sizes(counts).get(LEADING, 1)
        return [first, *[1] * (rank - 2), -(-count // first)] if rank > 1 else [count] * rank

    def plain(
        self, counts: Counts, attrs: Mapping[str, Any] = {}, rank: int | None = None, **more: int
    ) -> Example | None:
        sizes = self.sizes(counts) | more
        return self.prober.plain(self.signature, sizes, attrs, self.leading(counts, rank))

    def plain_like(self, shapes: Mapping[str, Sequence[int]]) -> Example | None:
        with contextlib.suppress(TypeError):  # They do not fit.
            sizes, leading = self.signature.solve(shapes)  # type: ignore[misc]
            return self.prober.plain(self.signature, sizes, leading=leading)
        return None

    def counts_in(self, shapes: Mapping[str, Sequence[int]]) -> tuple[Sizes, int]:
        """The symbols of a call, and its rank. They are empty if it has other shapes."""
        sizes, leading = self.signature.solve(shapes) or ({}, self._leading)
        return sizes, len(leading)

    def _accepts(self, counts: Counts) -> bool:
        return self.prober.is_valid(self.plain(counts))

    def _symbol(self, name: str) -> Symbol:
        signature, places = self.signature, {}
        for key, shape in signature.shapes.items():
            shift = 0
            for axis, size in enumerate(shape):
                if name in size.symbols and not size.or_one:
                    places[Place(key, axis + shift)] = size
                shift += (self.rank - 1) * (LEADING in size.symbols)
        options = signature.extents.get(name, signature.domains.get(name))
        if isinstance(options, tuple):
            raise UsageError(f"{name} is an extent, so it needs a list or a range")
        return Symbol(
            name,
            places,
            self._given.get(name, 1),
            sorted(options) if isinstance(options, list) else options,
            may_be_long=signature.long is None or name in signature.long,
            may_be_empty=name in signature.empty,
        )
