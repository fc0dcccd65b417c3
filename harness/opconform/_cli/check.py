"""opconform check."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .options import BaselineFile, JunitFile, Names, ReportFolder
from .outputs import Outputs


def check(
    reference: Annotated[str, typer.Argument(help="A file with a Model, or module:function.")],
    candidates: Annotated[
        list[str],
        typer.Argument(help="Files with a ModelNew, folders of them, or module:function."),
    ],
    examples: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Saved calls. Default: get_inputs().")
    ] = None,
    dtypes: Annotated[Names, typer.Option("--dtype", metavar="NAME", help="Repeats.")] = None,
    checks: Annotated[Names, typer.Option("--check", metavar="NAME", help="Repeats.")] = None,
    gradients: Annotated[bool, typer.Option("--gradients", help="Judge those too.")] = False,
    device: Annotated[str | None, typer.Option(help="Default: cuda, if there is one.")] = None,
    arithmetic: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    effort: Annotated[float, typer.Option(help="Scales the number of cases.")] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="One line for each candidate.")] = False,
    report: ReportFolder = None,
    baseline: BaselineFile = None,
    junit: JunitFile = None,
) -> None:
    """Check candidate kernels against a reference. They are run as code: this is no sandbox."""
    outputs = Outputs(report, junit, baseline)
    from opconform._api.check_files import check_files

    out = sys.stdout
    if as_json:  # Whatever the user's code prints must not come between the lines.
        out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    keywords = {"dtypes": dtypes or None, "checks": checks or None, "gradients": gradients}
    more = {"device": device, "arithmetic": arithmetic, "effort": effort, "seed": seed}
    results, problems = list[Any](), list[str]()
    for name, found in check_files(reference, candidates, examples, **keywords, **more):
        results += found.results
        problems += [f"{name}: {problem}" for problem in found._outcome().problems]
        status = (
            "passed"
            if found
            else "failed"
            if any(x.status == "failed" for x in found.results)
            else "inconclusive"
        )
        messages = [x.message for x in found.results if x.status == status != "passed"]
        line = {
            "candidate": name,
            "ok": found.ok,
            "status": status,
            "cases": found.cases,
            "message": next(iter([*messages, *found._outcome().problems]), ""),
            "shortfalls": found._shortfalls(),
        }
        print(json.dumps(line) if as_json else f"{found}\n{name}: {status}\n", file=out, flush=True)
    raise typer.Exit(outputs.finish(results, {"profile": "check", "seed": seed}, problems=problems))
