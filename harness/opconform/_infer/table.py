"""The table of what was varied over what range, and what was not and why."""

from collections.abc import Iterator, Sequence

import numpy as np

from opconform._spec.coverage import Call

from .example import Example, Place
from .inference import Inference


def table(inferences: Sequence[Inference], compared: Sequence[Call]) -> str:
    """The ranges are those of the calls that were compared."""
    tried = [
        Example(
            {name: np.broadcast_to(0, shape) for name, shape in call.shapes.items()}, call.attrs
        )
        for call in {repr(call): call for call in compared}.values()
    ]
    lines = []
    for number, inference in enumerate(inferences):
        rows = list(
            _rows(
                inference,
                [x for x in tried if x.present.keys() == inference.example.present.keys()],
            )
        )
        width = min(max(len(label) for label, _ in rows), 40)
        lines += [
            f"varied from example {number}:",
            *(f"  {label:{width}}  {text}" for label, text in rows),
        ]
    return "\n".join(lines)


def _rows(inference: Inference, tried: Sequence[Example]) -> Iterator[tuple[str, str]]:
    example = inference.example
    alike = [call.axes for call in tried if call.axes.keys() == example.axes.keys()]
    varied: list[Place] = []
    for tie in inference.extents.ties:
        varied += [*tie.units, *tie.broadcast]
        first = next(place for place in tie.units if place in example.axes)
        extents = [axes[first] for axes in alike] or [example.axes[first]]
        step = f", in steps of {tie.units[first]}" * (tie.units[first] > 1)
        reached = f"{min(extents):,} to {max(extents):,}{step}"
        yield (
            example.label(tie.units),
            reached if len(set(extents)) > 1 else f"not varied: {_NOT_REACHED}",
        )
        if tie.broadcast:
            yield example.label(tie.broadcast), f"1, or as {example.label([first])}"
    by_reason: dict[str, list[Place]] = {}
    for place in (place for place in example.axes if place not in varied):
        by_reason.setdefault(inference.why_fixed(place) or _NONE_FOUND, []).append(place)
    for reason, places in by_reason.items():
        yield example.label(places), f"not varied: {reason}"
    name = next(iter(example.present))
    ranks = sorted({call.present[name].ndim for call in tried})
    why = _NOT_REACHED if inference.rank_changes else _NONE_FOUND
    yield f"rank of {name}", _listed(ranks) if len(ranks) > 1 else f"not varied: {why}"
    for name, contents in inference.contents.items():
        yield name, contents.description
    for name in example.attrs:
        values = list(dict.fromkeys(repr(call.attrs[name]) for call in tried))
        if name in inference.sizing_attributes:
            yield name, "follows the shapes or the integers"
        elif len(values) > 1:
            yield name, _listed(values)
        else:
            why = (
                "the reference ignores or refuses others"
                if name in inference.attributes
                else "fixed"
            )
            yield name, f"not varied: {_NOT_REACHED if inference.attributes.get(name) else why}"


_NONE_FOUND = "no other was found that the reference takes"
_NOT_REACHED = "no case that ran had another"


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values))
