"""Each command of docs/findings.md shows its fault. pytest collects this file only by name."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "findings.md").read_text().replace("\\\n", "")
COMMANDS, RUNS = (
    list(map(shlex.split, dict.fromkeys(re.findall(rf"^opconform ({name} .*)", PAGE, re.M))))
    for name in ("replay", "run")
)


def test_every_saved_case_has_a_command():
    assert {ROOT / words[1] for words in COMMANDS} == set((ROOT / "docs" / "findings").iterdir())


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: Path(words[1]).stem)
def test_it_fails(words, cli, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    done = cli(*words)
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.endswith("0 passed, 1 failed, 0 skipped\n"), done.stdout


@pytest.mark.parametrize("words", RUNS, ids=lambda words: "-".join(words[1:8:2]))
def test_a_run_fails(words, cli):
    done = cli(*words)
    assert (done.returncode, "Failures, by symptom" in done.stdout) == (1, True), done.stdout
