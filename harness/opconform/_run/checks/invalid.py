"""Cases that the specification forbids, and wild values for which it gives no result."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._spec import Case, DescriptionError, Invalid, Operator, describe_error
from opconform._spec.dtypes import dtype_name, finfo, is_float

from .check import Check

BASES = 3
SEARCHED = 200


def invalid_cases(corpus: Corpus) -> list[Case]:
    return corpus.cache.remember("invalid", lambda: list(_invalid_cases(corpus)))


def _invalid_cases(corpus: Corpus) -> Iterator[Case]:
    op = corpus.op
    searched = corpus.count if corpus.in_families else SEARCHED
    generated = sorted(itertools.islice(corpus.generated(), searched), key=lambda case: case.size)
    bases = [case for case in generated if all(x.size for x in case.inputs.values())] or generated
    bases = bases[len(bases) // 4 :]  # The very smallest have too few elements to go astray in.
    count = 1 if corpus.in_families else BASES
    for name, changes in op.invalid.items():
        tried = (_changed(op, base, name, changes) for base in bases)
        found = list(
            itertools.islice((case for case in tried if not corpus.judge.is_valid(case)), count)
        )
        if not found:
            raise DescriptionError(op.name, f"its reference accepts the invalid input {name}")
        yield from found
    for name, changes in _malformed(op, bases[0]).items():
        case = _changed(op, bases[0], name, changes)
        if _is_rejected(corpus, case):
            yield case
    for base in bases[:count]:
        yield from _wild(corpus, base)


def _changed(op: Operator, base: Case, name: str, changes: Any) -> Case:
    try:
        case = base.with_values(**(changes(base) if callable(changes) else changes))
    except Exception as error:
        problem = f"its invalid input {name} raised {describe_error(error)}"
        raise DescriptionError(op.name, problem) from error
    return Invalid("forbidden").on(replace(case, name=name, choices=(), corners=(name,)))


def _malformed(op: Operator, base: Case) -> dict[str, Mapping[str, Any]]:
    """What most operators forbid. Each counts only if the reference says so."""
    changes: dict[str, Mapping[str, Any]] = {}
    for spec in op.attrs:
        if spec.choices:
            unknown = "unknown" if spec.type is str else max(spec.choices) + 1
            changes[f"unknown_{spec.name}"] = {spec.name: unknown}
    for name, tensor in base.inputs.items():
        changes[f"{name}_with_an_extra_axis"] = {name: tensor[..., None]}
        for axis in range(tensor.ndim if tensor.size else 0):
            changes[f"{name}_without_axis_{axis}"] = {name: tensor.take(0, axis)}
            changes[f"{name}_short_on_axis_{axis}"] = {name: np.delete(tensor, 0, axis)}
            longer = np.concatenate([tensor, tensor.take([0], axis)], axis)
            changes[f"{name}_long_on_axis_{axis}"] = {name: longer}
    return changes


def _is_rejected(corpus: Corpus, case: Case) -> bool:
    try:
        return not corpus.judge.is_valid(case)
    except DescriptionError:
        return False  # It stumbled, which says nothing of the specification.


def _wild(corpus: Corpus, base: Case) -> Iterator[Case]:
    if corpus.op.has_gradient(base.dtype):
        base = corpus.with_cotangent(base)
    rng = np.random.default_rng([base.seed, 4])
    for name, tensor in base.inputs.items():
        if not is_float(tensor) or not tensor.size:
            continue
        largest = float(finfo(dtype_name(tensor)).max)
        wild = {"nan": np.nan, "infinite": np.inf, "largest": largest, "huge": min(3e9, largest)}
        for kind, value in wild.items():
            values = tensor.copy()
            spots = rng.integers(tensor.size, size=1 + tensor.size // 4)
            values.flat[spots] = value * rng.choice((1, -1), len(spots))
            label = f"{kind}_{name}"
            case = base.with_values(**{name: values})
            yield Invalid("wild").on(replace(case, name=label, choices=(), corners=(label,)))


INVALID_CHECK = Check("invalid", source=invalid_cases)
