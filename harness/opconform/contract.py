"""Tests that any adapter must pass. docs/own-backend.md shows how to use them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from opconform._spec import DTYPES, Case, Operator, Registry, Result, require_known
from opconform._spec.backend import Backend, NotRun, Runner

from ._run.checks import CHECKS
from ._run.registry import load_registry
from ._run.session import Session
from ._run.settings import Settings
from ._run.support import supported

__all__ = ["AdapterContract"]

CASES = 4
# The field of a case through which each of these checks asks an adapter for something.
REQUESTS = {"layouts": "layouts", "memory": "options"}


class AdapterContract:
    """Subclass it as TestSomething, and name a backend and an operator that it gets right."""

    backend: str
    operator: str

    @pytest.fixture(autouse=True)
    def _look_up(self, tmp_path: Path) -> None:
        self._registry = load_registry()
        self._backend = self._registry.backend(self.backend)
        self._op = self._registry.operator(self.operator)
        self._settings = Settings(count=CASES, shrink=False, failure_folder=tmp_path)
        self._dtypes = [s.dtype for s in supported(self._registry, self._op, self._backend)]
        assert self._dtypes, f"{self.backend} claims {self.operator} in no dtype"

    def test_it_declares_known_names(self) -> None:
        adapter = self._backend.adapter
        assert not isinstance(adapter.requires, str), "requires must be a list of modules"
        for dtype in adapter.dtypes:
            require_known("dtype", dtype, DTYPES)
        for check in adapter.checks:
            require_known("check", check, CHECKS)

    def test_it_carries_each_dtype_that_it_claims(self) -> None:
        with Session(self._registry, self._settings) as session:
            for dtype in self._dtypes:
                _require_passed(session.result(self._op, self._backend, dtype, "values"))

    def test_a_runner_takes_other_shapes_and_keeps_earlier_results(self) -> None:
        _require_passed(self._result(self._registry, self._backend, "reuse"))

    def test_it_runs_the_implementation_that_it_is_given(self) -> None:
        """And lets its exception through, which must never become `unsupported`."""

        def broken(*inputs: object, **attrs: object) -> None:
            raise RuntimeError("this implementation is broken")

        table = self._registry.implementations
        spoilt = {key: replace(entry, call=broken) for key, entry in table.items()}
        result = self._result(
            replace(self._registry, implementations=spoilt), self._backend, "values"
        )
        assert result.status == "failed", f"a broken implementation gave {result.status}"

    def test_it_does_what_its_checks_ask(self) -> None:
        adapter = self._backend.adapter
        for check in (name for name in REQUESTS if name in adapter.checks):
            watched: Any = _Watching(adapter, REQUESTS[check])
            backend = replace(self._backend, adapter=watched)
            registry = replace(self._registry, backends={backend.name: backend})
            _require_passed(self._result(registry, backend, check))

    def _result(self, registry: Registry, backend: Backend, check: str) -> Result:
        with Session(registry, self._settings) as session:
            return session.result(self._op, backend, self._dtypes[0], check)


def _require_passed(result: Result) -> None:
    held = result.status in ("passed", "known_failure") and result.counts["passed"]
    assert held, f"{result.check} in {result.dtype}: {result.status}: {result.message}"


class _Watched(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self.was_read = values, False

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        self.was_read = True
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _Watching:
    """An adapter that ignores a check's request would pass that check without doing it."""

    def __init__(self, adapter: Any, field: str) -> None:
        self._adapter, self._field = adapter, field

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        request = _Watched(getattr(case, self._field))
        changes: dict[str, Any] = {self._field: request}
        watched = replace(case, **changes)
        runner = self._adapter.prepare(call, op, watched)
        if isinstance(runner, NotRun):
            return runner
        results = list(runner(watched))
        if not request.was_read:
            raise NotImplementedError(f"the adapter never reads case.{self._field}")
        return lambda case: results
