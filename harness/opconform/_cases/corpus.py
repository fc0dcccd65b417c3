"""The cases of one operator, dtype and seed, which all checks and backends share."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from opconform._files import read_golden
from opconform._spec import Case, DescriptionError, InvalidInput, Model, Operator, cast
from opconform._verdict import Cache, DiskCache, ModelOracle, Oracle

MOST_CASES_IN_MEMORY = 200  # Enough for opconform.check.


class Corpus:
    """The generated and golden cases of one operator and dtype, with their oracle."""

    def __init__(self, op: Operator, dtype: str, seed: int, count: int) -> None:
        self.op, self.dtype = op, dtype
        self.is_on_disk = count > MOST_CASES_IN_MEMORY
        self.cache = DiskCache() if self.is_on_disk else Cache()
        self.oracle = (ModelOracle if isinstance(op, Model) else Oracle)(op, self.cache)
        self._seed, self._count = seed, count

    def generated(self) -> Iterator[Case]:
        return map(self.cache.get, self._keys)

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
        return [case for case in read_golden(self.op).values() if case.dtype == self.dtype]

    def with_cotangent(self, case: Case) -> Case:
        """Never all ones, which hides a gradient that goes to the wrong place."""
        shape = self.oracle.outputs(case)[0].shape
        rng = np.random.default_rng([case.seed, 1])
        if case.exact or rng.random() < 0.15:
            values = rng.integers(1, 5, shape) * rng.choice((1, -1), shape)
        else:
            values = rng.standard_normal(shape) * (
                1 if self.dtype == "float16" else rng.choice((1, 1, 1e-6, 1e3))
            )
        return replace(case, cotangent=cast(values, self.op.outputs[0].dtype or self.dtype))

    @cached_property
    def _keys(self) -> list[Hashable]:
        from .generate import generate  # Hypothesis is slow to import.

        keys: list[Hashable] = []
        for case in generate(self.op, self.dtype, self._seed, self._count):
            keys.append(("generated", len(keys)))
            self.cache.put(keys[-1], self._valid(case))
        return keys

    def _valid(self, case: Case) -> Case:
        try:
            self.oracle.outputs(case)
        except InvalidInput as error:
            problem = f"its generator made a case that its reference forbids ({error})\n{case}"
            raise DescriptionError(self.op.name, problem) from error
        return case
