"""A reference in KernelBench's form: Model, get_inputs and get_init_inputs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from opconform._spec import UsageError, describe_error
from opconform._torch_private import tree_leaves

from .loading import built, load, member, split

# A problem over the first size is made smaller, as far as the second if its sizes allow that.
LARGEST_BYTES, SMALL_BYTES = 2**25, 2**20
BLOCK = 16  # Sizes stay multiples of it, since most kernels are written for those.


@dataclass
class Problem:
    """A reference and its examples. `init` has the arguments of a model's constructor."""

    reference: Callable[..., Any]
    examples: list[Any]
    init: list[Any]
    reduced: str = ""  # How its sizes were changed, if they were.


def read_problem(name: str, examples: list[Any] | None, seed: int) -> Problem:
    file, function = split(name)
    module = load(file)
    if function:
        if examples is None:
            raise UsageError("a function as the reference needs --examples")
        return Problem(member(module, function), examples, [])
    model, init, inputs = (member(module, x) for x in ("Model", "get_init_inputs", "get_inputs"))
    try:
        reduced = "" if examples else _made_small(module)
        torch.manual_seed(seed)
        arguments, calls = list(init()), examples or [(*inputs(), {})]
        return Problem(built(model, arguments, seed), calls, arguments, reduced)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} raised {describe_error(error)}") from error


def _made_small(module: ModuleType) -> str:
    """Halves the sizes that the file names, all together, while its model still takes them."""
    full = {n: x for n, x in vars(module).items() if _is_sizes(x)}
    size = _bytes(module)
    if size is None or size <= LARGEST_BYTES:
        return ""
    runs, kept = _runs(module), full
    while size > SMALL_BYTES and (sizes := {n: _halved(x) for n, x in kept.items()}) != kept:
        vars(module).update(sizes)
        if (smaller := _bytes(module)) is None or (runs and not _runs(module)):
            vars(module).update(kept)
            break
        size, kept = smaller, sizes
    if size > 8 * LARGEST_BYTES:
        raise UsageError(
            f"its tensors take {size / 2**20:.0f} MiB at the least: give smaller --examples"
        )
    return ", ".join(
        f"{name} = {kept[name]} for {x}" for name, x in full.items() if kept[name] != x
    )


def _is_sizes(value: Any) -> bool:
    return (
        all(type(x) is int for x in value) if type(value) in (tuple, list) else type(value) is int
    )


def _halved(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_halved, value))
    return value // (2 * BLOCK) * BLOCK if type(value) is int and value >= 4 * BLOCK else value


def _bytes(module: Any) -> int | None:
    """Of its inputs and parameters, which get no memory. None if they cannot be made so."""
    with contextlib.suppress(Exception), torch.device("meta"):
        tensors = [
            *module.Model(*module.get_init_inputs()).parameters(),
            *tree_leaves(module.get_inputs()),
        ]
        return sum(x.numel() * x.itemsize for x in tensors if torch.is_tensor(x))
    return None


def _runs(module: Any) -> bool:
    with contextlib.suppress(Exception), torch.device("meta"):
        module.Model(*module.get_init_inputs())(*module.get_inputs())
        return True
    return False
