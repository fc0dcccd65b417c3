"""Finding names in the registry that match nothing, and so would silently test nothing."""

import difflib
from collections.abc import Collection, Iterable, Iterator

from opconform._spec import DTYPES, KnownFailure, Registry
from opconform._spec.errors import unknown
from opconform._spec.registry import STANDARD_PREFIX

from .checks import CHECKS

Use = tuple[str, Iterable[str], Collection[str]]  # A kind of name, those used, and the valid ones.


def unmatched_names(registry: Registry) -> list[str]:
    """They are no errors, since a plugin may describe a backend that another one registers."""
    return _unmatched([*_kernels(registry), *_declarations(registry)], only_near=False)


def misspelt_names(registry: Registry) -> list[str]:
    """Those that are near a known name, and keep a kernel, a check or a dtype out of a run."""
    return _unmatched(_kernels(registry), only_near=True)


def _unmatched(entries: Iterable[tuple[str, list[Use]]], only_near: bool) -> list[str]:
    return list(
        dict.fromkeys(
            f"{where} names the {unknown(kind, name, valid)}"
            for where, uses in entries
            for kind, names, valid in uses
            for name in names
            if name not in valid
            and not (kind == "operator" and _is_unloaded(name, valid))
            and (not only_near or difflib.get_close_matches(name, valid, cutoff=0.8))
        )
    )


def _is_unloaded(name: str, operators: Collection[str]) -> bool:
    return name.startswith(STANDARD_PREFIX) and f"{STANDARD_PREFIX}Add" not in operators


def _dialects(registry: Registry) -> tuple[set[str], set[str]]:
    """Those that backends take, and those that have kernels."""
    taken = {dialect for backend in registry.backends.values() for dialect in backend.dialects}
    return taken, {"reference", *(dialect for dialect, _ in registry.implementations)}


def _kernels(registry: Registry) -> Iterator[tuple[str, list[Use]]]:
    operators, backends, (taken, filled) = (
        registry.operators,
        registry.backends,
        _dialects(registry),
    )
    for name, backend in backends.items():
        yield (
            f"the backend {name}",
            [
                ("dialect", () if filled & {*backend.dialects} else backend.dialects, filled),
                ("check", backend.adapter.checks, CHECKS),
                ("dtype", backend.adapter.dtypes, DTYPES),
            ],
        )
    for dialect, op in registry.implementations:
        # A table may be there for users' backends, so only a near miss is told.
        near = [dialect] if difflib.get_close_matches(dialect, taken) else []
        yield "an Implementation", [("dialect", near, taken), ("operator", [op], operators)]


def _declarations(registry: Registry) -> Iterator[tuple[str, list[Use]]]:
    operators, backends, (taken, filled) = (
        registry.operators,
        registry.backends,
        _dialects(registry),
    )
    for entry in registry.declarations:
        uses: list[Use] = [
            ("backend", [entry.backend], {*backends, *taken, *filled}),
            ("operator", [entry.op] if entry.op else [], operators),
            ("dtype", getattr(entry, "dtypes", ()), DTYPES),
        ]
        if isinstance(entry, KnownFailure):
            uses += [("check", [entry.check], CHECKS), ("dtype", [entry.dtype], DTYPES)]
        yield f"a declaration of {type(entry).__name__}", uses
