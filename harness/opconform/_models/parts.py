"""Judging each part of a graph where it stands, on the inputs that another model gives it.

A tensor's twin is one of the other model's with the same values, within the errors of the part that
made it. There the part ends, and the next one starts from the twin, so errors do not pile up. A
tensor with no twin may be a step that the other model lacks. docs/models.md has the rules.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opconform._spec import FLOATS, Array, Results, widen
from opconform._verdict import Steps, sketch

from .evaluator import Evaluator
from .graph import reads
from .lowering import calibrated_range
from .node_kinds import CONVERTING, MOVING, QUANTISED_INPUTS, SIMPLE, has_weights
from .node_runner import CannotEvaluate
from .noise import MOST_QUANTISED, Arithmetic, Noise

# In root mean squares of the imagined errors. Fine arithmetic leaves room for other formulas.
FINE_LIMIT, COARSE_LIMIT, COARSE_FROM = 8, 3, 1e-4
NEAR_SHARE = 0.3  # Of its size: a tensor that is this close is what it was meant to be.
# A scale or a bias that was moved spoils the tensors of two sums at most, before it is made up for.
MISSES = 3
MASKED = -5000  # Converters write a mask as -inf, as the lowest float, or as -1e4.
# The runs. The first four are exact, and differ only in what they go on from.
OWN = 0  # From each twin.
UNLED = 1  # From its own tensors, so that a twin that was mistaken spoils nothing.
MENDED = 2  # At a miss too, from what the tensor was meant to be.
CONTROL = 3  # At a miss, from a tensor that is off by no more than its rounding errors.
NOISY = 4
# A drowned miss must do more than those errors, and explain what is left beyond chance.
LEAST_EFFECT, LEAST_EXPLAINED, STANDARD_ERRORS = 2.5, 0.6, 4


class Miss(NamedTuple):
    """A tensor that is not what it was meant to be, and the nodes since the last twins."""

    name: str
    nodes: Sequence[int]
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


@dataclass
class Parts:
    """What a walk along the graph has found.

    Attributes:
        fault: The first part that is wrong.
        suspect: The first that may be, behind a decision that could rightly have gone either way.
        shares: By node, its error over the bound of its part.
        widest: The largest bound of a part, as a share of its result.
        is_whole: Whether the parts lead to every output.
    """

    fault: Miss | None = None
    suspect: Miss | None = None
    shares: dict[int, float] = field(default_factory=dict)
    count: int = 0
    widest: float = 0
    is_whole: bool = True


class Distance(NamedTuple):
    """Between a tensor and another model's."""

    share: float  # Of its bound.
    width: float  # Of that bound, as a share of the tensor.
    relative: float
    words: str
    is_from_the_miss: bool = False  # Whether mending an earlier miss would bring the two closer.


class Walk:
    """Runs a graph once exactly and a few times with errors, node by node and side by side."""

    def __init__(self, evaluator: Evaluator, theirs: Steps, arithmetic: Arithmetic) -> None:
        """Unless the weights are converted, `theirs` are this graph's, so names are certain."""
        self._evaluator, self._graph, self._theirs = evaluator, evaluator.graph, theirs
        self._by_name = not arithmetic.is_converted
        runs = 2 if sum(x.size for x in theirs.sketches) > 2**16 else 8
        sizes: dict[Any, Any] = {}
        self._noises = [*[None] * NOISY, *(Noise(n, arithmetic, sizes) for n in range(runs))]
        self._values: list[dict[str, Any]] = [{} for _ in self._noises]
        self._lineages: dict[str, Lineage] = {}
        self._taken: set[int] = set()
        self._parts = Parts()

    def run(self, feeds: Results, expected: Results) -> Parts:
        graph, parts = self._graph, self._parts
        for values in self._values:
            values.update(feeds)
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
        for values, noise in zip(others, self._noises[1:]):
            values.update(results)
            if noise or any(values.get(x) is not exact.get(x) for x in names):
                with contextlib.suppress(CannotEvaluate):
                    values.update(evaluated(values, noise))
        return [name for name in results if name in self._graph.data]

    def _judged(self, index: int, name: str, expected: Array | None) -> Lineage:
        node, value = self._graph.nodes[index], self._values[OWN][name]
        before = [self._lineages[x] for x in reads(node) if x in self._lineages]
        misses = [x.miss for x in before if x.miss]
        own = Lineage(
            frozenset([index]).union(*(x.nodes for x in before if not x.miss)),
            min(misses, key=lambda miss: max(miss.nodes), default=None),
            max((x.misses for x in before), default=0),
            node.op_type not in SIMPLE or any(x.has_sum for x in before),
            self._evaluator.decides(index) or any(x.may_jump for x in before),
            node.op_type in QUANTISED_INPUTS or any(x.is_quantised for x in before),
        )
        if (
            expected is None
            and node.op_type in MOVING
            and before
            and not any(x.nodes for x in before)
        ):
            return Lineage()
        if self._evaluator.dtypes[name] not in FLOATS or not getattr(value, "size", 0):
            return own
        # A layer that does nothing must not pass for the one before it.
        may_repeat = node.op_type in CONVERTING and not own.miss
        first: tuple[Distance, Array] | None = None
        for key, twin, is_meant in self._candidates(name, may_repeat, value, expected):
            found = self._distance(name, self._as_clipped(index, twin))
            if own.miss and found.share <= 1 and found.is_from_the_miss:
                return own._replace(misses=MISSES)
            if own.is_quantised and found.width > MOST_QUANTISED:
                found = found._replace(share=found.relative / MOST_QUANTISED, width=MOST_QUANTISED)
            self._parts.shares[index] = min(found.share, self._parts.shares.get(index, np.inf))
            if found.share <= 1 and found.width < 1:
                self._take(name, key, twin, found)
                return Lineage()
            if found.share > 1 and (is_meant or found.relative < NEAR_SHARE):
                first = first or (found, twin)
        if first is None:
            return own
        if not own.miss:
            self._values[MENDED][name] = np.where(first[1] < MASKED, value, first[1])
            self._values[CONTROL][name] = self._values[NOISY][name]
        miss = own.miss or Miss(name, sorted(own.nodes), first[1], first[0].words)
        count = own.misses + (own.has_sum or self._by_name)
        return own._replace(miss=miss, misses=count, has_sum=False)

    def _candidates(self, name: str, may_repeat: bool, value: Array, expected: Array | None) -> Any:
        """Each with its key, and whether it is known to be what the tensor is meant to be."""
        theirs, namesake = self._theirs, self._theirs.keys.get(name)
        if expected is not None:
            yield from [(namesake, widen(expected), True)] * (expected.shape == value.shape)
            return
        if namesake is not None and theirs.sketches[namesake].size == value.size:
            yield namesake, theirs.tensor(namesake, value.shape), True
        if self._by_name or (own := sketch(value)).is_uniform:
            return
        keys = [
            key
            for key, other in enumerate(theirs.sketches)
            if other.size == own.size and (may_repeat or key not in self._taken)
        ]
        nearest = min(keys, key=lambda key: own.distance(theirs.sketches[key]), default=None)
        if nearest not in (None, namesake):
            yield nearest, theirs.tensor(nearest, value.shape), False

    def _as_clipped(self, index: int, twin: Array) -> Array:
        node = self._graph.nodes[index]
        if node.op_type != "DequantizeLinear":
            return twin
        known = self._evaluator.with_weights(self._values[OWN])
        return twin.clip(*calibrated_range(node, known, twin))

    def _take(self, name: str, key: int | None, twin: Array, found: Distance) -> None:
        own, dtype = self._values[OWN][name], self._evaluator.dtypes[name]
        twin = np.where(twin < MASKED, own, twin)
        for values, noise in zip(self._values, self._noises):
            values[name] = noise.on_stored(twin, dtype) if noise else twin
        self._values[UNLED][name] = own
        self._taken |= {key} if key is not None else set()
        self._parts.count += 1
        self._parts.widest = max(self._parts.widest, found.width)

    def _distance(self, name: str, twin: Array) -> Distance:
        own, unled, mended, control, *noisy = (np.asarray(values[name]) for values in self._values)
        with np.errstate(all="ignore"):
            # What is NaN or masked on both sides counts for nothing.
            counted = ~((np.maximum(own, twin) < MASKED) | (np.isnan(own) & np.isnan(twin)))
            counted &= ~np.isinf(twin) | (own != twin)
            errors = np.where(
                counted, np.nan_to_num(np.abs(own - twin), nan=np.inf, posinf=np.inf), 0
            )
            variance = sum(_square_of(x, own) for x in noisy) / len(noisy) + _square_of(unled, own)
            rounding = np.finfo(
                np.float64 if self._evaluator.dtypes[name] == "float64" else np.float32
            )
            sizes = _square_of(twin, np.zeros(twin.shape)) * counted
            variance = np.atleast_1d((variance + sizes * (rounding.eps / 2) ** 2) * counted)
            # A few runs say little of one element, so each gets at least what is usual around it.
            rows = variance.sum(-1, keepdims=True) / np.maximum(
                np.atleast_1d(counted).sum(-1, keepdims=True), 1
            )
            usual = np.median(rows[rows > 0]) / 4 if rows.any() else float(rounding.tiny) ** 1.5
            variance = np.maximum(variance, np.maximum(rows, usual))
            count, size = max(int(counted.sum()), 1), float(sizes.sum()) ** 0.5 or np.inf
            noise = float((variance * counted).sum()) ** 0.5 / size
            limit = (COARSE_LIMIT if noise > COARSE_FROM else FINE_LIMIT) + 6 / count**0.5
            ratios = (np.square(errors) / variance).reshape(own.shape)
            share = float(ratios.sum() / count) ** 0.5 / limit
            relative = float(np.linalg.norm(errors)) / size if size < np.inf else np.inf
            is_from_the_miss = mended is not own and _is_explained(
                own, [twin, mended, control], np.reshape(counted / variance**0.5, own.shape)
            )
        worst = np.unravel_index(ratios.argmax(), own.shape)
        words = (
            f"{name}{[int(i) for i in worst]}: got {own[worst]:.9g}, expected {twin[worst]:.9g} "
            f"(the tensor is off by {relative:.2g} times its size)"
        )
        return Distance(share, limit * noise, relative, words, is_from_the_miss)


def _is_explained(own: Array, others: Sequence[Array], weights: Array) -> bool:
    """Whether a miss has only sunk under later errors, as one does in a residual sum.

    If a later node makes up for it, mending it does harm. If one ignores it, that does nothing.
    """
    if any(x.shape != own.shape for x in others):
        return False
    differences = (((own - x) * weights).ravel() for x in others)
    error, effect, control = (np.where(np.isfinite(x), x, 0) for x in differences)
    if not (size := np.linalg.norm(effect)) > LEAST_EFFECT * np.linalg.norm(control):
        return False
    explained = error @ effect / size**2
    # All rows share the errors of the weights, so few of the elements are independent.
    chance = np.linalg.norm(error - explained * effect) / size / own.size**0.25
    return bool(explained > max(LEAST_EXPLAINED, STANDARD_ERRORS * chance))


def _square_of(run: Array, exact: Array) -> Array:
    """Of their difference. A run that overflows, or has other shapes, widens no bound."""
    if run.shape != exact.shape:
        return np.zeros(exact.shape)
    squares = np.square(np.subtract(run, exact, dtype=np.float64))
    return np.where(squares < np.inf, squares, 0)


def main_node(miss: Miss, kinds: Sequence[str]) -> int:
    """The one to name for a part: its last with weights, or else its first that computes."""
    heavy = [index for index in miss.nodes if has_weights(kinds[index])]
    computing = [index for index in miss.nodes if kinds[index] not in CONVERTING]
    return (heavy[::-1] or computing or miss.nodes[::-1])[0]
