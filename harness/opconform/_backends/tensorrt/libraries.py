"""Loading a user's own library of TensorRT plugins."""

import ctypes
import functools
from pathlib import Path

from onnx import ModelProto

from .api import Refused, stage, trt


@functools.cache
def load_plugins(path: Path) -> None:
    """A library registers its plugins as it loads, or else hands them over by getCreators."""
    with stage(f"load the plugins of {path}"):
        registry = trt.get_plugin_registry()
        before = len(registry.all_creators)
        library = ctypes.CDLL(str(path))
        if len(registry.all_creators) == before and hasattr(library, "setLoggerFinder"):
            registry.load_library(str(path))
        if len(registry.all_creators) == before:
            raise Refused("it registers no new plugin; is it built for this version of TensorRT?")


def missing_plugins(model: ModelProto) -> list[str]:
    """The model's custom nodes for which nothing is registered."""
    registered = {creator.name for creator in trt.get_plugin_registry().all_creators}
    return sorted({node.op_type for node in model.graph.node if node.domain} - registered)
