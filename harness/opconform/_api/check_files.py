"""Checking candidates from their files, for the command `check`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from opconform._backends.torch.forking import safest_start
from opconform._candidates.problem import read_problem
from opconform._candidates.stand_in import Candidate, stand_in
from opconform._cases.signatures.parsing import signature
from opconform._infer.saved_calls import load_calls
from opconform._process import keep_cuda_unstarted
from opconform._spec import Answer, Result, UsageError

from .check import FUNCTION_BACKEND, check
from .report import Report


def check_files(
    reference: str, candidates: Sequence[str], examples: Path | None, **keywords: Any
) -> Iterator[tuple[str, Report]]:
    """`keywords` are those of `check`. Each result is named after its candidate."""
    names = [name for given in candidates for name in _files(given, reference)]
    keep_cuda_unstarted()
    device = keywords["device"] = keywords["device"] or (
        "cuda" if torch.cuda.is_available() else "cpu"
    )
    problem = read_problem(reference, load_calls(examples) if examples else None, keywords["seed"])
    for name in names:
        try:
            candidate = Candidate(name, problem.init, keywords["seed"], device)
            kernel, constants = stand_in(candidate, safest_start(device, False))
        except UsageError as error:
            broken = Result(name, FUNCTION_BACKEND, "any", "values")
            yield name, Report([broken.add(Answer.FAILED, str(error), cases=0)])
            continue
        own = signature(constants=constants)
        report = check(
            problem.reference, kernel, examples=problem.examples, signature=own, **keywords
        )
        for result in report.results:
            result.op = name
            if problem.reduced and result.cases:
                result.coverage.unjudged["the full size"] = f"its example has {problem.reduced}"
        notes = [f"its example was made smaller: {problem.reduced}"] * bool(problem.reduced)
        yield name, replace(report, notes=[*notes, *report.notes])


def _files(given: str, reference: str) -> list[str]:
    """A folder stands for the Python files under it."""
    if given.endswith(".py") and not Path(given).is_file():
        raise UsageError(f"there is no file {given}")
    if not Path(given).is_dir():
        return [given]
    paths = [x for x in sorted(Path(given).rglob("*.py")) if not x.name.startswith(("_", "."))]
    if not (files := [str(x) for x in paths if x.resolve() != Path(reference).resolve()]):
        raise UsageError(f"{given}: this folder has no Python file")
    return files
