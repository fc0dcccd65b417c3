"""The parameters and saved buffers of modules, also behind a closure, as further inputs."""

import copy
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from opconform._process import Raised, Start, WorkerCrash, in_a_worker
from opconform._torch_private import tree_leaves, tree_map_only

from .calls import Function
from .held import Held, held_tensors, swapped

UNPAIRED = (
    "the gradient of the {whose}'s parameter {name} was not judged, since the {other} has no "
    "learnable one of the same shape and values: see load_state_dict. If that is meant, add "
    "no_gradient=[{keyword!r}]"
)
PATIENCE = 30

Call = tuple[Sequence[Any], Mapping[str, Any]]


@dataclass
class Lifted:
    """A reference and a kernel, which take any `parameters` as keywords."""

    reference: Function
    kernel: Function
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    # False where the kernel may have computed something from them, and kept it.
    may_vary: bool = False
    gaps: dict[str, str] = field(default_factory=dict)  # By keyword, why a gradient is not judged.


def lift_parameters(reference: Any, kernel: Any, example: Call, start: Start) -> Lifted:
    """Pairs those of the two sides that are one tensor, or have the same values."""
    own, theirs = held_tensors(reference), held_tensors(kernel)
    ours = _heeded(reference, [n for n, x in own.items() if x.is_parameter], example, start)
    matching = [
        name
        for name, x in theirs.items()
        if x.is_parameter
        and x.holder is not None
        and any(_are_equal(own[n].tensor, x.tensor) for n in ours)
    ]
    # A closure may hold a whole model, and use a part of it, or a copy of its weights.
    matching = matching if _is_module(kernel) else _heeded(kernel, matching, example, start)
    groups = _paired(
        {n: own[n] for n in ours if own[n].holder is not None}, {n: theirs[n] for n in matching}
    )
    states = _heeded(reference, [name for name, x in own.items() if x.is_state], example, start)
    groups += [
        ([name], [other])
        for name in states
        for other in theirs
        if theirs[other].is_state and _is_same_name(name, other)
        if _are_equal(own[name].tensor, theirs[other].tensor)
    ]
    keywords = [_keyword(names[0]) for names, _ in groups]
    lifted = Lifted(reference, kernel)
    if groups or _is_module(reference):
        lifted.reference = _taking(reference, dict(zip(keywords, (x for x, _ in groups))), True)
    if groups:
        lifted.kernel = _taking(kernel, dict(zip(keywords, (x for _, x in groups))), False)
    judged: set[int] = set()
    for keyword, (names, others) in zip(keywords, groups):
        tensors = [*(own[name].tensor for name in names), *(theirs[name].tensor for name in others)]
        is_learnt = all(x.requires_grad for x in tensors)
        lifted.parameters[keyword] = tensors[-1].detach().requires_grad_(is_learnt)
        if is_learnt or not tensors[0].requires_grad:
            judged.update(map(id, tensors))
    sides = [("reference", "kernel", own, ours), ("kernel", "reference", theirs, list(theirs))]
    for whose, other, held, names in sides[: 1 + _is_module(kernel)]:
        for name in names:
            if held[name].tensor.requires_grad and id(held[name].tensor) not in judged:
                words = {"whose": whose, "other": other, "name": name, "keyword": _keyword(name)}
                lifted.gaps.setdefault(_keyword(name), UNPAIRED.format(**words))
    known = {id(x.tensor) for x in own.values()} | {
        id(theirs[n].tensor) for _, x in groups for n in x
    }
    extra = [x for x in theirs.values() if id(x.tensor) not in known]
    paired = {name for names, _ in groups for name in names}
    spare = sum(not (x.is_parameter or n in paired) for n, x in own.items()) * _is_module(kernel)
    lifted.may_vary = len(extra) <= spare and not any(x.is_parameter for x in extra)
    return lifted


def on_its_own(reference: Function) -> Function:
    """A reference that is paired with no kernel. A module then keeps its parameters."""
    return _taking(reference, {}, True) if _is_module(reference) else reference


def _keyword(name: str) -> str:
    return "self_" + re.sub(r"\W", "_", name)


def _is_module(value: Any) -> bool:
    return isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule)


def _are_equal(reference: torch.Tensor, kernel: torch.Tensor) -> bool:
    """The kernel's may have been rounded to a narrower dtype."""
    if (
        reference.shape != kernel.shape
        or reference.is_floating_point() > kernel.is_floating_point()
    ):
        return False
    return reference is kernel or torch.equal(reference.cpu().to(kernel.dtype), kernel.cpu())


def _paired(own: dict[str, Held], theirs: dict[str, Held]) -> list[tuple[list[str], list[str]]]:
    """Each group becomes one input. Equal parameters that no name tells apart share a group."""
    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda a, b: own[a].tensor is theirs[b].tensor,
        lambda a, b: _is_same_name(a, b) and _are_equal(own[a].tensor, theirs[b].tensor),
        lambda a, b: _are_equal(own[a].tensor, theirs[b].tensor),
    )
    groups, left, right = [], list(own), list(theirs)
    for are_alike in tests:
        for name in list(left):
            if name in left and (others := [x for x in right if are_alike(name, x)]):
                names = [x for x in left if any(are_alike(x, other) for other in others)]
                # A tensor that is tied to another stands in several places.
                names += _tied(own, left, names)
                others += _tied(theirs, right, others)
                groups.append((names, others))
                left, right = (
                    [x for x in left if x not in names],
                    [x for x in right if x not in others],
                )
    return groups


def _tied(held: dict[str, Held], among: list[str], names: list[str]) -> list[str]:
    tensors = {id(held[name].tensor) for name in names}
    return [name for name in among if name not in names and id(held[name].tensor) in tensors]


def _is_same_name(one: str, other: str) -> bool:
    return one == other or one.endswith(f".{other}") or other.endswith(f".{one}")


def _heeded(function: Function, names: list[str], example: Call, start: Start) -> list[str]:
    """Those whose values show in the function's results. All of them, if that cannot be tried."""

    def results(values: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        args, keywords = copy.deepcopy(detached)
        with torch.no_grad(), swapped(held, values):
            found = tree_leaves((function(*args, **keywords), args, keywords))
        return [x.isnan() if x.is_floating_point() else x for x in found if torch.is_tensor(x)]

    def is_heeded(name: str, usual: list[torch.Tensor]) -> bool:
        tensor = held[name].tensor
        if not (tensor.is_floating_point() and held[name].holder is not None):
            return True
        try:
            changed = results({name: torch.full_like(tensor, torch.nan)})
        except Exception:
            return True
        return not all(map(torch.equal, usual, changed))

    def find() -> list[str]:
        held.update(held_tensors(function))
        usual = results({})
        return [name for name in names if is_heeded(name, usual)]

    held: dict[str, Held] = {}
    detached = tree_map_only(torch.Tensor, torch.Tensor.detach, example)
    try:
        return in_a_worker(find, start, patience=PATIENCE) if names else []
    except (Raised, WorkerCrash):
        return names


def _taking(function: Function, places: Mapping[str, Collection[str]], is_reference: bool) -> Any:
    """A reference module runs on copies of the rest of its state, in float64 if its inputs are."""
    held: dict[str, Held] = {}  # Found in the worker, where the function may be a copy.
    copies_state = is_reference and _is_module(function)

    def call(*args: Any, **keywords: Any) -> Any:
        held.update(() if held else held_tensors(function))
        given = (*args, *keywords.values())
        is_wide = any(getattr(x, "dtype", None) is torch.float64 for x in given)
        passed = {keyword: keywords.pop(keyword, None) for keyword in places}
        values = {name: x for key, x in passed.items() if x is not None for name in places[key]}
        for name in held.keys() - values.keys() if copies_state else ():
            x = held[name].tensor.detach().to("cpu", copy=True)
            values[name] = x.double() if is_wide and x.is_floating_point() and x.itemsize > 1 else x
        with swapped(held, values):
            return function(*args, **keywords)

    if not isinstance(function, nn.Module):  # Its signature and its words say what may vary.
        functools.update_wrapper(call, function, ("__name__", "__annotations__"), ())
    return call
