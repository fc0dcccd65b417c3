"""Calling the real torch.onnx.export."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from opconform._backends.onnx.interface import Interface
from opconform._torch_private import import_exporter, translations_kept

from .symbolics import register_nodes

import_exporter()  # Slow, so before any worker is forked.


def export(
    module: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    wanted: Interface,
    exporter: str,
    constant_folding: bool,
    users_options: Mapping[str, Any] | None = None,
) -> onnx.ModelProto:
    register_nodes()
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
    with tempfile.TemporaryDirectory() as folder, translations_kept():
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
            **{"verbose": False, **options, **(users_options or {})},
        )
        return onnx.load(path)
