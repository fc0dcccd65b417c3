"""Loading a user's own library of TensorRT plugins."""

import ctypes
import functools
from pathlib import Path

from onnx import ModelProto

from .api import LOG, Refused, stage, trt


@functools.cache
def load_plugins(path: Path, init: str = "") -> None:
    """In the first of three ways that registers any. `init` takes a logger and a namespace."""
    with stage(f"load the plugins of {path}"):
        registry = trt.get_plugin_registry()
        before = len(registry.all_creators)
        library, tried = ctypes.CDLL(str(path)), ["static registration"]
        if init and not hasattr(library, init):
            raise Refused(f"it exports no function {init}")
        if init:
            getattr(library, init)(None, b"")
            tried.append(f"its function {init}")
        if len(registry.all_creators) == before and hasattr(library, "setLoggerFinder"):
            registry.load_library(str(path))
            tried.append("getCreators")
        if len(registry.all_creators) == before:
            way = "" if init else f" If it has an init function, name that: '{path.name}:NAME'."
            raise Refused(
                f"it registers no new plugin by {' or '.join(tried)}.{way} "
                "Is it built for this version of TensorRT?"
            )


@functools.cache
def register_own_plugins() -> None:
    """Those that come with TensorRT. Its parser turns some standard nodes into them."""
    trt.init_libnvinfer_plugins(LOG, "")


def missing_plugins(model: ModelProto) -> list[str]:
    """The model's custom nodes for which nothing is registered."""
    register_own_plugins()
    registered = {creator.name for creator in trt.get_plugin_registry().all_creators}
    return sorted({node.op_type for node in model.graph.node if node.domain} - registered)
