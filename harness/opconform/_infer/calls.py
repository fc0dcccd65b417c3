"""Between example calls as users write them, and an operator's flat inputs and attributes."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from opconform._spec import Attribute, UsageError, as_list

Function = Callable[..., Any]
ATTRIBUTE_TYPES: Mapping[tuple[str, int], Any] = {
    ("b", 0): bool,
    ("U", 0): str,
    ("i", 0): int | float,
    ("f", 0): int | float,
    ("i", 1): list[int],
    ("f", 1): list[float],
}
AS_INTEGERS = {
    "float4_e2m1fn_x2": "uint8",
    "float8_e8m0fnu": "uint8",
    "uint16": "int16",
    "uint32": "int32",
    "uint64": "int64",
}


class Unlike(UsageError):
    """The examples differ too much to be cases of one operator."""


@dataclass
class Calls:
    """The examples, each as flat arguments by name, and how to pass those as the examples do."""

    flat: list[dict[str, Any]]
    positional: list[str]
    omitted: dict[str, Any]  # The default of each argument that some example leaves out.
    nests: dict[str, Any]  # For a list or dict of tensors, the same of the names of its items.
    inputs: list[str] = field(default_factory=list)
    attrs: list[Attribute] = field(default_factory=list)
    # Any other argument is an attribute that holds a label. These are its values by label.
    labelled: dict[str, dict[str, Any]] = field(default_factory=dict)
    tuples: list[str] = field(default_factory=list)
    complex_inputs: list[str] = field(default_factory=list)  # They travel as pairs of floats.
    viewed: dict[str, str] = field(default_factory=dict)  # These as integers, by their own dtype.
    # An input that an example gives twice is absent the second time. These name the first.
    aliases: dict[str, str] = field(default_factory=dict)
    given: dict[str, Sequence[Any]] = field(default_factory=dict)  # The user's own objects.

    def as_written(
        self, function: Function, updated: Sequence[str] = (), scratch: Sequence[str] = ()
    ) -> Function:
        """The function, called as an operator's are. It returns the `updated` inputs too.

        It gets copies of the `scratch` inputs, which it is free to write to.
        """
        # A failure's script copies the call, and can copy only plain values with it.
        input_names, positional, omitted = self.inputs, self.positional, self.omitted
        nests, labelled, tuples, updated = self.nests, self.labelled, self.tuples, list(updated)
        paired, scratch, viewed, aliases = (
            self.complex_inputs,
            list(scratch),
            self.viewed,
            self.aliases,
        )

        def plain_call(*inputs: Any, **attrs: Any) -> Any:
            named = dict(zip(input_names, inputs)) | attrs
            args, keywords = _less_defaults(named, positional, omitted)
            return list(map(as_carried, leaves(function(*args, **keywords))))

        def call(*inputs: Any, **attrs: Any) -> Any:
            named = dict(zip(input_names, inputs)) | attrs
            named |= {name: tuple(named[name]) for name in tuples if named[name] is not None}
            named |= {name: values[named[name]] for name, values in labelled.items()}
            named |= {name: named[name].clone() for name in scratch if named[name] is not None}
            changed = [named[name] for name in updated]
            pairs = {name: named[name] for name in paired if named[name] is not None}
            named |= (numbers := {name: _as_complex(x) for name, x in pairs.items()})
            named |= {
                n: named[n].view(getattr(torch, x))
                for n, x in viewed.items()
                if named[n] is not None
            }
            named |= {name: named[first] for name, first in aliases.items() if named[name] is None}
            named |= {name: _nested(nest, named) for name, nest in nests.items()}
            args, keywords = _less_defaults(named, positional, omitted)
            returned = leaves(function(*args, **keywords))
            for name in (name for name in pairs if name in updated):
                pairs[name][...] = as_carried(numbers[name])
            return [*map(as_carried, returned), *changed]

        special = nests, labelled, tuples, updated, paired, scratch, viewed, aliases
        return call if any(special) else plain_call


def read_calls(reference: Function, kernel: Function, examples: Sequence[Any]) -> Calls:
    split = list(map(split_example, examples))
    parameters = _parameters(reference)
    names = positional_names(reference)
    count = max(len(args) for args, _ in split)
    positional = names[:count] + [f"argument_{i}" for i in range(len(names), count)]
    given = [{**dict(zip(positional, args)), **keywords} for args, keywords in split]
    named = (name for call in given for name in call)
    every = list(dict.fromkeys([*positional, *named, *_shared_options(reference, kernel)]))
    omitted = {
        name: _default(parameters.get(name), name)
        for name in every
        if not all(name in call for call in given)
    }
    calls = Calls([{} for _ in given], positional, omitted, {})
    for name in every:
        _add_argument(calls, name, [(omitted | call)[name] for call in given])
    if not calls.inputs:
        raise UsageError("an example needs a torch tensor or a numpy array")
    return calls


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def split_example(example: Any) -> tuple[list[Any], Mapping[str, Any]]:
    args = list(example) if isinstance(example, tuple | list) else [example]
    keywords = args.pop() if args and isinstance(args[-1], Mapping) else {}
    return args, keywords


def positional_names(function: Function) -> list[str]:
    return [x.name for x in _parameters(function).values() if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Written in C.
        return {}


def _shared_options(reference: Function, kernel: Function) -> list[str]:
    """Flags, numbers and words with a default, that both take by name."""

    def options(function: Function) -> list[str]:
        return [
            x.name
            for x in _parameters(function).values()
            if x.kind is not x.POSITIONAL_ONLY and type(x.default) in (bool, int, float, str)
        ]

    return [name for name in options(reference) if name in options(kernel)]


def _default(parameter: inspect.Parameter | None, name: str) -> Any:
    if parameter and parameter.default is parameter.empty:
        raise UsageError(f"an example leaves out {name}, which has no default")
    return parameter.default if parameter else None


def _add_argument(calls: Calls, name: str, values: Sequence[Any], is_item: bool = False) -> Any:
    """Takes its value in each example. Returns its name, or a nest of the names of its items."""
    if any(not is_tensor(x) and any(map(is_tensor, leaves(x))) for x in values):
        nest = _add_items(calls, name, values)
        calls.nests |= {} if is_item else {name: nest}
        return nest
    if any(map(is_tensor, values)):
        calls.inputs.append(name)
        if any("complex" in str(x.dtype) for x in values if is_tensor(x)):
            calls.complex_inputs.append(name)
        for dtype in {str(x.dtype).removeprefix("torch.") for x in values if torch.is_tensor(x)}:
            calls.viewed |= {name: dtype} if dtype in AS_INTEGERS else {}
        given, values = values, list(map(as_carried, values))
        for first, earlier in calls.given.items():
            is_same = [a is b is not None for a, b in zip(given, earlier)]
            if any(is_same) and not any(x is None for x in given):
                calls.aliases[name] = first
                values = [None if same else x for same, x in zip(is_same, values)]
                break
        calls.given[name] = given
    elif kind := _attribute_type(values):
        default = calls.omitted.get(name)
        calls.attrs.append(Attribute(name, kind, default if np.isscalar(default) else None))
        calls.tuples += [name] * any(isinstance(x, tuple) for x in values)
    else:
        labels = [_label(x, values) for x in values]
        calls.attrs.append(Attribute(name, str, None))
        calls.labelled[name], values = dict(zip(labels, values)), labels
    for flat, value in zip(calls.flat, values):
        flat[name] = value
    return name


def _add_items(calls: Calls, name: str, values: Sequence[Any]) -> Any:
    if len({(type(x), frozenset(_keys(x))) for x in values}) > 1:
        raise Unlike(f"{name} must have the same items in every call")
    items = {
        key: _add_argument(
            calls, re.sub(r"\W", "_", f"{name}_{key}"), [x[key] for x in values], True
        )
        for key in _keys(values[0])
    }
    if isinstance(values[0], Mapping):
        return items
    return list(items.values()) if isinstance(values[0], list) else tuple(items.values())


def _keys(nest: Any) -> list[Any]:
    if isinstance(nest, Mapping):
        return list(nest)
    return list(range(len(nest))) if isinstance(nest, list | tuple) else []


def _attribute_type(values: Sequence[Any]) -> Any:
    """None unless all are numbers, strings or lists of numbers, of one kind."""
    given = [list(x) if isinstance(x, range) else x for x in values if x is not None]
    plain = bool | int | float | str | np.generic
    if not all(isinstance(item, plain) for x in given for item in as_list(x)):
        return None
    kinds = {(array.dtype.kind, array.ndim) for array in map(np.asarray, given)} or {("i", 0)}
    found = {ATTRIBUTE_TYPES.get(kind) for kind in kinds}
    return found.pop() if len(found) == 1 else None


def _label(value: Any, values: Sequence[Any]) -> str:
    """The same in every process, so that a saved failure can be replayed."""
    if value is None or isinstance(value, torch.dtype | torch.device):
        return str(value)
    return f"as in example {next(i for i, other in enumerate(values) if other is value)}"


def _nested(nest: Any, named: dict[str, Any]) -> Any:
    """Takes the items that the nest names out of `named`."""
    if isinstance(nest, str):
        return named.pop(nest)
    if isinstance(nest, dict):
        return {key: _nested(item, named) for key, item in nest.items()}
    return type(nest)(_nested(item, named) for item in nest)


def _less_defaults(
    named: dict[str, Any], positional: list[str], omitted: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments. What an example left out stays out, to try the kernel's default."""
    left_out = [
        name
        for name, default in omitted.items()
        if type(named[name]) is type(default) and named[name] == default
    ]
    count = max((i + 1 for i, name in enumerate(positional) if name not in left_out), default=0)
    keywords = {name: x for name, x in named.items() if name not in (*positional, *left_out)}
    return [named[name] for name in positional[:count]], keywords


def as_carried(value: Any) -> Any:
    """A complex tensor as a real one with a last axis of 2, and a rare dtype as its bits."""
    if torch.is_tensor(value) and (
        bits := AS_INTEGERS.get(str(value.dtype).removeprefix("torch."))
    ):
        return value.view(getattr(torch, bits))
    if "complex" not in str(getattr(value, "dtype", "")):
        return value
    if torch.is_tensor(value):  # Not view_as_real, whose backward pass takes few layouts.
        return torch.stack([value.real, value.imag], -1)
    return value[..., None].copy().view(value.real.dtype)


def _as_complex(pairs: Any) -> Any:
    if not torch.is_tensor(pairs):
        return pairs[..., 0] + 1j * pairs[..., 1]
    try:
        return torch.view_as_complex(pairs)
    except RuntimeError:  # Its layout parts the two.
        return torch.complex(pairs[..., 0], pairs[..., 1])


def leaves(value: Any) -> list[Any]:
    """What lists, tuples and dicts hold, other than None. A dict's items are in sorted order."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]
