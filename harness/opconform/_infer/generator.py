"""The generator that varies example calls."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._cases.draw import Draw
from opconform._cases.signatures.floats import Floats
from opconform._cases.signatures.signature import Signature
from opconform._spec import Array, Case, Precision, UsageError, cast, dtype_name, widen
from opconform._spec.coverage import Call
from opconform._spec.guesses import CONFIG_STRIDE, Arguments, Direction, KernelCost

from .constants import CONFIG, Constants
from .corrections import corrected, fitting
from .example import Example, Hints
from .extents import Symbol
from .inference import infer_signature
from .limits import Limits, find_limits
from .probes import Prober
from .reference import Reference
from .table import table
from .variation import Variation
from .varying import largest_in, varied

RUN_WORK = 1.5e7  # Of one dtype at the usual effort: some 20 seconds on a slow core.
# On data this far from the example's, another order of the same algebra may cancel a few times more
# than the reference's does. An unstable one, such as a one-pass variance, loses hundreds of times.
FAR, FAR_SLACK = 16, 4
FEWEST_CASES = 10
RUN_COMPILATIONS, FEWEST_SHAPES = 32, 6  # One takes about a second.
STAND_INS = 8  # So many are drawn for a refused case, before it counts as declined.
ONLY_ON_PURPOSE = 1e-12  # The chance of a choice that only `stand_ins`, or shrinking, makes.


class NearExamples:
    """Varies shapes, ranks, attributes and data, as far as the reference follows."""

    def __init__(
        self,
        reference: Reference,
        examples: Sequence[Example],
        hints: Hints,
        effort: float,
        seed: int,
        own: Signature | None,
        remembered: Callable[[int, Callable[[], Signature]], Signature],
    ) -> None:
        """`own` corrects the signature of each example that it fits."""
        self._effort, self._seed = effort, seed
        self._budget = RUN_WORK * effort / len(examples) ** 0.5
        self._variations = []
        for number, fits in enumerate(fitting(own or Signature(), examples)):
            prober = Prober(examples[number], reference)
            signature = remembered(number, functools.partial(infer_signature, prober, hints))
            found = _variation(signature, prober, hints, own if fits else None, self._budget)
            self._variations.append(found)
        self._constants: dict[Variation, Constants] = {}
        self._examples = {f"example_{number}": x for number, x in enumerate(examples)}
        self._small_examples = [name for name, x in self._examples.items() if not x.is_large]
        self._limits: dict[str, dict[Variation, Limits]] = {}  # By dtype, of the latest backend.
        self._learnt: dict[tuple[str, str], dict[Variation, Limits]] = {}
        self.cost: KernelCost | None = None
        self.close = reference.close

    @property
    def large_examples(self) -> dict[str, Arguments]:
        return {name: x.arguments for name, x in self._examples.items() if x.is_large}

    @property
    def structured_inputs(self) -> set[str]:
        """Those whose elements must not be copied over each other."""
        return {n for x in self.signatures for n in x.shapes if not x.values_of(n).is_free}

    @property
    def signatures(self) -> list[Signature]:
        return [variation.signature for variation in self._variations]

    def count_cost(self, cost_of: Callable[[Arguments], KernelCost | None]) -> None:
        def steps(call: Example) -> int:
            return (cost_of(call.arguments) or KernelCost()).interpreted_steps

        first = self._variations[0]
        calls = [first.small, first.example][not first.example.is_large :]
        self.cost = next(filter(None, (cost_of(call.arguments) for call in calls)), KernelCost())
        for variation in self._variations if self.cost.interpreted_steps else ():
            variation.count_work(steps)

    def affordable(self, count: int) -> int:
        typical = np.mean([variation.extents.typical_work for variation in self._variations])
        most = int(self._budget / 2 / typical)
        if self.cost and self.cost.compiles_for_layouts:
            most = min(most, self._shapes)
        return min(count, max(most, FEWEST_CASES))

    def is_example(self, case: Case) -> bool:
        def is_it(example: Example) -> bool:
            given = example.present
            return (
                (given.keys(), dict(example.attrs)) == (case.inputs.keys(), dict(case.attrs))
                and all(x.shape == case[name].shape for name, x in given.items())
                and all(
                    cast(x, dtype_name(case[n])).tobytes() == case[n].tobytes()
                    for n, x in given.items()
                )
            )

        return any(map(is_it, self._examples.values()))

    def rank_change(self, case: Case) -> int:
        given = [x.present for x in self._examples.values()]
        alike = [x for x in given if x.keys() == case.inputs.keys()] or given[:1]
        changes = (sum(case[n].ndim - x[n].ndim for n in x if n in case.inputs) for x in alike)
        return min(changes, key=abs)

    def other_attrs(self, case: Case) -> Arguments | None:
        alike = (x for x in self._variations if x.example.present.keys() == case.inputs.keys())
        if (variation := next(alike, None)) is None:
            return None
        call = variation.example.with_inputs(case.inputs).with_attrs(case.attrs)
        changes = [
            {name: value}
            for name, values in variation.signature.domains.items()
            if isinstance(values, list) and name not in variation.signature.sizing_attributes
            for value in values
            if value != case[name]
        ]
        other = call.with_attrs(changes[case.seed % len(changes)]) if changes else None
        return (
            other.attrs
            if other and variation.prober.is_valid(other, largest_in(case.dtype))
            else None
        )

    def far_inputs(self, case: Case, factor: float) -> dict[str, tuple[float, float]]:
        variation = self._variation_of(case)
        every = {name: variation.signature.values.get(name) for name in case.inputs}
        return {
            name: values.usual_range
            for name, values in every.items()
            if isinstance(values, Floats)
            and case[name].size < 2**20
            and _is_far(widen(case[name]), values, factor)
        }

    def precision_on(self, case: Case, precision: Precision) -> Precision:
        values = self._variation_of(case).signature.values
        gates = tuple(name for name, x in values.items() if getattr(x, "log_gate", False))
        precision = replace(precision, log_gates=gates)
        if not (far := self.far_inputs(case, FAR)):
            return precision
        logits = [widen(case[name]) for name in far if getattr(values[name], "logits", False)]
        size = max((np.abs(x[np.isfinite(x)]).max(initial=0) for x in logits), default=0)
        return replace(precision, slack=FAR_SLACK, logit_size=float(size))

    def with_usual_data(self, case: Case, names: Sequence[str]) -> Arguments | None:
        plain = self._variation_of(case).plain_like({n: x.shape for n, x in case.inputs.items()})
        return {name: plain.present[name] for name in names} if plain else None

    def learn_limits(self, dtype: str, backend: str, takes: Callable[[Arguments], bool]) -> None:
        if (dtype, backend) not in self._learnt:
            self._learnt[dtype, backend] = {x: find_limits(x, takes) for x in self._variations}
        self._limits[dtype] = self._learnt[dtype, backend]

    def direction(self, case: Case) -> Direction | None:
        alike = self._limits_near(case)
        found = [next(limits.directions(case), None) for limits in alike]
        return found[0] if found and all(found) else None

    def stand_ins(self, case: Case) -> Iterator[Sequence[Any]]:
        if not case.choices:
            return
        if all(x.allows_one_shape for x in self._limits_near(case)) and self.direction(case):
            return  # More data at the example's own shape would stand for nothing.
        seed, _, *rest = case.choices
        for number in range(STAND_INS):
            yield [(seed + 1 + number) % 2**24, True, *(() if number else rest)]

    def table(self, compared: Sequence[Call]) -> str:
        return table(self._variations, compared)

    def __call__(self, draw: Draw) -> dict[str, Any]:
        is_within_limits = draw.flag(ONLY_ON_PURPOSE)
        examples = self._small_examples
        if examples and (corner := draw.one_corner(*examples, chance=0.01)):
            return self._examples[corner].arguments
        variation = draw.choice(*self._variations)
        limits = self._limits.get(draw.dtype, {}).get(variation) if is_within_limits else None
        compiles = bool(self.cost and self.cost.compilations)
        if variation not in self._constants:
            share = min(self._effort, 1) ** 0.5 / (4 if compiles else 1)
            self._constants[variation] = Constants(
                variation, share, self.cost.blocks if self.cost else ()
            )
        constants = self._constants[variation].draw(draw, only_corners=compiles)
        if (config := constants.get(CONFIG)) is not None and self.cost:
            period = CONFIG_STRIDE * len(self.cost.blocks)
            draw._seed += (
                config * CONFIG_STRIDE - draw._seed % period // CONFIG_STRIDE * CONFIG_STRIDE
            )
        chosen = {x: n for x, n in constants.items() if isinstance(x, Symbol)}
        attrs = {x: n for x, n in constants.items() if isinstance(x, str) and x != CONFIG}
        # Shrinking turns the flag off, and is then free to find any shape.
        if compiles and draw.flag(1 - ONLY_ON_PURPOSE):
            extents = variation.extents
            counts = (
                extents.small | chosen
                if chosen
                else extents.draw_among(draw, self._shapes, self._seed)
            )
        else:
            counts = variation.extents.draw(draw, chosen)
        return varied(limits or Limits(variation), counts, attrs, draw).arguments

    @property
    def _shapes(self) -> int:
        """How many a kernel gets that compiles for them, besides those of the corners."""
        compilations = self.cost.compilations if self.cost else 1
        return max(int(RUN_COMPILATIONS * self._effort / compilations), FEWEST_SHAPES)

    def _variation_of(self, case: Case) -> Variation:
        shapes = {name: x.shape for name, x in case.inputs.items()}
        alike = [x for x in self._variations if x.example.present.keys() == shapes.keys()]
        return next((x for x in alike if x.signature.solve(shapes)), self._variations[0])

    def _limits_near(self, case: Case) -> list[Limits]:
        every = self._limits[case.dtype].values()
        alike = [x for x in every if x.variation.example.present.keys() == case.inputs.keys()]
        first = next(iter(case.inputs))
        return [
            x for x in alike if x.variation.example.present[first].ndim == case[first].ndim
        ] or alike


def _variation(
    signature: Signature, prober: Prober, hints: Hints, own: Signature | None, budget: float
) -> Variation:
    if own is None:
        return Variation(signature, prober, hints, budget)
    found = Variation(corrected(signature, own, prober.example), prober, hints, budget)
    given = {symbol: symbol.given for symbol in found.symbols.values()}
    if not any(prober.is_valid(found.plain(x)) for x in (found.extents.small, given)):
        raise UsageError(f"the reference does not take the calls of this:\n{found.signature}")
    return found


def _is_far(array: Array, values: Floats, factor: float) -> bool:
    """From the example's size and from 1, or by a value that is no number."""
    shown = np.abs(array[array != values.masked])
    if not (shown.any() and values.example is not None and np.isfinite(shown).all()):
        return bool(shown.any())
    usual = max(map(abs, values.usual_range))
    return not min(usual, 1) / factor <= shown.max() <= max(usual, 1) * factor
