"""Calling the real torch.onnx.export."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import onnxscript.function_libs.torch_lib.ops  # noqa: F401  Slow, so before any worker is forked.
import torch
import torch._dynamo
import torch.onnx._internal.exporter._compat
from onnxscript.function_libs.torch_lib.registration import default_registry
from torch.onnx._internal._lazy_import import onnxscript_apis  # type: ignore[attr-defined]

from .._functions import register_export
from .._model.interface import Interface

_list_functions = onnxscript_apis.get_torchlib_ops


@functools.lru_cache(1)
def _listed(overloads: int) -> Any:
    return _list_functions()


def onnxscript_functions() -> Any:
    """Listed anew only if there are more: onnxscript parses each one, for half an export's time."""
    return _listed(sum(len(entry.overloads) for _, entry in default_registry.items()))


def export(
    module: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    wanted: Interface,
    exporter: str,
    constant_folding: bool,
) -> onnx.ModelProto:
    register_export()
    options: dict[str, Any]
    if exporter == "dynamo":
        shapes = torch.export.ShapesCollection()
        for name, tensor in zip(wanted.input_names, inputs):
            shapes[tensor] = wanted.dynamic_axes.get(name)
        options = {
            "dynamic_shapes": shapes.dynamic_shapes(module, tuple(inputs)),
            "optimize": constant_folding,
            "external_data": False,
        }
    else:
        options = {"dynamic_axes": wanted.dynamic_axes, "do_constant_folding": constant_folding}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(onnxscript_apis, "get_torchlib_ops", onnxscript_functions),
    ):
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            module,
            tuple(inputs),
            path,
            dynamo=exporter == "dynamo",
            input_names=list(wanted.input_names),
            output_names=list(wanted.output_names),
            opset_version=wanted.opset,
            keep_initializers_as_inputs=bool(wanted.keep_initializers_as_inputs),
            verbose=False,
            **options,
        )
        return onnx.load(path)
