"""opconform model."""

from pathlib import Path
from typing import Annotated

import typer

from opconform._report.folder import set_report_aside

from .options import (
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
    plugins: Plugins = None,
) -> None:
    """Check an ONNX model, and name the first node that is wrong."""
    if report:
        set_report_aside(report)
    from opconform._api.model_files import check_model_file

    keywords: dict[str, object] = {
        "reference": reference,
        "arithmetic": arithmetic,
        "providers": providers or None,
    }
    keywords |= {"backends": backends or ["onnxruntime"]}
    registry = load(plugins)
    found = check_model_file(file, inputs, dims or [], seed, report, registry, keywords)
    print(found)
    raise typer.Exit(found._outcome(registry.broken_plugins).exit_code)
