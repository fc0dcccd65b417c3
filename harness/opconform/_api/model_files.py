"""Checking a model from its files, for the commands `model` and `replay`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opconform._models.arguments import read_model, why_not_judged
from opconform._models.drawn import Drawn
from opconform._models.inputs import Sample, read_samples
from opconform._spec import UsageError

from .check_model import check_model
from .report import Report


def _check_samples(file: Path, paths: Sequence[Path], **keywords: Any) -> Iterator[Report]:
    """A reference takes the place of the outputs that a sample has."""
    model = read_model(file, weights=False).model
    samples = (sample for path in paths for sample in read_samples(path, model))
    for inputs, expected in [Sample({})] if why_not_judged(model) else list(samples):
        expected = expected if keywords.get("reference") is None else None
        yield check_model(file, inputs, expected=expected, **keywords)


def replay_model(path: Path, backends: Sequence[str]) -> Iterator[Report]:
    """`path` is an ONNX test folder, or a failure's tensors beside their model.onnx."""
    model = (path if path.is_dir() else path.parent) / "model.onnx"
    saved = sorted(path.glob("*.safetensors")) if path.is_dir() else []
    return _check_samples(
        model,
        saved or [path],
        backends=backends or ["onnxruntime"],
    )


def check_model_file(
    file: Path, inputs: Path | None, dims: Sequence[str], seed: int, keywords: Mapping[str, Any]
) -> Report:
    """`keywords` are those of check_model."""
    if inputs and dims:
        raise UsageError("--dim is for drawn inputs, and cannot go with --inputs")
    if not inputs:
        return check_model(file, Drawn(dict(map(_extent, dims)), seed), **keywords)
    reports = list(_check_samples(file, [inputs], **keywords))
    results = [
        replace(result, op=f"{result.op} on set {number}") if reports[1:] else result
        for number, report in enumerate(reports)
        for result in report.results
    ]
    notes = dict.fromkeys(note for report in reports for note in report.notes)
    return Report(results, list(notes), reports[0].named_backends)


def _extent(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*(\d+)\s*", text)):
        raise UsageError(f"--dim must be like batch=4, and not {text!r}")
    return match[1], int(match[2])
