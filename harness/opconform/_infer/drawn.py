"""Examples that a function draws, in place of a list."""

import itertools
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
import torch

from opconform._cases.draw import Draw
from opconform._cases.hypothesis_engine import FILTERED, Choices
from opconform._cases.signatures.signature import Signature
from opconform._cases.signatures.sizes import LEADING
from opconform._spec import DescriptionError, describe_error
from opconform._spec.torch_arrays import to_torch

from .calls import positional_names

SAMPLES = 24  # Enough to meet each optional argument.
DrawExample = Callable[[Draw], Any]


def samples(name: str, draw_example: DrawExample, count: int = SAMPLES) -> list[Any]:
    """Some of its calls, as torch tensors. What it draws in float64 is float32 here."""
    found, random = list[Any](), Random(0)
    for _ in range(10 * SAMPLES):
        draw = Draw(Choices.following(random), "float32")
        try:
            with draw._choices.in_use_by(draw_example):
                found.append(_as_torch(drawn(draw_example, draw)))
        except FILTERED:
            continue
        except Exception as error:
            raise DescriptionError(name, f"`examples` raised {describe_error(error)}") from error
        if len(found) == count:
            break
    if not found:
        raise DescriptionError(name, "`examples` filters out nearly every call")
    return found


def drawn(draw_example: DrawExample, draw: Draw) -> Any:
    """The draw seeds torch too, so that the function may call torch.randn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(draw._seed)
        draw.__class__ = _FloatDraw
        return draw_example(draw)


class _FloatDraw(Draw):
    """Its tensors are floats even where their values are whole, since no Input says so."""

    def tensor(self, *shape: int, extreme: bool = False) -> Any:
        return np.asarray(super().tensor(*shape, extreme=extreme), float)

    def noise(self, *shape: int) -> Any:
        return np.asarray(super().noise(*shape), float)


def _as_torch(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_torch(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_torch, value))
    if not isinstance(value, np.ndarray):
        return value
    narrower = {np.float64: np.float32, np.complex128: np.complex64}
    return to_torch(np.array(value, narrower.get(value.dtype.type)))


def example_of(signature: Signature, reference: Callable[..., Any]) -> tuple[Any, ...]:
    """A plain call, for a signature that comes without one. Its floats are float32."""
    signature.require_consistent()
    listed = {**signature.domains, **signature.extents}
    sizes = {
        name: listed[name][0] if name in listed else 3 + number
        for number, name in enumerate(signature.symbols)
    }
    sizes = signature.fitted(
        sizes, leading := [sizes.get(LEADING, 1)] * (signature.ranks or [1])[0]
    )
    attrs = signature.plain_attrs(sizes, dict.fromkeys(signature.attrs, ...))
    inputs = signature.plain_inputs(np.random.default_rng(0), sizes | attrs, leading)
    named = _as_torch(inputs | signature.completed(attrs, sizes, inputs, to_torch))
    # By position, since the kernel may have other names for them.
    first = itertools.takewhile(named.__contains__, positional_names(reference) or inputs)
    return *[named.pop(name) for name in first], named
