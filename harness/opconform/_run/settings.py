"""What a run may vary."""

from dataclasses import dataclass
from pathlib import Path

# Generated cases per operator and dtype, after one for each corner.
PROFILES = {"quick": 10, "default": 50, "nightly": 1000}
CHECK_CASES = 200
FAILURE_FOLDER = Path(".opconform", "failures")


@dataclass(frozen=True)
class Settings:
    """The choices of one run. `count` is the number of generated cases, after the corners."""

    seed: int = 0
    count: int = PROFILES["default"]
    shrink: bool = True
    unpinned: bool = False  # Ignore the known failures, so that they fail.
    failure_folder: Path = FAILURE_FOLDER
