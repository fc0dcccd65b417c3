"""Making and changing golden files. Each function yields a line for each file that it touches."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._files import SUFFIX, encode, golden_folder, read_golden, write_atomically
from opconform._spec import Array, Case, Invalid, Operator, Stored, UsageError, precision, widen
from opconform._spec.requests import Guarded, asks_only_for
from opconform._verdict import Oracle, reference_results

OWN_SOURCE = "opconform reference"
LARGEST_CASE = 1500  # Elements, in all of its tensors.
SEEDS = 8
CASES_PER_DTYPE = 2
LEAST_CASES = 8


def update(op: Operator, overwrite: bool) -> Iterator[str]:
    """Adds what is missing. A stored value that the reference rejects changes only if told to."""
    folder, existing = _writable_folder(op), read_golden(op)
    for path, case in existing.items():
        assert case.stored is not None
        if case.stored.source != OWN_SOURCE:
            continue
        fresh = with_results(op, case)
        if not Oracle(op).judge(case, _results(fresh), precision("float32", case.dtype)).problem:
            continue
        if overwrite:
            write_atomically(path, encode(fresh))
        verb = "changed" if overwrite else "differs (--overwrite changes it)"
        yield f"{verb}: {path}: {_describe_change(case, fresh)}"
    for case in _planned(op):
        path = folder / f"{case.name}{SUFFIX}"
        if path not in existing:
            write_atomically(path, encode(case))
            yield f"added: {path}"


def add(op: Operator, case: Case, overwrite: bool) -> str:
    """A vector keeps its results and source. A saved failure gets the reference's."""
    if Invalid.of(case):
        raise UsageError(f"{case.name} is invalid input, which has no result to store")
    lost = ""
    if case.stored is None:
        case, lost = _regression(op, case)
    elif (
        problem := Oracle(op)
        .judge(case, _results(with_results(op, case)), precision("float32", case.dtype))
        .problem
    ):
        raise UsageError(f"{case.name} was not added: the reference disagrees: {problem}")
    path = _writable_folder(op) / (re.sub(r"[^\w.+-]|^\.", "_", case.name)[:200] + SUFFIX)
    contents = encode(case)
    if path.exists() and path.read_bytes() == contents:
        return f"unchanged: {path}{lost}"
    if path.exists() and not overwrite:
        raise UsageError(f"{path} holds another case: rename this one, or pass --overwrite")
    write_atomically(path, contents)
    return f"added: {path}{lost}"


def _regression(op: Operator, failure: Case) -> tuple[Case, str]:
    """Keeps its layouts, guard and earlier calls. Says what a golden file cannot keep."""
    is_kept = asks_only_for(failure, Guarded)
    case = failure if is_kept else replace(failure, options={}, history=())
    case = with_results(op, replace(case, name=f"regression_{case.dtype}_{case.fingerprint[:8]}"))
    if not is_kept:
        lost = f"its request {', '.join(failure.options)}"
    elif case.cotangent is None and failure.cotangent is not None:
        lost = f"its cotangent, since {op.name} has no gradient function"
    else:
        return case, ""
    return case, f"\nwarning: it lacks {lost}, and may not show the fault: keep the saved failure"


def with_results(op: Operator, case: Case) -> Case:
    if not op.has_gradient_function(case):
        case = replace(case, cotangent=None, later_cotangents={})
    return replace(case, stored=Stored(reference_results(op, case), OWN_SOURCE))


def _results(case: Case) -> dict[str, Array]:
    assert case.stored is not None
    return dict(case.stored.results)


def _planned(op: Operator) -> Iterable[Case]:
    """Each corner that fits a small file, in the first dtype, and a few cases in every dtype."""
    planned: dict[str, Case] = {}
    for dtype in op.dtypes:
        is_first = dtype == op.dtypes[0]
        wanted = LEAST_CASES if is_first else CASES_PER_DTYPE
        plain = 0
        for seed in range(SEEDS if is_first else 1):
            corpus = Corpus(op, dtype, seed, count=20)
            for case in corpus.generated():
                is_corner = not case.name.startswith("generated_")
                name = f"{case.name}_{dtype}" if is_corner else f"generated_{dtype}_{plain}"
                if name in planned or (not is_first if is_corner else plain == wanted):
                    continue
                if op.has_gradient(dtype):
                    case = corpus.with_cotangent(case)
                case = with_results(op, replace(case, name=name))
                size = case.size + sum(result.size for result in _results(case).values())
                if size <= LARGEST_CASE:
                    planned[name] = case
                    plain += not is_corner
    return planned.values()


def _describe_change(old: Case, new: Case) -> str:
    changes = []
    for name, before in _results(old).items():
        after = _results(new).get(name, before)
        if before.shape != after.shape:
            changes.append(f"{name} from shape {list(before.shape)} to {list(after.shape)}")
        elif differing := int((before != after).sum()):
            gap = np.abs(widen(before) - widen(after)).max()
            changes.append(f"{differing} of {before.size} elements of {name}, by up to {gap:.3g}")
    return "; ".join(changes)


def writable(operators: list[Operator]) -> list[Operator]:
    """All of them if none is, so that the refusal is heard."""
    return [op for op in operators if not _is_installed(golden_folder(op))] or operators


def _is_installed(folder: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(folder.resolve().parts))


def _writable_folder(op: Operator) -> Path:
    folder = golden_folder(op)
    if _is_installed(folder):
        raise UsageError(f"{folder} is an installed copy: change golden files in a checkout")
    return folder
