"""The cases of one operator, dtype and seed, which all checks and backends share."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ._case import Case
from ._casefile import read_golden
from ._dtypes import cast
from ._errors import DescriptionError, InvalidInput
from ._operator import Operator
from ._settings import PROFILES, Settings
from ._verdict import Oracle

T = TypeVar("T")


class Corpus:
    def __init__(self, op: Operator, dtype: str, settings: Settings) -> None:
        self.op, self.dtype = op, dtype
        self.oracle = Oracle(op)
        self._settings = settings
        self._remembered: dict[object, Any] = {}

    def generated(self) -> Iterable[Case]:
        from ._generate import generate  # Hypothesis is slow to import.

        cases = map(
            self._valid, generate(self.op, self.dtype, self._settings.seed, self._settings.count)
        )
        return self.remember("generated", lambda: list(cases)) if self._is_small else cases

    @cached_property
    def golden(self) -> list[Case]:
        return [case for case in read_golden(self.op).values() if case.dtype == self.dtype]

    def remember(self, key: object, compute: Callable[[], T]) -> T:
        """Past the largest profile nothing is kept, so that memory stays flat."""
        if not self._is_small:
            return compute()
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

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

    @property
    def _is_small(self) -> bool:
        return self._settings.count <= max(PROFILES.values())

    def _valid(self, case: Case) -> Case:
        try:
            self.oracle.outputs(case)
        except InvalidInput as error:
            problem = f"its generator made a case that its reference forbids ({error})\n{case}"
            raise DescriptionError(self.op.name, problem) from error
        return case
