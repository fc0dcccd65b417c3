"""The state and hooks of a pytest run that has conformance tests."""

import base64
import contextlib
import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from opconform._backends.torch.forking import safest_start
from opconform._process import Start, claim_gpu, keep_cuda_unstarted
from opconform._report.folder import set_report_aside
from opconform._report.json_report import add_to_journal, start_journal, write_report
from opconform._report.summary import summary_lines
from opconform._run.baseline import Baseline
from opconform._run.checks import CHECKS
from opconform._run.failures import save_files
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import FAILURE_FOLDER, PROFILES, Settings
from opconform._run.shards import Shard
from opconform._run.spelling import misspelt_names, unmatched_names
from opconform._spec import DTYPES, Operator, Record, UsageError, decide, require_known
from opconform._spec.limits import require_valid_limits
from opconform._spec.outcome import BAD_USAGE

from .endings import clear_junit, fail_junit, interrupt_on_sigterm
from .items import ConformanceItem, marked_operators, operators_of, shard_key
from .repeats import HiddenRepeats
from .selection import Selection


class Run:
    """The pytest plugin of a run that has conformance tests: their session, and their report."""

    def __init__(self, config: pytest.Config, seed: int) -> None:
        self._config, self._option = config, config.option
        self._selection = Selection(config)
        self._records: list[Record] = []
        self._problems: list[str] = []
        self.other_failures: list[str] = []
        self._misuses: list[str] = []
        self._has_suite = False
        self._session: Session | None = None
        keep_cuda_unstarted()  # Test modules ask for it as they are collected.
        report = self._option.conform_report
        # Files are written where the run was started, which may be another machine.
        folder = Path(
            getattr(config, "workerinput", {}).get("conform_folder", config.invocation_params.dir)
        )
        self._report = folder / report if report else None
        is_main = not (self._is_xdist_worker or self._option.collectonly)
        try:
            if is_main:
                clear_junit(config)
                interrupt_on_sigterm(config)
            self.baseline = self._read_baseline(folder, is_main)
            require_valid_limits()
            require_known("profile", self._option.conform_profile, PROFILES)
            self._shard = Shard.parse(self._option.conform_shard or "1/1")
            self._registry = load_registry(self._option.conform_plugin)
        except (UsageError, OSError) as error:
            pytest.exit(str(error), BAD_USAGE)
        shared = getattr(config, "workerinput", {}).get("conform_shared")
        self._settings = Settings(
            seed,
            PROFILES[self._option.conform_profile],
            shrink=not self._option.conform_no_shrink,
            unpinned=self._option.conform_unpinned,
            failure_folder=self._report / "failures" if self._report else folder / FAILURE_FOLDER,
            keep_going=self._option.conform_keep_going,
            records_cases=bool(report or self.baseline),
            shared_folder=Path(shared) if shared else None,
        )
        config.pluginmanager.register(HiddenRepeats(config))
        if self._is_xdist_worker:
            claim_gpu(int(config.workerinput["workerid"].removeprefix("gw")))  # type: ignore[attr-defined]
        elif is_main and self._report:
            start_journal(self._report, self._description, self._registry.broken_plugins)

    def _read_baseline(self, folder: Path, is_main: bool) -> Baseline | None:
        """Also sets the report aside, which may be the baseline itself."""
        sent = getattr(self._config, "workerinput", {}).get("conform_baseline")
        path = self._option.conform_baseline and folder / self._option.conform_baseline
        try:
            return Baseline(**json.loads(sent)) if sent else Baseline.read(path) if path else None
        finally:
            if is_main and self._report:
                set_report_aside(self._report)

    @property
    def _description(self) -> dict[str, Any]:
        option = self._option
        return {
            "profile": option.conform_profile,
            "seed": self._settings.seed,
            "shard": list(self._shard),
            "required": option.conform_require,
            "named": option.conform_backend,
            "selection": str(self._selection),
            "narrowing": self._selection.narrowing,
            "baseline": option.conform_baseline or "",
        }

    def items(
        self, collector: pytest.Collector, name: str, operators: Sequence[Operator]
    ) -> list[pytest.Item]:
        return [
            ConformanceItem.from_parent(
                collector,
                name=f"{name}[{subject.op.name}-{check}-{subject.backend.name}-{subject.dtype}]",
                subject=subject,
                check=check,
                runner=self._runner,
                baseline=self.baseline,
            )
            for op in operators
            for subject, check in self._selection.tests(self._registry, op)
        ]

    @property
    def failure_folder(self) -> Path:
        return self._settings.failure_folder

    def receive(self, parcel: Mapping[str, Any], test: str | None = None) -> None:
        """A result of `check` comes with its test, since many may have one operator's name."""
        if self._is_xdist_worker:
            return
        if "misuse" in parcel:
            self._note_misuse(parcel["misuse"].partition("\n")[0])
            return
        record, self._has_suite = parcel["record"], self._has_suite or test is None
        self._records.append(record | {"op": f"{record['op']} in {test}"} if test else record)
        files = {name: base64.b64decode(text) for name, text in parcel["files"].items()}
        try:
            save_files(files, self._settings.failure_folder if self._report else FAILURE_FOLDER)
            if self._report:
                add_to_journal(self._report, self._records[-1])
        except OSError as error:
            self._note_misuse(f"a result cannot be saved: {error}")

    def pytest_report_header(self) -> str:
        return f"opconform: profile {self._option.conform_profile}, seed {self._settings.seed}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        if self._option.conform_onnx_standard:  # Only now are all of the user's backends known.
            from opconform._standard.registering import register_standard

            named = [*self._option.conform_backend, *self._option.conform_require]
            self._config.hook.pytest_deselected(items=items[:])
            items[:] = self.items(
                session, "test_standard", register_standard(self._registry, named)
            )
        try:
            self._require_known_names()
        except UsageError as error:
            if not self._is_xdist_worker:
                pytest.exit(str(error), BAD_USAGE)
            self._config.workeroutput["conform_error"] = str(error)  # type: ignore[attr-defined]
            items.clear()
        for item in items:
            item.extra_keyword_matches.update(marked_operators(item))
        name, known = self._option.keyword.strip(), self._registry.operators

        def is_wanted(item: pytest.Item) -> bool:
            if isinstance(item, ConformanceItem) and not item.subject.is_registered:
                return False
            is_named = name not in known or name in operators_of(item, known)
            return is_named and self._shard.holds(shard_key(item))

        if unwanted := [item for item in items if not is_wanted(item)]:
            self._config.hook.pytest_deselected(items=unwanted)
            items[:] = filter(is_wanted, items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if error := getattr(node, "workeroutput", {}).get("conform_error"):
            self._note_misuse(error)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if isinstance(item, ConformanceItem)]
        if self._option.collectonly or not items:
            return
        # Fork now, before another test can start CUDA or a thread pool in this process.
        due = ((item.subject, CHECKS[item.check]) for item in items)
        # An xdist worker runs only some of the items, and has no idle core. Each test that needs a
        # worker which cannot start says so itself.
        with contextlib.suppress(UsageError):
            self._runner().expect(due, preload=not self._is_xdist_worker)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ConformanceItem) and report.when == "call":
            report.conform, item.parcel = item.parcel, None  # type: ignore[attr-defined]
        return report

    def pytest_keyboard_interrupt(self) -> None:
        """pytest calls this for an error in collecting and for `pytest.exit` too."""
        self._misuses.insert(0, "the run is incomplete: it was interrupted")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self._option
        if self._is_xdist_worker or option.collectonly:
            return
        # A shard may rightly compare nothing; the merge looks at the whole.
        is_whole = self._shard.total == 1 and bool(self._records or option.conform_require)
        if session.shouldfail or session.shouldstop:
            self._problems.append("the run was stopped early")
        elif self.baseline and self._shard.total == 1 and not self._misuses:
            due = self._selection.due_in(self.baseline)
            self._problems += self.baseline.missing(self._records, due)
        # Calls of `check` name their own kernels, and lose nothing to a plugin that is broken.
        outcome = decide(
            self._records,
            option.conform_require,
            self._problems + misspelt_names(self._registry) * self._has_suite,
            named=option.conform_backend * self._has_suite,
            broken_plugins=self._registry.broken_plugins if self._has_suite else {},
            misuses=self._misuses,
            whole=is_whole,
        )
        self._problems = list(outcome.problems)
        fail_junit(self._config, self._problems)
        if self._problems:  # Failing results have failed their own tests.
            session.exitstatus = outcome.exit_code
        elif self._shard.total > 1 and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        if self._report:
            others = [f"the test {name} failed" for name in self.other_failures]
            outcome = replace(outcome, problems=self._problems + others)
            write_report(self._report, outcome, self._description, self._registry.broken_plugins)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._records or self._problems):
            return
        terminalreporter.section(self.pytest_report_header())
        for line in summary_lines(self._records):
            terminalreporter.line(line)
        for warning in unmatched_names(self._registry):
            terminalreporter.line(f"warning: {warning}", yellow=True)
        for problem in self._problems:
            terminalreporter.line(f"FAILED: {problem}", red=True)
        if self._report:
            terminalreporter.line(f"report: {self._report / 'report.html'}")

    def pytest_unconfigure(self) -> None:
        if self._session:
            self._session.close()

    @property
    def _is_xdist_worker(self) -> bool:
        return hasattr(self._config, "workerinput")

    def _note_misuse(self, problem: str) -> None:
        self._misuses.append(problem)

    def _runner(self) -> Session:
        if self._session is None:
            start = Start.IN_PROCESS if self._option.conform_in_process else safest_start()
            self._session = Session(self._registry, self._settings, start)
        return self._session

    def _require_known_names(self) -> None:
        """Only after collection, since any conftest.py or test module may register more."""
        option, registry = self._option, self._registry
        for kind, names, valid in (
            ("backend", option.conform_backend + option.conform_require, registry.backends),
            ("operator", option.conform_operator, registry.operators),
            ("dtype", option.conform_dtype, DTYPES),
            ("check", option.conform_check, CHECKS),
        ):
            for name in names:
                require_known(kind, name, valid)
