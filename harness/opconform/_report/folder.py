"""Making room for a run's report. It imports nothing slow, so that it can come first."""

from pathlib import Path

JOURNAL = "unfinished.jsonl"


def clear_report(folder: Path) -> None:
    """Or a run that is cut short would leave an old pass. Saved failures stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("report.json", "report.html", JOURNAL):
        (folder / name).unlink(missing_ok=True)
    if (folder / "failures").is_file():
        raise FileExistsError(f"{folder / 'failures'} must be a folder")
