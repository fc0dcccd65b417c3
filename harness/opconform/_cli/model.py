"""opconform model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opconform._report.folder import set_junit_aside, set_report_aside

from .options import (
    BaselineFile,
    Names,
    Plugins,
    load,
)


def model(
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", readable=False)],
    inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=".npz, .safetensors or an ONNX test folder. Default: drawn."
        ),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="Default: the model's own graph.")
    ] = None,
    backends: Annotated[
        Names, typer.Option("--backend", metavar="NAME", help="Repeats. Default: onnxruntime.")
    ] = None,
    providers: Annotated[
        Names, typer.Option("--provider", metavar="NAME", help="Of ONNX Runtime. Repeats.")
    ] = None,
    dims: Annotated[
        Names, typer.Option("--dim", metavar="AXIS=N", help="A dynamic extent to draw. Repeats.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of drawn inputs.")] = 0,
    arithmetic: Annotated[str, typer.Option(metavar="NAME")] = "16bit_intermediates",
    report: Annotated[Path | None, typer.Option(metavar="DIR", file_okay=False)] = None,
    libraries: Annotated[
        Names, typer.Option("--library", metavar="FILE", help="Of custom nodes. Repeats.")
    ] = None,
    baseline: BaselineFile = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    plugins: Plugins = None,
) -> None:
    """Check an ONNX model, and name the first node that is wrong."""
    if report:
        set_report_aside(report)
    if junit:
        set_junit_aside(junit)
    from opconform._api.model_files import check_model_file
    from opconform._report.json_report import write_report
    from opconform._report.junit import write_junit
    from opconform._run.baseline import Baseline
    from opconform._run.settings import SURROUNDINGS, Surroundings
    from opconform._spec import decide

    earlier, broken = baseline and Baseline.read(baseline), load(plugins).broken_plugins
    if report:
        SURROUNDINGS.set(Surroundings(failure_folder=report / "failures"))
    keywords = {
        "reference": reference,
        "arithmetic": arithmetic,
        "providers": providers or None,
        "backends": backends or ["onnxruntime"],
        "libraries": libraries or [],
    }
    found = check_model_file(file, inputs, dims or [], seed, keywords)
    print(found)
    records: list[Any] = [result.record() for result in found.results]
    records = [earlier.compared(record) for record in records] if earlier else records
    for record in (record for record in records if record.get("change")):
        print(f"against the baseline, on {record['backend']}: {record['change']['kind']}")
    outcome = decide(records, named=found.named_backends, broken_plugins=broken, must_compare=True)
    if report:
        run = {"profile": "model", "seed": seed, "shard": [1, 1], "required": []}
        write_report(report, outcome, run | {"baseline": str(baseline or "")}, broken)
    if junit:
        write_junit(junit, outcome)
    raise typer.Exit(outcome.exit_code)
