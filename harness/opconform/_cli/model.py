"""opconform model."""

from pathlib import Path
from typing import Annotated

import typer

from .options import (
    BaselineFile,
    JunitFile,
    Names,
    Plugins,
    ReportFolder,
    load,
)
from .outputs import Outputs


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
    report: ReportFolder = None,
    libraries: Annotated[
        Names, typer.Option("--library", metavar="FILE", help="Of custom nodes. Repeats.")
    ] = None,
    baseline: BaselineFile = None,
    junit: JunitFile = None,
    plugins: Plugins = None,
) -> None:
    """Check an ONNX model, and name the first node that is wrong."""
    outputs = Outputs(report, junit, baseline)
    from opconform._api.model_files import check_model_file

    broken = load(plugins).broken_plugins
    keywords = {
        "reference": reference,
        "arithmetic": arithmetic,
        "providers": providers or None,
        "backends": backends or ["onnxruntime"],
        "libraries": libraries or [],
    }
    found = check_model_file(file, inputs, dims or [], seed, keywords)
    print(found)
    run, named = {"profile": "model", "seed": seed}, found.named_backends
    raise typer.Exit(outputs.finish(found.results, run, named=named, broken_plugins=broken))
