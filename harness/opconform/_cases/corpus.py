"""The cases of one operator, dtype and seed, which all checks and backends share."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opconform._files import read_golden
from opconform._spec import FLOATS, Case, DescriptionError, InvalidInput, Operator, cast, is_float
from opconform._spec.guesses import UNREAD_NAN
from opconform._verdict import Cache, DiskCache, Judge, Oracle, require_repeatable_case

MOST_CASES_IN_MEMORY = 200  # Enough for opconform.check.
SAMPLED_STEPS = 6000
REPEATED_CASES = 3  # Their reference is run again, to see whether it is random.


class Corpus:
    """The generated and golden cases of one operator and dtype, with their judge."""

    def __init__(
        self,
        op: Operator,
        dtype: str,
        seed: int,
        count: int,
        in_families: bool = False,
        judge: Judge | None = None,
    ) -> None:
        self.op, self.dtype, self.in_families = op, dtype, in_families
        self.is_on_disk = count > MOST_CASES_IN_MEMORY
        self.cache = DiskCache() if self.is_on_disk else Cache()
        self.judge = judge or Oracle(op, self.cache)
        self._seed, self._count = seed, count

    def generated(self) -> Iterator[Case]:
        return map(self.cache.get, self._keys)

    def sample(self, step: int = 1) -> Iterator[Case]:
        """One generated case of every `step`. A kernel that is interpreted gets fewer still."""
        cost = self.op.guesses and self.op.guesses.cost
        if cost and cost.interpreted_steps:
            step *= max(math.ceil(self.count * cost.interpreted_steps / SAMPLED_STEPS), 3)
        return itertools.islice(self.generated(), 0, None, step)

    def large_examples(self) -> Iterator[Case]:
        examples = self.op.guesses.large_examples if self.op.guesses else {}
        for name, arguments in examples.items():
            yield replace(self.op.case(self.dtype, **arguments), name=name)

    def richest_first(self) -> Iterator[Case]:
        """By the number of axes longer than 1. Cases with a long axis come last."""

        def rank(key: Hashable) -> tuple[bool, int]:
            case = self.cache.get(key)
            rich = sum(extent > 1 for x in case.inputs.values() if x.size for extent in x.shape)
            return not any("long" in corner for corner in case.corners), rich

        return map(self.cache.get, sorted(self._keys, key=rank)[::-1])

    @property
    def count(self) -> int:
        return len(self._keys)

    @cached_property
    def golden(self) -> list[Case]:
        files = [case for case in read_golden(self.op).values() if case.dtype == self.dtype]
        return files + self.op._stored_cases(self.dtype)

    def with_cotangent(self, case: Case, later: Sequence[str] | None = None) -> Case:
        """Gives one to the first output and to the `later` ones: by default those with `grad`.

        None is all ones, which hides a gradient that goes to the wrong place. In half of the cases
        all are zeros but one, so that each output's gradient is also seen alone.
        """
        if UNREAD_NAN in case.corners:  # Stale memory is a server's. Training pads with numbers.
            case = case.with_values(
                **{n: np.where(x != x, 0, x) for n, x in case.inputs.items() if is_float(x)}
            )
        later = self.op.later_outputs(self.dtype) if later is None else later
        dtypes, rng = self.op.output_dtypes(case), np.random.default_rng([case.seed, 1])
        first = self.op.outputs[0].name
        drawn = {
            name: cast(self._cotangent_values(case, output.shape, rng), dtype)
            for (name, dtype), output in zip(dtypes.items(), self.judge.outlines(case))
            if name == first or name in later
        }
        used = [name for name in drawn if dtypes[name] in FLOATS] or [first]
        is_corner = case.name in case.corners
        is_undeclared = not set(later) <= set(self.op.later_outputs(self.dtype))
        if is_undeclared and self.op.gradient and not self.op.has_autograd:
            # Differences judge only a sample, so most cases are left to the gradient function.
            used = [first] if is_corner or rng.random() < 0.6 else used
        if not is_corner and rng.random() < 0.5:
            used = [used[rng.integers(len(used))]]
        drawn = {name: x if name in used else np.zeros_like(x) for name, x in drawn.items()}
        return replace(case, cotangent=drawn.pop(first), later_cotangents=drawn)

    def _cotangent_values(self, case: Case, shape: Sequence[int], rng: np.random.Generator) -> Any:
        if case.exact or rng.random() < 0.15:
            return rng.integers(1, 5, shape) * rng.choice((1, -1), shape)
        values = rng.standard_normal(shape)
        return values * (1 if self.dtype == "float16" else rng.choice((1, 1, 1e-6, 1e3)))

    @cached_property
    def _keys(self) -> list[Hashable]:
        from .families import generate_families  # Hypothesis is slow to import.
        from .generate import generate

        keys: list[Hashable] = []
        source = generate_families if self.in_families else generate
        count = self.op.guesses.affordable(self._count) if self.op.guesses else self._count
        cases = source(self.op, self.dtype, self._seed, count)
        following = next(cases, None)
        while case := following:
            self.judge.expect(case)
            following = next(cases, None)  # While the reference runs.
            keys.append(("generated", len(keys)))
            self.cache.put(keys[-1], self._valid(case))
            if len(keys) <= REPEATED_CASES:
                self.judge.apply(require_repeatable_case, case)
        return keys

    def _valid(self, case: Case) -> Case:
        try:
            self.judge.outlines(case)
        except InvalidInput as error:
            problem = f"its generator made a case that its reference forbids ({error})\n{case}"
            raise DescriptionError(self.op.name, problem) from error
        return case
