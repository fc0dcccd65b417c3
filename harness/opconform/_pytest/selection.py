"""Which results the options of a pytest run ask for."""

from collections.abc import Callable
from pathlib import Path

import pytest

from opconform._run.baseline import Baseline
from opconform._run.checks import CHECKS
from opconform._run.subject import Subject
from opconform._spec import Operator, Record, Registry

KINDS = ("operator", "backend", "dtype", "check")
PACKAGED = Path(__file__).parent / "packaged" / "conformance.py"


class Selection:
    """The operators, backends, dtypes and checks that pytest's options ask for."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        self._chosen = {kind: getattr(option, f"conform_{kind}") for kind in KINDS}
        is_given = config.args_source == pytest.Config.ArgsSource.ARGS
        paths = [x for x in config.args if is_given and Path(x) != PACKAGED]
        # What chooses among the tests in ways that a result's name does not show.
        self.narrowing: list[str] = list(filter(None, [option.keyword, option.markexpr, *paths]))

    def __str__(self) -> str:
        option = self._option
        words = [f"{kind} {x}" for kind, names in self._chosen.items() for x in sorted(set(names))]
        flags = ("k", option.keyword), ("m", option.markexpr)
        words += [f"-{flag} {x}" for flag, x in flags if x]
        words += ["ONNX's standard"] * option.conform_onnx_standard
        return ", ".join(words + ["unpinned"] * option.conform_unpinned) or "all"

    def tests(self, registry: Registry, op: Operator) -> list[tuple[Subject, str]]:
        """By dtype, so that backends share each case's reference.

        Checks with slow imports come last, by when those have been made in the background.
        """
        subjects = [
            Subject(registry, op, backend, dtype)
            for dtype in op.dtypes
            for backend in registry.backends.values()
            if self._has(op.name, backend.name, dtype)
        ]
        named = [*self._chosen["backend"], *self._option.conform_require]
        tests = [
            (x, check)
            for x in subjects
            if x.implementation or x.backend.name in named
            for check in x.checks()
            # No one has said what such an operator must refuse.
            if self._has_check(check, check == "invalid" and op.is_from_examples)
        ]
        return sorted(tests, key=lambda test: bool(CHECKS[test[1]].requires))

    def due_in(self, baseline: Baseline) -> Callable[[Record], bool]:
        """Whether this run should have a result of the baseline too."""
        is_known = self.narrowing in ([], baseline.report["environment"].get("narrowing"))
        return lambda x: (
            is_known
            and self._has(x["op"], x["backend"], x["dtype"])
            and (x["check"] not in CHECKS or self._has_check(x["check"]))
        )

    def _has(self, op: str, backend: str, dtype: str) -> bool:
        is_required = backend in self._option.conform_require
        return (
            self._allows("operator", op)
            and (is_required or self._allows("backend", backend))
            and self._allows("dtype", dtype)
        )

    def _has_check(self, name: str, only_by_name: bool = False) -> bool:
        if self._chosen["check"]:
            return name in self._chosen["check"]
        return not (only_by_name or CHECKS[name].only_by_name)

    def _allows(self, kind: str, name: str) -> bool:
        return not self._chosen[kind] or name in self._chosen[kind]
