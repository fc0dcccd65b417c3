"""The second stage: a network becomes a serialized engine."""

from typing import Any

from .api import granted, stage, trt
from .parse import Parsed, builder
from .profile import Profile


def configure(parsed: Parsed, profile: Profile, *, tf32: bool, optimization_level: int) -> Any:
    config = builder().create_builder_config()
    config.builder_optimization_level = optimization_level
    (config.set_flag if tf32 else config.clear_flag)(trt.BuilderFlag.TF32)
    ranges = builder().create_optimization_profile()
    for tensor in parsed.inputs:
        name = tensor.name
        if name in profile.values:
            ranges.set_shape_input(name, *[profile.values[name]] * 3)
        elif -1 in tuple(tensor.shape):
            ranges.set_shape(name, profile.smallest[name], *[profile.largest[name]] * 2)
    granted(config.add_optimization_profile(ranges) >= 0, "add_optimization_profile")
    return config


def build(parsed: Parsed, profile: Profile, *, tf32: bool, optimization_level: int) -> bytes:
    with stage(f"build an engine at optimization level {optimization_level}"):
        config = configure(parsed, profile, tf32=tf32, optimization_level=optimization_level)
        plan = builder().build_serialized_network(parsed.network, config)
        return bytes(granted(plan, "build_serialized_network"))
