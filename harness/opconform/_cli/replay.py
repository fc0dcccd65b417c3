"""opconform replay."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from opconform._run.settings import Settings

from .options import (
    Backends,
    Files,
    Plugins,
    Unpinned,
    known,
    load,
)

if TYPE_CHECKING:
    from opconform._api.replay import Saved
    from opconform._spec import Operator, Registry, Result


def replay(
    files: Files, backends: Backends = None, unpinned: Unpinned = False, plugins: Plugins = None
) -> None:
    """Run golden files, saved failures, JSON vectors or ONNX test folders."""
    from opconform._api.replay import is_a_models, read_saved

    registry = load(plugins)
    asked = list(dict.fromkeys(known("backend", backends, registry.backends)))
    # A folder of failures may hold those of models too.
    within = [x.parent for path in files for x in sorted(path.glob("model-*/model.onnx"))]
    models = [*filter(is_a_models, files), *within]
    find = functools.partial(_operator, registry, asked)
    cases = read_saved([x for x in files if x not in models], find, bool(within))
    results = replayed(registry, cases, asked or list(registry.backends), unpinned)
    print_replayed(itertools.chain(results, _replayed_models(models, asked)), registry, asked)


def _operator(registry: "Registry", backends: Sequence[str], name: str) -> "Operator":
    from opconform._spec.registry import STANDARD_PREFIX

    if name.startswith(STANDARD_PREFIX) and name not in registry.operators:
        from opconform._standard.registering import register_standard

        register_standard(registry, backends)
    return registry.operator(name)


def replayed(
    registry: "Registry", cases: Sequence["Saved"], backends: Sequence[str], unpinned: bool = False
) -> Iterator[tuple[str, "Result"]]:
    from opconform._api.replay import replay_all

    for saved, result in replay_all(registry, cases, backends, Settings(unpinned=unpinned)):
        yield saved.case.name, result


def _replayed_models(
    paths: Sequence[Path], backends: Sequence[str]
) -> Iterator[tuple[str, "Result"]]:
    for path in paths:
        from opconform._api.model_files import replay_model

        for report in replay_model(path, backends):
            yield from ((path.name, result) for result in report.results)


def print_replayed(
    results: Iterable[tuple[str, "Result"]], registry: "Registry", named: Sequence[str] = ()
) -> None:
    from opconform._spec import decide

    records = []
    for name, result in results:
        records.append(result.record())
        message = f": {result.message}" if result.message else ""
        print(f"{result.status}: {result.op} {name} on {result.backend}{message}")
    outcome = decide(records, named=named, broken_plugins=registry.broken_plugins)
    for problem in outcome.problems:
        print(f"FAILED: {problem}")
    passed, failed = sum(record["status"] == "passed" for record in records), len(outcome.failing)
    print(f"{passed} passed, {failed} failed, {len(records) - passed - failed} skipped")
    raise typer.Exit(outcome.exit_code)
