"""Which lines of a kernel's Python code no case has reached."""

import contextlib
import dis
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from opconform._process.own_modules import is_installed, is_library
from opconform._torch_private import compiled_graphs


class Lines:
    """Follows the functions that calls have entered. One that none has shows in its caller."""

    def __init__(self) -> None:
        self._missing: dict[CodeType, set[int]] = {}
        self._reached: set[tuple[str, int]] = set()
        self._package: str | None = None  # The kernel's, which may be an installed one.

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Not under a debugger, nor once torch.compile has put other code in the kernel's place."""
        if sys.gettrace() or compiled_graphs():
            yield
            return
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def unreached(self) -> list[str]:
        """The first line of each stretch, as FILE:LINE: TEXT."""
        missing = {(code.co_filename, n) for code, lines in self._missing.items() for n in lines}
        missing -= self._reached
        return [
            f"{Path(file).name}:{number}: {text}"
            for file, number in sorted(missing if not compiled_graphs() else ())
            if (file, number - 1) not in missing
            and (text := linecache.getline(file, number).strip())
        ]

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (code := frame.f_code) not in self._missing:
            is_kernels = self._is_kernels(str(frame.f_globals.get("__name__")))
            self._missing[code] = _lines(code) if is_kernels else set()
        return self._on_line if self._missing[code] else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._missing[frame.f_code].discard(frame.f_lineno)
        self._reached.add((frame.f_code.co_filename, frame.f_lineno))
        return self._on_line

    def _is_kernels(self, module: str) -> bool:
        if is_library(module):
            return False
        self._package = self._package or module.partition(".")[0]
        return not is_installed(module) or module.partition(".")[0] == self._package


def _lines(code: CodeType) -> set[int]:
    """Less those that only raise, since no valid call is meant to reach them."""
    lines, raising = set[int](), {code.co_firstlineno}
    for instruction in dis.get_instructions(code) if code.co_name != "<module>" else ():
        if (at := instruction.positions) and at.lineno and at.end_lineno:
            lines.add(at.lineno)
            if instruction.opname == "RAISE_VARARGS":
                raising.update(range(at.lineno, at.end_lineno + 1))
    return lines - raising
