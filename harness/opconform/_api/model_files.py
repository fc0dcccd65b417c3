"""Checking a model from its files, for the commands `model` and `replay`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opconform._models.arguments import read_model
from opconform._models.inputs import Sample, drawn_inputs, read_samples
from opconform._report.json_report import write_report
from opconform._run.settings import SURROUNDINGS, Surroundings
from opconform._spec import Registry, UsageError

from .check_model import check_model
from .report import Report


def check_samples(model: Any, samples: Sequence[Sample], **keywords: Any) -> Iterator[Report]:
    """A reference takes the place of the outputs that a sample has."""
    for inputs, expected in samples:
        expected = expected if keywords.get("reference") is None else None
        yield check_model(model, inputs, expected=expected, **keywords)


def replay_model(path: Path, backends: Sequence[str]) -> Iterator[Report]:
    """`path` is an ONNX test folder, or a failure's tensors beside their model.onnx."""
    model = (path if path.is_dir() else path.parent) / "model.onnx"
    saved = sorted(path.glob("*.safetensors")) if path.is_dir() else []
    samples = [sample for file in saved or [path] for sample in read_samples(file)]
    return check_samples(model, samples, backends=backends or ["onnxruntime"])


def check_model_file(
    file: Path,
    inputs: Path | None,
    dims: Sequence[str],
    seed: int,
    folder: Path | None,
    registry: Registry,
    keywords: Mapping[str, Any],
) -> Report:
    """`folder` gets the report. `keywords` are those of check_model."""
    if inputs and dims:
        raise UsageError("--dim is for drawn inputs, and cannot go with --inputs")
    model, notes = read_model(file), []
    if inputs:
        samples = read_samples(inputs)
    else:
        drawn = drawn_inputs(model, dict(map(_extent, dims)), seed)
        samples = [Sample(drawn)]
        notes = ["drawn inputs: " + ", ".join(f"{n} {list(x.shape)}" for n, x in drawn.items())]
    if folder:
        SURROUNDINGS.set(Surroundings(failure_folder=folder / "failures"))
    reports = list(check_samples(model, samples, **keywords))
    notes += dict.fromkeys(note for report in reports for note in report.notes)
    whole = Report(
        [result for report in reports for result in report.results],
        notes,
        reports[0].named_backends,
    )
    if folder:
        run = {"profile": "model", "seed": seed, "shard": [1, 1], "required": []}
        write_report(folder, whole._outcome(registry.broken_plugins), run, registry.broken_plugins)
    return whole


def _extent(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*(\d+)\s*", text)):
        raise UsageError(f"--dim must be like batch=4, and not {text!r}")
    return match[1], int(match[2])
