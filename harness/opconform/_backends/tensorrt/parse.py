"""The first stage: an ONNX model becomes a strongly typed network."""

import copy
import functools
from typing import Any, NamedTuple

from onnx import ModelProto, helper

from .api import LOG, Refused, granted, stage, trt
from .libraries import register_own_plugins
from .profile import Profile


class Parsed(NamedTuple):
    """An ONNX model as a TensorRT network."""

    network: Any
    parser: Any  # Owns the network's weights.

    @property
    def inputs(self) -> list[Any]:
        return [self.network.get_input(i) for i in range(self.network.num_inputs)]


@functools.cache
def builder() -> Any:
    register_own_plugins()
    return trt.Builder(LOG)


def parse(model: ModelProto, profile: Profile) -> Parsed:
    with stage("parse the model"):
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = granted(builder().create_network(flags), "create_network")
        parser = trt.OnnxParser(network, LOG)
        if not parser.parse(_narrowed(model, profile).SerializeToString()):
            raise Refused("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
        return Parsed(network, parser)


def _narrowed(model: ModelProto, profile: Profile) -> ModelProto:
    """Fixes each axis that the profile does not vary, as many layers need."""
    model = copy.deepcopy(model)
    fed = [value for value in model.graph.input if value.name in profile.smallest]
    for value in fed:
        axes = value.type.tensor_type.shape.dim
        declared = [axis.dim_value if axis.HasField("dim_value") else None for axis in axes]
        ends = profile.smallest[value.name], profile.largest[value.name]
        for end in ends:
            if len(end) != len(axes) or any(d not in (None, e) for d, e in zip(declared, end)):
                raise Refused(f"{value.name} has shape {list(end)}, but the model takes {declared}")
        for axis, low, high in zip(axes, *ends):
            if low == high:
                axis.dim_value = low
    # TensorRT would keep the stored value of such an input, and ignore the one it is fed.
    for tensor in [t for t in model.graph.initializer if t.name in profile.smallest]:
        model.graph.initializer.remove(tensor)
    # A profile cannot give a shape of no values, so such an input becomes a constant.
    model.graph.initializer.extend(
        helper.make_tensor(value.name, value.type.tensor_type.elem_type, [0], [])
        for value in fed
        if profile.values.get(value.name) == []
    )
    return model
