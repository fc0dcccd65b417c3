"""The table of what was varied over what range, and what was not and why."""

from collections.abc import Iterator, Sequence

from opconform._spec.coverage import Call

from .example import Place
from .variation import Variation

NONE_FOUND = "no other was found that the reference takes"
NOT_REACHED = "no case that ran had another"


def table(variations: Sequence[Variation], compared: Sequence[Call]) -> str:
    """The ranges are those of the calls that were compared."""
    tried, lines = {repr(call): call for call in compared}.values(), []
    for number, variation in enumerate(variations):
        alike = [x for x in tried if x.shapes.keys() == variation.example.present.keys()]
        rows = list(_rows(variation, alike))
        width = min(max(len(label) for label, _ in rows), 40)
        lines += [
            f"varied from example {number}:",
            *(f"  {label:{width}}  {text}" for label, text in rows),
            "  " + f"signature={variation.signature}".replace("\n", "\n  "),
        ]
    return "\n".join(lines)


def _rows(variation: Variation, tried: Sequence[Call]) -> Iterator[tuple[str, str]]:
    example = variation.example
    ranks = {name: len(shape) for name, shape in example.shapes.items()}
    alike = [x.shapes for x in tried if all(len(x.shapes[n]) == ranks[n] for n in ranks)]
    groups: dict[object, list[Place]] = {}
    for symbol in variation.symbols.values():
        for place, size in symbol.places.items():
            if place in example.axes and place not in groups.setdefault(size.symbols, []):
                groups[size.symbols].append(place)
    for places in filter(None, groups.values()):
        name, axis = places[0]
        extents = {shapes[name][axis or 0] for shapes in alike}
        reached = f"{min(extents):,} to {max(extents):,}" if len(extents) > 1 else None
        yield example.label(places), reached or f"not varied: {NOT_REACHED}"
    by_reason: dict[str, list[Place]] = {}
    for place in example.axes:
        if not any(place in places for places in groups.values()):
            extents = {shapes[place.name][place.position or 0] for shapes in alike}
            why = f"not varied: {variation.hints.why_fixed(example, place) or NONE_FOUND}"
            reached = f"{min(extents):,} to {max(extents):,}" if len(extents) > 1 else why
            by_reason.setdefault(reached, []).append(place)
    yield from ((example.label(places), reason) for reason, places in by_reason.items())
    name = next(iter(example.present))
    seen = sorted({len(call.shapes[name]) for call in tried})
    why = NOT_REACHED if variation.other_ranks else NONE_FOUND
    yield f"rank of {name}", _listed(seen) if len(seen) > 1 else f"not varied: {why}"
    for name, domain in variation.signature.domains.items():
        values = list(dict.fromkeys(repr(call.attrs[name]) for call in tried))
        why = "fixed" if name in variation.hints.fixed_values else NONE_FOUND
        why = NOT_REACHED if len(domain) > 1 else why
        yield name, _listed(values) if len(values) > 1 else f"not varied: {why}"


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values[:12])) + " ..." * (len(values) > 12)
