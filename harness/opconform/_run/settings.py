"""What a run may vary."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    keep_going: bool = False  # Run a check's cases after one has failed.
    # Run them too, only to record which fail, so that a later run can be held against this one.
    records_cases: bool = False
    shared_folder: Path | None = None  # That all of a run's xdist workers have.
    by_check: bool = False  # Whether a call of `check` made the operator, and so must replay it.
    progress: Callable[[Any], object] = lambda result: None  # Called before each case.


@dataclass
class Surroundings:
    """What a pytest run asks of the calls of `check` inside one test, and gets back from them."""

    profile: str = "default"
    seed: int = 0
    failure_folder: Path = FAILURE_FOLDER
    keep_going: bool = False
    reports: list[Any] = field(default_factory=list)


SURROUNDINGS = ContextVar[Surroundings | None]("surroundings", default=None)
