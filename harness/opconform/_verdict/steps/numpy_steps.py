"""Seeing the steps of a numpy reference, through a subclass of ndarray."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opconform._spec import Array, as_list

from .kinds import CLAMPS, KINDS, Call, Kind, is_negative_power, is_real, is_rounded_constant

Take = Callable[[Call], list[Array]]
OPAQUE_MODULES = ("numpy.linalg", "numpy.fft")
# Written with the steps that they are made of, so that the jump in them shows.
SAWTEETH: dict[str, Callable[..., Any]] = {
    "remainder": lambda x, y: x - (x // y) * y,
    "fmod": lambda x, y: x - np.trunc(x / y) * y,
}


def follow_numpy(value: Any, take: Take) -> Any:
    """Returns floats as an array that shows `take` each step that is made with it."""
    if isinstance(value, np.floating):
        value = np.asarray(value)
    if not is_real(value):
        return value[()] if type(value) is np.ndarray and not value.ndim else value
    followed = value.view(Followed)
    followed.take_step = take
    return followed


class Followed(np.ndarray[Any, Any]):
    """An array of floats that reports its steps. Past `np.asarray` only its errors travel on."""

    take_step: Take

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Followed):
            self.take_step = source.take_step

    def __getitem__(self, index: Any) -> Any:
        return follow_numpy(super().__getitem__(index), self.take_step)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name, targets = ufunc.__name__, options.pop("out", ())
        kind = KINDS.get(name, Kind.POINTWISE)
        if is_negative_power(name, operands):
            kind = Kind.POLE
        if name in CLAMPS and any(map(is_rounded_constant, operands)):
            kind = Kind.POINTWISE
        if method != "__call__" and name in ("add", "subtract", "multiply"):
            kind = Kind.SUM
        function = getattr(ufunc, method)
        if method == "at":
            function, targets = _on_a_copy(function), operands[:1]
        elif targets and "where" in options and method == "__call__":
            function = _starting_from(function, targets)
        if name in SAWTEETH and method == "__call__":
            results = [SAWTEETH[name](*(follow_numpy(x, self.take_step) for x in operands))]
        else:
            results = self._step(name, kind, function, operands, options)
        for position, target in enumerate(targets):
            if target.ndim:  # Otherwise it stands for a scalar, which nothing can change.
                np.asarray(target)[...] = np.asarray(results[position])
                results[position] = follow_numpy(target, self.take_step)
        return _one_or_all(results)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = func.__name__
        # Others are made of ufuncs and methods, or only move data.
        if name in ("dot", "einsum", "inner", "vdot", "convolve", "correlate", "searchsorted"):
            return self._step(name, KINDS[name], func, args, kwargs)[0]
        if func.__module__.startswith(OPAQUE_MODULES) and name != "norm":
            whole = func(*map(_plain, args), **kwargs)
            results = self._step(name, Kind.UNKNOWN, func, args, kwargs)
            return type(whole)(*results) if hasattr(whole, "_fields") else _one_or_all(results)
        return follow_numpy(super().__array_function__(func, types, args, kwargs), self.take_step)

    def dot(self, other: Any, *rest: Any) -> Any:
        return np.dot(self, other, *rest)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind in "fc":
            return super().astype(dtype, *args, **options)
        return self._step("astype", Kind.DECISION, np.ndarray.astype, (self, dtype), {})[0]

    def __int__(self) -> int:
        return int(self.astype(np.int64))

    def argmax(self, axis: Any = None, *args: Any, **options: Any) -> Any:
        return self._pick("argmax", axis, args, options)

    def argmin(self, axis: Any = None, *args: Any, **options: Any) -> Any:
        return self._pick("argmin", axis, args, options)

    def argsort(self, axis: Any = -1, *args: Any, **options: Any) -> Any:
        return self._pick("argsort", axis, args, options)

    def _pick(self, name: str, axis: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        method = getattr(np.ndarray, name)
        return self._step(name, Kind.PICK, method, (self, axis, *args), options, axis)[0]

    def _step(
        self,
        name: str,
        kind: Kind,
        function: Callable[..., Any],
        operands: Sequence[Any],
        options: dict[str, Any],
        axis: int | None = None,
    ) -> list[Any]:
        options = {key: _plain(value) for key, value in options.items()}

        def compute(values: Sequence[Any]) -> list[Array]:
            return [np.asarray(x) for x in as_list(function(*values, **options))]

        call = Call(name, kind, list(map(_plain, operands)), compute, axis)
        results = compute(call.operands) if kind is Kind.COPY else self.take_step(call)
        return [follow_numpy(result, self.take_step) for result in results]


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Followed) else value


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _on_a_copy(at: Callable[..., None]) -> Callable[..., Array]:
    def updated(target: Array, *rest: Any) -> Array:
        at(copy := target.copy(), *rest)
        return copy

    return updated


def _starting_from(ufunc: Callable[..., Any], targets: Sequence[Array]) -> Callable[..., Any]:
    """With `where`, the elements that are not computed keep what the targets hold."""
    return lambda *values, **options: ufunc(*values, out=tuple(map(np.array, targets)), **options)
