"""A conformance test, and selecting tests by operator."""

import base64
import re
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pytest

from opconform._report.changes import problem_of
from opconform._run.baseline import Baseline
from opconform._run.session import Session
from opconform._run.subject import Subject
from opconform._spec import Answer, Result, UsageError
from opconform._spec.outcome import change_kind, decide


class ConformanceItem(pytest.Item):
    """The pytest test of one operator, backend, dtype and check."""

    def __init__(
        self,
        *,
        subject: Subject,
        check: str,
        runner: Callable[[], Session],
        baseline: Baseline | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject, self.check, self._runner = subject, check, runner
        self._baseline = baseline
        # Travels with the test's report, since an xdist worker may be on another machine.
        self.parcel: dict[str, Any] | None = None

    def runtest(self) -> None:
        op, backend, dtype = self.subject.op, self.subject.backend, self.subject.dtype
        key = op.name, backend.name, dtype, self.check
        earlier = self._baseline.earlier(op, key) if self._baseline else None
        try:
            result = self._runner().result(op, backend, dtype, self.check, earlier=earlier)
        except UsageError as error:
            # No result, since a bad description or file says nothing about the backend.
            self.parcel = {"misuse": str(error)}
            pytest.fail(str(error), pytrace=False)
        except Exception:
            # Even a fault of the harness needs a result, or the report would show only passes.
            result = Result(op.name, backend.name, dtype, self.check)
            result.add(Answer.FAILED, traceback.format_exc(), cases=0)
        self.parcel = parcel_of(result)
        if self._baseline and earlier:
            self.parcel["record"] = self._baseline.compared(self.parcel["record"], earlier.unread)
        record = self.parcel["record"]
        reason = (
            result.message if result.status == "failed" else f"{result.status}: {result.message}"
        )
        option = self.config.option
        if not decide(
            [record], option.conform_require, named=option.conform_backend, whole=False
        ).ok:
            is_lost = change_kind(record) == "lost"
            if change_kind(record) == "spread":
                reason = f"against the baseline, {record['change']['detail']}\n\n{reason}"
            pytest.fail("compared in the baseline, and now " * is_lost + reason, pytrace=False)
        if change_kind(record) == "old":
            pytest.xfail(f"old: {problem_of(record)}")
        if result.status == "known_failure":
            pytest.xfail(reason)
        if result.status != "passed":
            raise pytest.skip.Exception(reason, _use_item_location=True)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception):
            return excinfo.value.msg
        return super().repr_failure(excinfo, "short")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def parcel_of(result: Result) -> dict[str, Any]:
    """The result and its files, in a form that xdist can send."""
    files = {name: data for x in result.failures for name, data in x.files.items()}
    encoded = {name: base64.b64encode(data).decode() for name, data in files.items()}
    return {"record": result.record(), "files": encoded}


def operators_of(item: pytest.Item, known: Collection[str]) -> set[str]:
    """By its kind, its marker or, failing those, the longest operator name in its own name."""
    if isinstance(item, ConformanceItem):
        return {item.subject.op.name}
    if marked := marked_operators(item):
        return marked
    named = [name for name in known if re.search(rf"(?<![a-z]){name}(?![a-z])", item.name)]
    return {max(named, key=len)} if named else set()


def marked_operators(item: pytest.Item) -> set[str]:
    return {name for marker in item.iter_markers("operator") for name in marker.args}


def shard_key(item: pytest.Item) -> str:
    """Tests that share their cases stay together."""
    if isinstance(item, ConformanceItem):
        return f"{item.subject.op.name} {item.subject.dtype}"
    return item.nodeid
