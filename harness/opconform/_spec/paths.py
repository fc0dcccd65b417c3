"""Paths that a user's module writes down, which must hold wherever pytest is started."""

import os
import sys
from pathlib import Path
from types import FrameType


def users_frame() -> FrameType:
    """The innermost that is not opconform's own."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("opconform."):
        frame = frame.f_back
    return frame


def beside_the_caller(path: str | os.PathLike[str]) -> Path:
    """From the folder of the user's module, unless only the current folder has it."""
    beside = Path(users_frame().f_globals.get("__file__", "module")).absolute().parent / path
    return Path(path).absolute() if Path(path).exists() and not beside.exists() else beside
