"""Two reports side by side, as text or as Markdown."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from opconform._spec import Outcome, decide

from .changes import WORSE, changes_between, failing_since, key_of, sections

Report = Mapping[str, Any]
SETTINGS = ("python", "platform", "device", "commit", "profile", "seed", "selection")
OTHER_CASES = (
    "The runs had other cases, and the old failures were not run again. "
    "A fault that looks fixed may only have been missed: run with --baseline to know."
)


class Diff:
    """What differs between an old report and a new one."""

    def __init__(self, old: Report, new: Report) -> None:
        self._old, self._new = old["environment"], new["environment"]
        since = {key_of(x): failing_since(x, self._old) for x in old["results"]}
        self._changes = [
            x._replace(detail=f"since {since[x.key]}: {x.detail}") if x.kind == "old" else x
            for x in changes_between(old["results"], new["results"])
        ]
        # A merge counts its failing results as a problem. Those are listed one by one here.
        problems = (x for x in new["problems"] if not re.fullmatch(r"\d+ of \d+ results fail", x))
        self._problems = [x for x in problems if x not in old["problems"]]

    @property
    def outcome(self) -> Outcome:
        worse = [str(change) for change in self._changes if change.kind in WORSE]
        return decide([], problems=[*self._problems, *worse], whole=False)

    def text(self) -> str:
        parts = ["\n  ".join([f"{heading}:", *lines]) for heading, lines in self._sections()]
        return "\n\n".join([*parts, self._conclusion()])

    def markdown(self) -> str:
        parts = [
            "\n".join([f"### {heading}\n", *(f"- {_code(line)}" for line in lines)])
            for heading, lines in self._sections()
        ]
        return "\n\n".join([f"## opconform: {self._conclusion()}", *parts]) + "\n"

    def _conclusion(self) -> str:
        return "nothing got worse" if self.outcome.ok else "something got worse"

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        if self._problems:
            yield "New problems of the run", self._problems
        yield from sections(self._changes)
        old, new = (
            {name: x[name] for name in SETTINGS if name in x} | x.get("versions", {})
            for x in (self._old, self._new)
        )
        names = (x for x in old | new if old.get(x) != new.get(x))
        changed = [x for x in names if x not in SETTINGS or (x in old and x in new)]
        if changed:
            lines = [f"{x}: {old.get(x, 'none')} to {new.get(x, 'none')}" for x in changed]
            yield "Versions and settings", lines
        has_fixes = any(change.kind == "fixed" for change in self._changes)
        if has_fixes and {"seed", "profile"} & {*changed} and not self._new.get("baseline"):
            yield "Note", [OTHER_CASES]


def _code(text: str) -> str:
    """As a code span, in which nothing is markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"
