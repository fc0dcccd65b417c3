"""The check of a whole model, which runs given cases and leaves artefacts of its own."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import safetensors.numpy

from opconform._backends.onnx.interface import shape_problem
from opconform._backends.onnx.values import from_tensors
from opconform._files import SUFFIX
from opconform._run.checks import Check, Repro
from opconform._spec import Case, Results

PATIENCE = 15  # A whole model gets this many times the time limit of an operator's case.
MARKER = ".artefacts"  # In a folder whose files a later run may replace.


@dataclass
class ModelCheck:
    """An ONNX model, its cases, and what each backend has returned for them so far."""

    model: onnx.ModelProto
    weights_folder: Path | None
    cases: Sequence[Case]
    folder: Path | None  # Without one, each failure gets its own in the failure folder.
    failure_folder: Path
    _got: dict[str, dict[str, Results]] = field(default_factory=lambda: defaultdict(dict))

    def __post_init__(self) -> None:
        """A folder that has such files of the user's gets a subfolder."""
        if self.folder and not (self.folder / MARKER).exists():
            files = self.artefacts()
            if any(
                path.name in files or path.name.startswith("node-")
                for path in self.folder.glob("*")
            ):
                self.folder /= f"model-{_digest(files)}"

    @property
    def check(self) -> Check:
        return Check(
            "export", patience=PATIENCE, has_hints=False, review=self._review, repro=self.repro
        )

    @functools.cached_property
    def serialised(self) -> bytes:
        return bytes(self.model.SerializeToString())

    def artefacts(self) -> dict[str, bytes]:
        """A model whose weights stayed on disk is too large to copy."""
        data = b"" if self.weights_folder else self.serialised
        files = {"model.onnx": data} if data else {}
        for case in self.cases:
            assert case.stored is not None
            groups = {"input": case.inputs, "expected": case.stored.results, **self._got[case.name]}
            tensors = {f"{group}/{n}": x for group, xs in groups.items() for n, x in xs.items()}
            files[f"{case.name}{SUFFIX}"] = safetensors.numpy.save(tensors)
        return files | ({MARKER: b""} if self.folder else {})

    def repro(self, case: Case) -> Repro:
        files, folder = self.artefacts(), self.folder
        if folder is None:
            folder = self.failure_folder / f"model-{_digest(files)}"
            files = {f"{folder.name}/{name}": data for name, data in files.items()}
        path = folder.absolute() / f"{case.name}{SUFFIX}"
        return Repro(path, files, [f"artefacts: {path.parent}"])

    def _review(self, backend: str, case: Case, got: Results) -> str | None:
        self._got[case.name][backend] = got
        return shape_problem(self.model, list(from_tensors(got, self.model.graph.output).values()))


def _digest(files: dict[str, bytes]) -> str:
    return f"{functools.reduce(lambda sum_, x: zlib.crc32(x, sum_), files.values(), 0):08x}"
