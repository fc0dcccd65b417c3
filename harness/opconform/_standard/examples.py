"""Generating a standard operator's cases, with its node tests as the examples."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from opconform._backends.onnx.schemas import schemas
from opconform._backends.torch.forking import safest_start
from opconform._cases.draw import Draw
from opconform._cases.signatures.parsing import signature
from opconform._infer.example import Example, Hints
from opconform._infer.generator import NearExamples
from opconform._infer.reference import Reference, results_of
from opconform._run.settings import PROFILES, Settings
from opconform._spec import FLOATS, Array, InvalidInput, cast, dtype_name, require, widen

from .corrections import CORRECTIONS, is_defined
from .node import NodeKind

# Other values of these would mean other dtypes, outputs or formats.
NEVER_VARIED = re.compile(r"dtype|_type$|datatype|^to$|precision|outputs|^equation$")
EXAMPLES_FOR_50_CASES = 12


@dataclass(eq=False)
class Examples:
    """A generator. It infers nothing until a run comes to its operator."""

    kind: NodeKind
    calls: Sequence[Example]
    tested: Sequence[str]  # The inputs, or variadic ones, that have the dtype under test.
    near: NearExamples | None = None  # For the dtype that the run has come to.

    def __call__(self, draw: Draw) -> dict[str, Any]:
        arguments = (self.near or self.infer(Settings(), draw.dtype))(draw)
        inputs = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
        oldest, *later = dict.fromkeys(self.kind.opsets(inputs, arguments))
        # Most runtimes lack the latest, so most cases have the oldest.
        named = {f"opset_{opset}": opset for opset in later}
        corner = named and draw.one_corner(*named, chance=0.25)
        return arguments | {"opset": named.get(corner or "", oldest)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"near": None}

    def infer(self, settings: Settings, dtype: str) -> NearExamples:
        key = self, settings.seed, settings.count, "float32" if dtype in FLOATS else dtype
        if key not in _LATEST:
            for (other, *_), near in _LATEST.items():
                other.near = None
                near.close()
            _LATEST.clear()
            _LATEST[key] = self._inferred(*key[1:])
        self.near = _LATEST[key]
        return self.near

    def dtype_of(self, call: Example) -> str:
        return next(dtype_name(x) for name, x in call.present.items() if self._is_tested(name))

    def in_dtype(self, dtype: str) -> Iterator[Example]:
        """Those whose results are defined. Any float is as good as another."""

        def is_like(call: Example) -> bool:
            return self.dtype_of(call) == dtype or {self.dtype_of(call), dtype} <= set(FLOATS)

        for call in sorted(self.calls, key=lambda call: (not is_like(call), call.size)):
            if not is_like(call):
                own = {n: x for n, x in call.present.items() if self._is_tested(n)}
                call = call.with_inputs({name: _converted(x, dtype) for name, x in own.items()})
            if next(iter(call.present.values())).size and results_of(self._defined, call):
                yield call

    def _is_tested(self, name: str) -> bool:
        return name in self.tested or re.sub(r"_\d+$", "", name) in self.tested

    def _defined(self, *inputs: Any, **attrs: Any) -> list[Array]:
        """The reference, which also refuses a call whose result the specification leaves open."""
        attrs["opset"] = min(schemas(self.kind.op_type))
        results, named = self.kind.reference(*inputs, **attrs), self.kind.named(inputs)
        require(is_defined(self.kind.op_type, {**attrs, **named}), "its result is not defined")
        own = [x for name, x in named.items() if self._is_tested(name)]
        if own[0].dtype.kind in "iu" and results[0].dtype.kind in "iu" and self.kind.takes_floats:
            # Integers are not said to wrap, or to round in any one way, except in a division.
            real = [x * 1.0 if any(x is y for y in own) else x for x in inputs]
            exact = results[0]
            with contextlib.suppress(InvalidInput):
                exact = self.kind.evaluate(real, attrs)[0]
            exact = np.trunc(exact) if self.kind.op_type == "Div" else exact
            require(np.array_equal(exact, results[0]), "its integers wrap or round")
        return results

    def _inferred(self, seed: int, count: int, dtype: str) -> NearExamples:
        op_type, effort = self.kind.op_type, count / PROFILES["default"]
        most = round(EXAMPLES_FOR_50_CASES * effort ** (2 / 3))
        # Most examples are of what an operator has long done, since few runtimes have the latest.
        opsets = {x: next(self.kind.opsets(x.present, x.attrs)) for x in self.in_dtype(dtype)}
        old = [x for x, opset in opsets.items() if opset == min(opsets.values())]
        random = Random(f"{op_type} {seed}")
        new = _most_unlike([x for x in opsets if x not in old], max(most // 3, 1), random)
        calls = _most_unlike(old, max(most - len(new), 1), random) + new
        own = dict(CORRECTIONS.get(op_type, {}))
        fixed = [*own.pop("fixed", ()), *filter(NEVER_VARIED.search, calls[0].attrs)]
        words = {
            name: list(dict.fromkeys(x.attrs[name] for x in self.calls if x.attrs[name]))
            for call in calls
            for name, value in call.attrs.items()
            if isinstance(value, str)
        }
        data = [name for call in calls for name in call.present if self._is_tested(name)]
        hints = Hints(fixed, fixed, words=words, gradients=False, numbers=data)
        reference = Reference(self._defined, safest_start("cpu", False))
        return NearExamples(
            reference,
            calls,
            hints,
            effort,
            seed,
            signature(**own) if own else None,
            lambda _, infer: infer(),
        )


_LATEST: dict[tuple[Examples, int, int, str], NearExamples] = {}  # Each one has a worker.


def _converted(array: Array, dtype: str) -> Array:
    """Small whole numbers, in the order of the values."""
    ranks = np.unique(widen(array), return_inverse=True)[1].reshape(array.shape)
    levels = ranks * 7 // (ranks.max(initial=0) + 1)
    if dtype == "bool":
        return np.asarray(levels > 2)
    is_signed = dtype != "uint8" and (widen(array) < 0).any()
    return cast(np.where(is_signed & (levels < 4), levels - 4, levels + 1), dtype)


def _most_unlike(calls: list[Example], count: int, random: Random) -> list[Example]:
    """Each has as many new options, inputs and ranks as any that is left."""

    @functools.cache
    def traits(call: Example) -> set[object]:
        ranks = tuple(x.ndim for x in call.present.values())
        return {ranks, *call.present, *((name, repr(x)) for name, x in call.attrs.items())}

    random.shuffle(calls)
    chosen, seen = list[Example](), set[object]()
    while calls and len(chosen) < count:
        best = max(calls, key=lambda call: (len(traits(call) - seen), not call.is_large))
        if chosen and traits(best) <= seen:
            break
        chosen.append(best)
        seen |= traits(best)
    return chosen
