"""Modules as functions that take their parameters as further inputs."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.func import functional_call

from .calls import Function


@dataclass
class Lifted:
    """A reference and a kernel, which take any `parameters` as keywords."""

    reference: Function
    kernel: Function
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    # False where the kernel may have computed something from them, and kept it.
    may_vary: bool = False
    notes: list[str] = field(default_factory=list)


def lift_parameters(reference: Any, kernel: Any) -> Lifted:
    """Those that both modules have under one name, with the same values."""
    own, theirs = _parameters(reference), _parameters(kernel)
    shared = [name for name in own if name in theirs and _are_equal(own[name][1], theirs[name][1])]
    keywords = {name: "self_" + re.sub(r"\W", "_", name) for name in shared}
    lifted = Lifted(reference, kernel)
    if _is_plain_module(reference):
        lifted.reference = _on_the_cpu(reference, {keywords[name]: own[name][0] for name in shared})
    if shared:
        lifted.kernel = _taking(kernel, {keywords[name]: theirs[name][0] for name in shared})
        lifted.may_vary = _other_tensors(kernel) <= _other_tensors(
            reference
        ) and theirs.keys() <= set(shared)
    for name in shared:
        is_learnt = own[name][1].requires_grad and theirs[name][1].requires_grad
        lifted.parameters[keywords[name]] = own[name][1].detach().cpu().requires_grad_(is_learnt)
    every = dict(kernel.named_parameters()) if isinstance(kernel, nn.Module) else {}
    passed = {theirs[name][0] for name in shared}
    if left := [name for name, x in every.items() if x.requires_grad and name not in passed]:
        lifted.notes.append(
            f"the gradients of the kernel's parameters {', '.join(left)} were not checked, since "
            "the reference has none of the same name and values: see load_state_dict"
        )
    return lifted


def _is_plain_module(value: Any) -> bool:
    return isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule)


def _parameters(module: Any) -> dict[str, tuple[str, torch.Tensor]]:
    """Each with its real name, by the name that it had before torch.compile."""
    named = module.named_parameters() if _is_plain_module(module) else ()
    return {name.replace("_orig_mod.", ""): (name, x) for name, x in named}


def _are_equal(reference: torch.Tensor, kernel: torch.Tensor) -> bool:
    return reference.dtype == kernel.dtype and torch.equal(reference.cpu(), kernel.cpu())


def _other_tensors(module: nn.Module) -> int:
    held = (x for part in module.modules() for x in vars(part).values())
    return sum(map(torch.is_tensor, itertools.chain(module.buffers(), held)))


def _taking(module: nn.Module, names: Mapping[str, str]) -> Function:
    def call(*args: Any, **keywords: Any) -> Any:
        return functional_call(module, _popped(keywords, names), args, keywords)

    return call


def _on_the_cpu(module: nn.Module, names: Mapping[str, str]) -> Function:
    """It runs on copies of its state, in float64 if its inputs are, and so is left as it was."""
    named = itertools.chain(module.named_parameters(), module.named_buffers())
    state = {name: x.detach().cpu() for name, x in named}

    def reference(*args: Any, **keywords: Any) -> Any:
        given = (*args, *keywords.values())
        is_wide = any(getattr(x, "dtype", None) is torch.float64 for x in given)
        passed = _popped(keywords, names)
        copies = {
            name: x.double().clone()
            if is_wide and x.is_floating_point() and x.itemsize > 1
            else x.clone()
            for name, x in state.items()
            if name not in passed
        }
        return functional_call(module, copies | passed, args, keywords)

    return reference


def _popped(keywords: dict[str, Any], names: Mapping[str, str]) -> dict[str, torch.Tensor]:
    popped = {name: keywords.pop(keyword, None) for keyword, name in names.items()}
    return {name: x for name, x in popped.items() if x is not None}
