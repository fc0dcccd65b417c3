"""The errors that are not a backend's fault, and help with misspelt names."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

SHOWN_FRAMES = 8


class UsageError(ValueError):
    """A wrong name, argument or file. The command line exits with status 2."""


class DescriptionError(UsageError):
    """A mistake in an operator's own description."""

    def __init__(self, operator: str, problem: str) -> None:
        super().__init__(f"mistake in the description of {operator}: {problem}")
        self._arguments = operator, problem

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments


class InvalidInput(ValueError):
    """Raised by a reference for input that its specification forbids."""


class ReferenceCrash(InvalidInput):
    """The reference crashed, or went over a limit, and so the call has no right result."""


class TableError(Exception):
    """A table could not express a case, so the runtime never saw it."""


def require(holds: object, rule: str) -> None:
    """States, inside a reference, a rule that valid input obeys. Other input is invalid."""
    if not holds:
        raise InvalidInput(rule)


def require_known(kind: str, name: object, valid: Iterable[str]) -> None:
    """Raises UsageError, with the closest valid name, unless `name` is among the valid ones."""
    names = list(valid)
    if name not in names:
        raise UsageError(f"{unknown(kind, name, names)} Valid: {', '.join(names) or 'none'}")


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(valid), n=1)
    return f"unknown {kind} {name!r}." + (f" Did you mean {close[0]}?" if close else "")


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()


def one_line(text: str, longest: int = 400) -> str:
    """An error's cause may be in its first line or in its last, so only the middle is cut."""
    line = " ".join(text.split())
    return line if len(line) <= longest else f"{line[: longest // 2]} ... {line[-longest // 2 :]}"


def outside_frames(error: BaseException) -> str:
    """The last frames of the error's traceback, less opconform's own."""
    harness = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(harness)]
    return "".join(traceback.format_list(outside[-SHOWN_FRAMES:])).rstrip()


class Violation(Exception):
    """A kernel broke a rule other than giving right values: it wrote where it must not, say."""


class CannotRun(Exception):
    """What stands in for the kernel's hardware cannot run it, which is no fault of the kernel."""


class TooLarge(Exception):
    """A case would take that stand-in too long."""


class NoGradient(Exception):
    """A kernel's output, which the argument names, is not part of autograd's graph."""


@contextmanager
def past_refusing() -> Iterator[None]:
    """Marks an error as one that came after the kernel had taken the call, and so is no refusal."""
    try:
        yield
    except Exception as error:
        vars(error)["is_past_refusing"] = True
        raise
