"""A model, and the engines that have been built for the inputs it has met."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from opconform._spec import Array

from .api import stage
from .build import build
from .execute import Engine
from .nodes import DOMAIN, as_plugins, kernels_of
from .one_byte import as_carried, as_declared
from .parse import parse
from .plugin import register_kernel
from .profile import Feeds, Profile


class _Loaded(NamedTuple):
    model: ModelProto
    profile: Profile
    engine: Engine


class Session:
    """The engines of one ONNX model.

    Other shapes widen an engine's profile where they can, so that one engine meets them all.
    """

    def __init__(
        self, model: ModelProto, libraries: Sequence[Path], *, tf32: bool, optimization_level: int
    ) -> None:
        self._model, self._kernels = model, kernels_of(libraries)
        self._tf32, self._level = tf32, optimization_level
        self._loaded: list[_Loaded] = []

    def __call__(self, feeds: Feeds) -> list[Array]:
        model = as_plugins(self._model, feeds, self._kernels)
        return as_declared(self._model, self._run(model, as_carried(model, feeds)))

    def _run(self, model: ModelProto, feeds: Feeds) -> list[Array]:
        profile = Profile.of(feeds)
        for loaded in self._loaded:
            if loaded.model == model and (wider := loaded.profile.including(feeds)):
                if wider == loaded.profile:
                    return loaded.engine(feeds)
                profile = wider
                break
        plan, profile = self._build(model, profile, feeds)
        engine = Engine(plan, [output.name for output in model.graph.output])
        self._loaded.insert(0, _Loaded(model, profile, engine))
        return engine(feeds)

    def build(self, feeds: Feeds) -> bytes:
        """An engine for just these inputs. TensorRT-RTX needs no GPU for this."""
        model = as_plugins(self._model, feeds, self._kernels)
        return self._build(model, Profile.of(feeds), feeds)[0]

    def _build(self, model: ModelProto, profile: Profile, feeds: Feeds) -> tuple[bytes, Profile]:
        with stage("register the plugins"):
            for node in model.graph.node:
                if node.domain == DOMAIN:
                    register_kernel(self._kernels[node.op_type])
        parsed = parse(model, profile)
        if missing := [tensor.name for tensor in parsed.inputs if tensor.name not in feeds]:
            raise RuntimeError(f"the model's input {missing[0]} was not given")
        read_as_shapes = [tensor.name for tensor in parsed.inputs if tensor.is_shape_tensor]
        values = {name: feeds[name].ravel().tolist() for name in read_as_shapes}
        profile = replace(profile, values={**profile.values, **values})
        return build(parsed, profile, tf32=self._tf32, optimization_level=self._level), profile
