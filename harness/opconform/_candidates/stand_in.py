"""What stands for a candidate in the caller, whose own code is imported only in a worker."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

from opconform._infer.constants import constants_of
from opconform._infer.held import held_tensors, swapped
from opconform._process import Raised, Start, WorkerCrash, in_a_worker
from opconform._run.patience import COMPILING
from opconform._spec import UsageError
from opconform._spec.torch_arrays import to_numpy, to_torch

from .loading import built, load, member, split


class Candidate(NamedTuple):
    """A file with a ModelNew, or `module:function`, and how it is to be built."""

    name: str
    init: list[Any]
    seed: int
    device: str

    def load(self) -> Any:
        file, function = split(self.name)
        if function:
            return member(load(file), function)
        return built(member(load(file), "ModelNew"), self.init, self.seed).to(self.device)


class StandIn(nn.Module):
    """It has copies of the candidate's tensors, and passes on whatever takes their place."""

    def __init__(self, candidate: Candidate, tensors: Mapping[str, tuple[Any, str]]) -> None:
        super().__init__()
        self._candidate, self._loaded = candidate, list[Any]()
        for name, (array, kind) in tensors.items():
            *path, last = name.split(".")
            owner, tensor = _below(self, path), to_torch(array)
            if kind in ("learnt", "frozen"):
                owner.register_parameter(last, nn.Parameter(tensor, kind == "learnt"))
            else:
                owner.register_buffer(last, tensor, persistent=kind == "state")
        self._copies = {name: x.tensor for name, x in held_tensors(self).items()}

    def forward(self, /, *args: Any, **keywords: Any) -> Any:
        if not self._loaded:
            self._loaded += [kernel := self._candidate.load(), _tensors(kernel)]
        kernel, held = self._loaded
        # Those that a case has replaced. The others may be its caches, and stay its own.
        own = held_tensors(self).items() if held else ()
        values = {name: x.tensor for name, x in own if x.tensor is not self._copies[name]}
        with swapped(held, values):
            return kernel(*args, **keywords)


def _below(owner: nn.Module, path: list[str]) -> nn.Module:
    for name in path:
        if name not in dict(owner.named_children()):
            owner.add_module(name, nn.Module())
        owner = owner.get_submodule(name)
    return owner


def _tensors(kernel: Any) -> dict[str, Any]:
    return held_tensors(kernel) if isinstance(kernel, nn.Module) else {}


def stand_in(candidate: Candidate, start: Start) -> tuple[Callable[..., Any], list[int]]:
    """Also gives the whole numbers in its code. Raises UsageError if it does not load."""

    def look() -> tuple[dict[str, tuple[Any, str]], list[int]]:
        kernel, found = candidate.load(), {}
        for name, x in _tensors(kernel).items():
            kind = "learnt" if x.tensor.requires_grad else "frozen"
            kind = kind if x.is_parameter else "state" if x.is_state else "other"
            found[name] = to_numpy(x.tensor).copy(), kind
        return found, constants_of(kernel)

    try:
        tensors, constants = in_a_worker(look, start, patience=COMPILING)
    except (Raised, WorkerCrash) as error:
        raise UsageError(f"it does not load: {error}") from error
    return StandIn(candidate, tensors), constants
