"""Judging each part of a graph where it stands, on the inputs that another model gives it.

A tensor's twin is one of the other model's with the same values, within the errors of the part that
made it. There the part ends, and the next one starts from the twin, so errors do not pile up. A
tensor with no twin may be a step that the other model lacks. docs/models.md has the rules.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from opconform._backends.onnx.values import as_tensors
from opconform._spec import FLOATS, Array, Results
from opconform._verdict import Steps

from .distance import Distance, Runs, distance, mask_level
from .evaluator import Evaluator, are_equal
from .graph import reads
from .lowering import Quantiser
from .node_kinds import (
    CONVERTING,
    MOVING,
    QUANTISED_INPUTS,
    RANDOM,
    SIMPLE,
    has_weights,
    is_requantising,
)
from .node_runner import CannotEvaluate
from .noise import MOST_QUANTISED, SIXTEEN_BITS, Arithmetic, Noise
from .twins import Twins

NEAR_SHARE = 0.3  # Of its size: a tensor that is this close is what it was meant to be.
# A scale or a bias that was moved spoils the tensors of two sums at most, before it is made up for.
MISSES = 3
OWN, UNLED, MENDED, CONTROL, NOISY = range(5)  # The runs, as `Runs` lists them.


class Miss(NamedTuple):
    """A tensor that is not what it was meant to be, and the nodes since the last twins.

    Its `strays` found no twin, though the other model had a tensor of their size left.
    """

    name: str
    nodes: Sequence[int]
    strays: Sequence[int]
    twins: Results  # Those that they started from.
    meant: Array
    words: str


class Lineage(NamedTuple):
    """What lies between a tensor and the last twins that it came from."""

    nodes: frozenset[int] = frozenset()
    miss: Miss | None = None  # The first.
    misses: int = 0  # Of sums and functions, each after the other.
    has_sum: bool = False  # Since the last miss.
    may_jump: bool = False
    is_quantised: bool = False
    strays: frozenset[int] = frozenset()
    twins: Results = MappingProxyType({})


@dataclass
class Parts:
    """What a walk along the graph has found.

    Attributes:
        fault: The first part that is wrong.
        suspect: The first that may be, behind a decision that could rightly have gone either way.
        shares: By node, its error over the bound of its part.
        clipping: By quantiser, the share of its input that is cut.
        largest_error, widest: Of a part and of its bound, as a share of its result.
        is_whole: Whether the parts lead to every output, and those have more than NaN.
    """

    fault: Miss | None = None
    suspect: Miss | None = None
    shares: dict[int, float] = field(default_factory=dict)
    clipping: dict[int, float] = field(default_factory=dict)
    count: int = 0
    largest_error: float = 0
    widest: float = 0
    is_whole: bool = True


class Walk:
    """Runs a graph once exactly and a few times with errors, node by node and side by side."""

    def __init__(
        self, evaluator: Evaluator, theirs: Steps, arithmetic: Arithmetic, sizes: dict[Any, Any]
    ) -> None:
        """Unless the weights are converted, `theirs` are this graph's, so names are certain."""
        self._evaluator, self._graph, self._theirs = evaluator, evaluator.graph, theirs
        self._by_name = not arithmetic.is_converted
        runs = 2 if sum(x.size for x in theirs.sketches) > 2**16 else 8
        self._noises = [*[None] * NOISY, *(Noise(n, arithmetic, sizes) for n in range(runs))]
        self._values: list[dict[str, Any]] = [{} for _ in self._noises]
        self._lineages: dict[str, Lineage] = {}
        self._parts = Parts()

    def run(self, feeds: Results, expected: Results) -> Parts:
        graph, parts = self._graph, self._parts
        for values in self._values:
            values.update(feeds)
        self._twins = Twins(self._theirs, feeds, self._by_name)
        parts.is_whole = any((x == x).any() for x in as_tensors(expected).values())
        last_use = {name: index for index, node in enumerate(graph.nodes) for name in reads(node)}
        for index, node in enumerate(graph.nodes):
            for name in self._step(index):
                self._lineages[name] = lineage = self._judged(index, name, expected.get(name))
                is_wrong = lineage.misses >= (1 if self._by_name else MISSES)
                if name in expected:
                    is_wrong = lineage.miss is not None
                    parts.is_whole &= not lineage.nodes
                if is_wrong and not lineage.may_jump:
                    parts.fault = lineage.miss
                    return parts
                parts.suspect = parts.suspect or (lineage.miss if is_wrong else None)
            for name in (name for name in reads(node) if last_use[name] == index):
                for values in self._values:
                    values.pop(name, None)
        return parts

    def _step(self, index: int) -> list[str]:
        """Gives the names of the node's results that follow the data."""
        names, (exact, *others) = reads(self._graph.nodes[index]), self._values

        def evaluated(values: dict[str, Any], noise: Noise | None) -> dict[str, Any]:
            known = self._evaluator.with_weights(values)
            return self._evaluator.step(index, {x: known[x] for x in names}, noise)

        exact.update(results := evaluated(exact, None))
        if self._graph.nodes[index].op_type == "QuantizeLinear":
            known = self._evaluator.with_weights(exact)
            self._parts.clipping[index] = self._evaluator.clipped_share(index, known)
        for values, noise in zip(others, self._noises[1:]):
            values.update(results)
            if noise or any(values.get(x) is not exact.get(x) for x in names):
                with contextlib.suppress(CannotEvaluate):
                    values.update(evaluated(values, noise))
        return [name for name in results if name in self._graph.data]

    def _judged(self, index: int, name: str, expected: Array | None) -> Lineage:
        node, value = self._graph.nodes[index], self._values[OWN][name]
        before = [self._lineages[x] for x in reads(node) if x in self._lineages]
        ends = (x for x in reads(node) if x in self._lineages and not self._lineages[x].nodes)
        twins = {x: self._values[OWN][x] for x in ends}
        misses = [x.miss for x in before if x.miss]
        own = Lineage(
            frozenset([index]).union(*(x.nodes for x in before if not x.miss)),
            min(misses, key=lambda miss: max(miss.nodes), default=None),
            max((x.misses for x in before), default=0),
            node.op_type not in SIMPLE or any(x.has_sum for x in before),
            self._evaluator.decides(index, self._graph.outputs) or any(x.may_jump for x in before),
            node.op_type in QUANTISED_INPUTS or any(x.is_quantised for x in before),
            frozenset().union(*(x.strays for x in before if not x.miss)),
            twins | {key: y for x in before if not x.miss for key, y in x.twins.items()},
        )
        is_moved = node.op_type in MOVING and before and not any(x.nodes for x in before)
        if is_moved and expected is None and not self._twins.is_unlike_its_namesake(name, value):
            return Lineage()
        if node.op_type in RANDOM and self._by_name:
            return Lineage(may_jump=not self._take_as_drawn(name))
        dtype = self._evaluator.dtypes[name]
        is_in_steps = self._by_name and is_requantising(node.op_type)
        if not (dtype in FLOATS or is_in_steps) or not getattr(value, "size", 0):
            stored = self._evaluator.rounded({name: value})
            is_right = expected is not None and are_equal(stored, {name: expected})
            return Lineage() if is_right and not own.miss else own
        # A layer that does nothing must not pass for the one before it.
        may_repeat = node.op_type in CONVERTING and not own.miss
        first: tuple[Distance, Array] | None = None
        clipped = self._clipping(index)
        for key, twin, is_meant in self._twins.candidates(name, value, expected, may_repeat):
            found = distance(self._runs(name, clipped), clipped(twin), dtype)
            if own.miss and found.share <= 1 and found.is_from_the_miss:
                return own._replace(misses=MISSES)
            if own.is_quantised and found.width > MOST_QUANTISED:
                found = found._replace(share=found.relative / MOST_QUANTISED, width=MOST_QUANTISED)
                # So wide a bound says little of many layers.
                layers = sum(has_weights(self._graph.nodes[i].op_type) for i in own.strays)
                self._parts.is_whole &= layers < MISSES
            self._parts.shares[index] = min(found.share, self._parts.shares.get(index, np.inf))
            if found.share <= 1 and found.width < 1:
                self._take(name, key, twin, found)
                return Lineage()
            if found.share > 1 and (is_meant or found.relative < NEAR_SHARE):
                first = first or (found, twin)
            if node.op_type not in CONVERTING or (is_moved and is_meant):
                own = own._replace(strays=own.strays | {index})
        if first is None:
            return own
        if not own.miss:
            self._values[MENDED][name] = np.where(first[1] < mask_level(first[1]), value, first[1])
            self._values[CONTROL][name] = self._values[NOISY][name]
        words = self._words(name, first[1], first[0])
        miss = own.miss or Miss(
            name, sorted(own.nodes), sorted(own.strays), own.twins, first[1], words
        )
        count = own.misses + (own.has_sum or self._by_name)
        return own._replace(miss=miss, misses=count, has_sum=False)

    def _take_as_drawn(self, name: str) -> bool:
        """Goes on from the runtime's random numbers, if it has shown them."""
        drawn = self._twins.namesake(name, self._values[OWN][name])
        for values in self._values if drawn is not None else ():
            values[name] = drawn
        return drawn is not None

    def _clipping(self, index: int) -> Callable[[Array], Array]:
        """What a quantiser clips is no fault of the nodes before it."""
        node, values = self._graph.nodes[index], self._values[OWN]
        if node.op_type != "DequantizeLinear":
            return np.asarray
        known = self._evaluator.with_weights(values)
        return Quantiser.of(node, known, values[node.output[0]]).clipped

    def _take(self, name: str, key: int | None, twin: Array, found: Distance) -> None:
        own, dtype = self._values[OWN][name], self._evaluator.dtypes[name]
        is_masked = twin < mask_level(twin)
        taken = np.where(is_masked, own, twin) if dtype in FLOATS else twin.astype(own.dtype)
        for values, noise in zip(self._values, self._noises):
            values[name] = noise.on_stored(taken, dtype) if noise and dtype in FLOATS else taken
        # A row that is all masked follows the mask's number, which 16 bits may not hold.
        if dtype in SIXTEEN_BITS and (is_clamped := is_masked & np.isfinite(twin)).any():
            self._values[-1][name] = np.where(is_clamped, twin, self._values[-1][name])
        self._values[UNLED][name] = self._twins.farthest(own, key, taken, found.width)
        self._twins.taken.add(key)
        self._parts.count += 1
        if found.relative < np.inf:  # Not for zeros.
            self._parts.largest_error = max(self._parts.largest_error, found.relative)
        self._parts.widest = max(self._parts.widest, found.width)

    def _runs(self, name: str, clipped: Callable[[Array], Array]) -> Runs:
        """Runs that share a tensor still share it."""
        tensors = [values[name] for values in self._values]
        shape = tensors[OWN].shape
        once = {id(x): x for x in tensors}
        once = {key: clipped(x * 1.0) if x.shape == shape else x for key, x in once.items()}
        own, unled, mended, control, *noisy = (once[id(x)] for x in tensors)
        return Runs(own, unled, mended, control, noisy)

    def _words(self, name: str, twin: Array, found: Distance) -> str:
        ours, theirs = self._values[OWN][name][found.worst], twin[found.worst]
        got, expected = (theirs, ours) if self._by_name else (ours, theirs)
        return (
            f"{name}{list(found.worst)}: got {got:.9g}, expected {expected:.9g} "
            f"(the tensor is off by {found.relative:.2g} times its size)"
        )


def main_node(miss: Miss, kinds: Sequence[str]) -> int:
    """The one to name: a stray before a part's end, or else its last with weights."""
    heavy = [index for index in miss.nodes if has_weights(kinds[index])]
    computing = [index for index in miss.nodes if kinds[index] not in CONVERTING]
    earlier = [index for index in miss.strays if index != miss.nodes[-1]]
    return (earlier or heavy[::-1] or miss.strays or computing or miss.nodes[::-1])[0]
