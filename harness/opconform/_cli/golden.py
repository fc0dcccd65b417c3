"""opconform golden, with its commands verify, update and add."""

from collections import Counter
from typing import TYPE_CHECKING

import typer

from opconform._run.settings import Settings

from .options import (
    Files,
    Names,
    Operators,
    Overwrite,
    Plugins,
    load,
)
from .replay import print_replayed, replayed

if TYPE_CHECKING:
    from opconform._spec import Operator, Registry


def _with_golden(registry: "Registry", names: Names) -> list["Operator"]:
    if names:
        return [registry.operator(name) for name in names]
    return [op for op in registry.operators.values() if op.golden]


def verify(operators: Operators = None, plugins: Plugins = None) -> None:
    """Check that the references still give what the golden files hold."""
    from opconform._api.replay import Saved
    from opconform._files import golden_folder, read_golden
    from opconform._spec.errors import UsageError

    registry = load(plugins)
    cases = []
    for op in _with_golden(registry, operators):
        if not (golden := read_golden(op)):
            raise UsageError(
                f"{golden_folder(op)} has no golden files: run `opconform golden update`"
            )
        cases += [Saved(path, case, "golden") for path, case in golden.items()]
    print_replayed(replayed(registry, cases, ["reference"]), registry)


def update(
    operators: Operators = None, overwrite: Overwrite = False, plugins: Plugins = None
) -> None:
    """Add the missing golden files, computed by the reference."""
    from opconform._run import golden
    from opconform._run.registry import load_registry
    from opconform._spec import decide

    installed = set(load_registry().operators)
    chosen = _with_golden(registry := load(plugins), operators)
    if not operators:  # Whoever names none means their own, not the catalogue too.
        chosen = golden.writable([op for op in chosen if op.name not in installed] or chosen)
    counts: Counter[str] = Counter()
    for op in chosen:
        for line in golden.update(op, overwrite):
            counts[line.split()[0].rstrip(":")] += 1
            print(line)
    print(f"{counts['added']} added, {counts['changed']} changed, {counts['differs']} differ")
    problems = ["some files differ"] * bool(counts["differs"])
    raise typer.Exit(
        decide([], problems=problems, broken_plugins=registry.broken_plugins, whole=False).exit_code
    )


def add(files: Files, overwrite: Overwrite = False, plugins: Plugins = None) -> None:
    """Make golden files of saved failures or JSON vectors."""
    from opconform._api.replay import read_saved, require_usable
    from opconform._run import golden
    from opconform._run.session import Session

    registry = load(plugins)
    with Session(registry, Settings()) as session:
        for saved in read_saved(files, registry.operator):
            require_usable(session, saved)
            print(golden.add(registry.operator(saved.case.op), saved.case, overwrite))
            for note in saved.notes:
                print(f"warning: {note}")
