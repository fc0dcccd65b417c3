"""Giving a report that any release has written the keys of today's."""

import re
from typing import Any

from opconform._spec.results import CRASH, OVER_LIMIT, WRONG_GRADIENTS, WRONG_VALUES

# The first release does not name a symptom, so it is read from the first words of the problem.
SYMPTOMS = {
    r"grad_\w+\[.*\]: got ": WRONG_GRADIENTS,
    r"\w+ has (shape|rank) ": "a wrong shape",
    r"\w+ has dtype ": "a wrong dtype",
    r"raised ([\w.]+)": r"the error \1",
    r"crashed": CRASH,
    r"hung|ran out of memory": OVER_LIMIT,
    r"modified its|wrote ": "a broken rule",
}


def upgraded(report: dict[str, Any]) -> dict[str, Any]:
    """Nothing is dropped or changed. What a report did not record is empty, or None."""
    environment = {"named": [], **report["environment"]}
    return report | {"environment": environment, "results": list(map(_record, report["results"]))}


def _record(record: dict[str, Any]) -> dict[str, Any]:
    failure = record["failure"] and _failure(record["failure"], record["message"])
    return {
        "known_failures": {},
        "other_failures": [],
        "symptoms": [failure["symptom"]] if failure else [],
        "coverage": None,
        "cases_run": {},
        **record,
        "failure": failure,
    }


def _failure(failure: dict[str, Any], message: str) -> dict[str, Any]:
    problem = re.sub(r"^in call \d+ of \d+, ", "", failure["problem"])
    found = ((re.match(words, problem), name) for words, name in SYMPTOMS.items())
    return {
        "symptom": next((match.expand(name) for match, name in found if match), WRONG_VALUES),
        "files": [failure["file"]],
        "hints": [],
        "cases": 1,
        "message": message,
        "node": None,
        "node_shares": {},
        **failure,
    }
