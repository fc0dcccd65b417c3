"""Converting an ONNX model of standard nodes with pnnx, and running the result in ncnn."""

import importlib.util
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ncnn
import numpy as np

from opconform._spec import Array
from opconform._spec.errors import Violation

from .net import Net

# Only the script that pnnx writes says which axis of each tensor it took for the batch.
BATCH_AXIS = re.compile(r"((?:in|out)\d+)\.numpy\(.*batch_index=(\d+)")
INPUT_LAYER = re.compile(r"^Input +in(\d+) +0 1 (\S+)", re.MULTILINE)


class ConvertedNet:
    """A model as pnnx converts it for the shapes of `example`, with float32 weights."""

    def __init__(self, model: bytes, example: Sequence[Array]) -> None:
        with tempfile.TemporaryDirectory() as name:
            _convert(model, example, folder := Path(name))
            script, text = ((folder / x).read_text() for x in ("m_ncnn.py", "m.ncnn.param"))
            weights = (folder / "m.ncnn.bin").read_bytes()
        kinds = dict.fromkeys(line.split()[0] for line in text.splitlines()[2:])
        if unknown := [kind for kind in kinds if ncnn.layer_to_index(kind) < 0]:
            problem = f"ncnn has no layer {', '.join(unknown)}"
            raise RuntimeError(f"pnnx reported success, but its model does not load: {problem}")
        self._net = Net(text, weights)
        self._batch_axes = {blob: int(axis) for blob, axis in BATCH_AXIS.findall(script)}
        self._inputs = {blob: int(position) for position, blob in INPUT_LAYER.findall(text)}
        self._outputs = [blob for blob in self._batch_axes if blob.startswith("out")]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        axes = self._batch_axes
        mats = {blob: _to_mat(inputs[i], axes[blob]) for blob, i in self._inputs.items()}
        results = zip(self._outputs, self._net.run_named(mats, self._outputs))
        return [np.array(mat.numpy(batch_index=axes[blob])) for blob, mat in results]


def _to_mat(tensor: Array, batch_axis: int) -> ncnn.Mat:
    """ncnn's layers read indices as int32."""
    words = np.ascontiguousarray(tensor, "int32" if tensor.dtype.kind in "iu" else "float32")
    return ncnn.Mat(words, batch_index=batch_axis).clone()


def _convert(model: bytes, example: Sequence[Array], folder: Path) -> None:
    package = importlib.util.find_spec("pnnx")
    assert package and package.origin
    (folder / "m.onnx").write_bytes(model)
    files = [f"in{i}.npy" for i in range(len(example))]
    for file, tensor in zip(files, example):
        np.save(folder / file, np.asarray(tensor, order="C"))
    command = [str(Path(package.origin).with_name("pnnx")), "m.onnx", "fp16=0"]
    command += [f"input={','.join(files)}"] * bool(files)
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    last = done.stderr.strip().rpartition("\n")[2]
    if done.returncode < 0:
        raise Violation(f"pnnx crashed with {signal.Signals(-done.returncode).name}: {last}")
    if done.returncode or not (folder / "m_ncnn.py").exists():
        raise RuntimeError(f"pnnx refused the model: {last}")
