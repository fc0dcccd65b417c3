"""Inputs that are drawn from what a model declares: at several extents, and with each flag."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from opconform._backends.onnx.interface import declared_shape, fed_values
from opconform._backends.onnx.values import is_sequence, tensor_type
from opconform._spec import Array, Results, UsageError, is_float, require_known
from opconform._spec.limits import TENSOR_ELEMENTS

USUAL_EXTENTS = (2, 32)  # Of a dynamic first axis, and of any other.
SEQUENCE_LENGTH = 3
WORDS = ("a", "cat", "Cat", "two words", "Größe", "", "12")
SYMBOL = r"[^\W\d][\w.:]*"
SUM = re.compile(rf"\s*(\d+|{SYMBOL})(\s*[-+*]\s*(\d+|{SYMBOL}))+\s*")
NOT_VARIED = "the reference took no {0} other than {1}. If that is meant, pass --dim {0}={1}"

Sizes = Mapping[str, int]
Takes = Callable[[Results], bool]


@dataclass(frozen=True)
class Drawn:
    """Stands for a model's inputs. `extents` fix dynamic axes, by their labels or as NAME:AXIS."""

    extents: Sizes = field(default_factory=dict)
    seed: int = 0


def flipped(inputs: Results) -> Iterator[dict[str, Array]]:
    """With one flag changed, such as use_cache_branch."""
    return ({**inputs, name: np.asarray(~x)} for name, x in flags_of(inputs).items())


def flags_of(inputs: Results) -> dict[str, Array]:
    tensors = {name: x for name, x in inputs.items() if not isinstance(x, list)}
    return {name: x for name, x in tensors.items() if x.dtype == bool and x.size == 1}


class Drawer:
    """Finds inputs that the reference takes."""

    def __init__(self, model: onnx.ModelProto, drawn: Drawn) -> None:
        self._model, self._seed = model, drawn.seed
        self._values = fed_values(model)
        self._shapes: dict[str, list[int | str]] = {}
        labels, self._usual = dict[str, str](), dict[str, int]()
        for value in self._values:
            if (shape := declared_shape(value)) is None:
                raise UsageError(f"the model gives no shape for {value.name}: give --inputs")
            self._shapes[value.name] = [
                f"{value.name}:{i}" if x == "" else x for i, x in enumerate(shape)
            ]
            for axis, label in enumerate(self._shapes[value.name]):
                if isinstance(label, str):
                    symbols = re.findall(SYMBOL, label) if SUM.fullmatch(label) else [label]
                    labels |= {f"{value.name}:{axis}": label, label: label} | dict(
                        zip(symbols, symbols)
                    )
                    self._usual |= dict.fromkeys(symbols, USUAL_EXTENTS[axis > 0])
        for label in drawn.extents:
            require_known("dynamic axis", label, labels)
        self._fixed = {labels[label]: extent for label, extent in drawn.extents.items()}
        self._caches = [
            x for x in self._usual if re.search("past|cache", x) and x not in self._fixed
        ]
        self._totals = [
            x for x in self._usual if "total" in x and x not in self._fixed and self._caches
        ]
        self._usual = {
            x: n for x, n in self._usual.items() if x not in (*self._fixed, *self._totals)
        }
        self.first = self._at(self._usual)

    def draw(self, takes: Takes) -> list[str]:
        """`takes` keeps the inputs that are valid. Gives the axes that never varied, in words."""
        usual, empty = self._usual, dict.fromkeys(self._caches, 0)
        starts = [usual, usual | empty, *(usual | {x: 1} for x in usual)]

        def first_taken(options: Iterator[tuple[Sizes, Results]]) -> list[tuple[Sizes, Results]]:
            return list(itertools.islice((x for x in options if takes(x[1])), 1))

        def at(*options: Sizes) -> Iterator[tuple[Sizes, Results]]:
            for sizes in options:
                inputs = self._at(sizes)
                yield from ((sizes, x) for x in (inputs, *flipped(inputs)))

        if not (found := first_taken(at(*starts))):
            return []
        base, inputs = found[0]
        for other in flipped(inputs):
            flags = flags_of(other)
            found += first_taken((x, {**self._at(x), **flags}) for x in (base, {**base, **empty}))
        if not any(empty.items() <= sizes.items() for sizes, _ in found):
            found += first_taken(at({**base, **empty}))
        # Together first, since axes with no label may have to agree.
        for names in (list(usual), *([x] for x in usual)):
            if any(len({sizes[x] for sizes, _ in found}) == 1 for x in names):
                options = zip(*(_other_extents(base[x]) for x in names))
                found += first_taken(at(*({**base, **dict(zip(names, x))} for x in options)))
        kept = [x for x in usual if len({sizes[x] for sizes, _ in found}) == 1]
        return [NOT_VARIED.format(x, base[x]) for x in kept]

    def _at(self, free: Sizes) -> dict[str, Any]:
        sizes, rng = {**free, **self._fixed}, np.random.default_rng(self._seed)
        inputs: dict[str, Any] = {}
        # A total length is that of the cache and of the new tokens.
        new = next((x for x in self._shapes[self._values[0].name][1:2]), 0)
        for total in self._totals:
            sizes[total] = sizes[self._caches[0]] + (
                new if isinstance(new, int) else sizes.get(new, 0)
            )
        for value in self._values:
            whole = [_extent(x, sizes) for x in self._shapes[value.name]]
            TENSOR_ELEMENTS.enforce(math.prod(whole), value.name)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type(value).elem_type)
            rows = min(_rows(self._model.graph, {value.name}, {}), default=2)
            count = SEQUENCE_LENGTH if is_sequence(value) else 1
            tensors = [_filled(value.name, np.zeros(whole, dtype), rows, rng) for _ in range(count)]
            inputs[value.name] = tensors if is_sequence(value) else tensors[0]
        return inputs


def _other_extents(extent: int) -> tuple[int, ...]:
    """An odd one first, and then those that keep a multiple of a patch or a stride."""
    return extent // 2 + 1 + (extent < 3), 2 * extent, extent // 2 or 3


def _extent(label: int | str, sizes: Sizes) -> int:
    """A label may be a sum, such as `past + new`."""
    if isinstance(label, int) or label in sizes:
        return sizes[label] if isinstance(label, str) else label
    terms = label.replace(" ", "").replace("-", "+-1*").split("+")
    return max(
        sum(math.prod(sizes[x] if x in sizes else int(x) for x in t.split("*")) for t in terms), 0
    )


def _filled(name: str, zeros: Array, rows: int, rng: np.random.Generator) -> Array:
    if zeros.dtype == object:
        return np.asarray(rng.choice(WORDS, zeros.shape)).astype(object)
    if "mask" in name.lower() and not is_float(zeros):
        return np.ones_like(zeros)
    if is_float(zeros):
        return np.asarray(rng.standard_normal(zeros.shape)).astype(zeros.dtype)
    limit = {"bool": 2, "uint8": 256}.get(zeros.dtype.name, rows)
    return np.asarray(rng.integers(limit, size=zeros.shape)).astype(zeros.dtype)


def _rows(graph: onnx.GraphProto, names: set[str], tables: Mapping[str, int]) -> Iterator[int]:
    """Of the tables that these integers index."""
    tables = {**tables, **{x.name: x.dims[0] for x in graph.initializer if x.dims}}
    for node in graph.node:
        if node.op_type in ("Reshape", "Cast", "Flatten", "Unsqueeze") and node.input[0] in names:
            names.update(node.output)
        if node.op_type == "Gather" and node.input[0] in tables and node.input[1] in names:
            yield tables[node.input[0]]
        for inner in (x.g for x in node.attribute if x.HasField("g")):
            yield from _rows(inner, names, tables)
