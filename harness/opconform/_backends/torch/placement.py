"""The devices of a kernel's inputs."""

from collections.abc import Collection
from typing import NamedTuple


class Placement(NamedTuple):
    """Where a kernel's tensors lie. Some inputs, such as lengths, may stay on the CPU."""

    device: str = "cpu"
    on_cpu: Collection[str] = ()

    def of(self, name: str) -> str:
        return "cpu" if name in self.on_cpu else self.device
