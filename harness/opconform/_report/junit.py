"""JUnit XML for results that no pytest run has made."""

import re
from pathlib import Path
from xml.etree import ElementTree

from opconform._files import write_atomically
from opconform._spec import Outcome


def write_junit(path: Path, outcome: Outcome) -> None:
    suite = ElementTree.Element("testsuite", name="opconform")

    def add(owner: str, name: str, kind: str | None, message: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=_legal(owner), name=_legal(name))
        if kind:
            first_line = _legal(message).partition("\n")[0]
            ElementTree.SubElement(case, kind, message=first_line).text = _legal(message)

    for x in outcome.records:
        kind = "failure" if x in outcome.failing else None if x["status"] == "passed" else "skipped"
        add(x["op"], f"{x['backend']}-{x['dtype']}", kind, x["message"])
    for problem in outcome.problems:
        add("opconform", "run", "error", problem)
    for key, tag in {
        "tests": ".",
        "failures": "failure",
        "errors": "error",
        "skipped": "skipped",
    }.items():
        suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    write_atomically(path, ElementTree.tostring(suite, xml_declaration=True))


def _legal(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "?", text)
