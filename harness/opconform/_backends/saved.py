"""What an adapter needs to write a failure down so that it runs without opconform."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opconform._spec import Case, Verdict
from opconform._verdict import Judge


class SavedFailure(NamedTuple):
    """A failed case, and the file that it was saved in.

    `plugins` are the user's modules, and `prefix` sets a shell up to import them.
    """

    call: Any
    case: Case
    verdict: Verdict
    judge: Judge
    path: Path
    plugins: Sequence[str]
    prefix: str


class Standalone(NamedTuple):
    """Files to put beside the saved case, and the line of its message that says how to use them."""

    files: Mapping[str, bytes]
    line: str
