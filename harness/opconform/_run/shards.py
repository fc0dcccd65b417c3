"""Splitting a run over machines, and joining its reports."""

import re
import shutil
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from opconform._report.changes import failures_of
from opconform._report.json_report import has_report, read_report, write_report
from opconform._spec import Outcome, UsageError, decide

from .baseline import Baseline

NO_REPLAY = "its shard had no baseline"


class Shard(NamedTuple):
    """One of the parts into which a run is split among machines."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"a shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def holds(self, key: str) -> bool:
        """By the key alone, so that a new test moves no other to another shard."""
        return zlib.crc32(key.encode()) % self.total == self.number - 1


def merge_reports(
    folders: Sequence[Path], target: Path, baseline: Baseline | None = None
) -> Outcome:
    """Writes the report of the whole run into `target`, with the failures of all its shards."""
    # A shard that never started leaves nothing. That is a missing shard, and no bad usage.
    found = list(filter(has_report, folders))
    reports = [read_report(folder) for folder in found]
    problems = [f"{folder} has no report.json" for folder in folders if folder not in found]
    environments = [report["environment"] for report in reports]
    records = [record for report in reports for record in report["results"]]
    required = sorted({name for environment in environments for name in environment["required"]})
    problems += _shard_problems(environments)
    problems += [problem for report in reports for problem in report["problems"]]
    problems += [
        f"{folder} lacks the saved failure {failure['file']}"
        for folder, report in zip(found, reports)
        for record in report["results"]
        for failure in failures_of(record)
        if not (folder / "failures" / failure["file"]).exists()
    ]
    if baseline:  # A shard that had it too knows more, since it ran the saved failures.
        records = [x if "change" in x else baseline.compared(x, [NO_REPLAY]) for x in records]
        problems += baseline.missing(records, lambda record: True)
    named = sorted({name for environment in environments for name in environment["named"]})
    broken = {k: v for report in reports for k, v in report["broken_plugins"].items()}
    outcome = decide(records, required, problems, named=named, broken_plugins=broken)
    if outcome.failing:
        count = f"{len(outcome.failing)} of {len(records)} results fail"
        outcome = replace(outcome, problems=[*outcome.problems, count])
    for folder in found:
        if (folder / "failures").is_dir() and folder.resolve() != target.resolve():
            shutil.copytree(folder / "failures", target / "failures", dirs_exist_ok=True)
    run = {**(environments[0] if environments else {}), "shard": [1, 1], "required": required}
    for key in {"python", "platform", "device"} & run.keys():
        run[key] = "; ".join(dict.fromkeys(x.get(key, "") for x in environments))
    write_report(target, outcome, run, broken)
    return outcome


def _shard_problems(environments: Sequence[dict[str, Any]]) -> list[str]:
    runs = {(e["profile"], e["seed"], e["shard"][1]) for e in environments}
    if len(runs) > 1:
        return [f"the reports differ in (profile, seed, number of shards): {sorted(runs)}"]
    if len(selections := {x["selection"] for x in environments if "selection" in x}) > 1:
        return [f"the shards were run with different selections: {' | '.join(sorted(selections))}"]
    counts = Counter(environment["shard"][0] for environment in environments)
    return [
        f"shard {number}/{total} is {'given twice' if counts[number] else 'missing'}"
        for *_, total in runs
        for number in range(1, total + 1)
        if counts[number] != 1
    ]
