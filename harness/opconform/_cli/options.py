"""The options that commands share, and loading what they name."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from opconform._spec import Registry

Names = list[str] | None
Operators = Annotated[Names, typer.Argument(metavar="[OP]...", help="Default: all.")]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", readable=False)]
Backends = Annotated[
    Names, typer.Option("--backend", metavar="NAME", help="Repeats. Default: all.")
]
Plugins = Annotated[
    Names, typer.Option("--plugin", metavar="MODULE", help="Load your operators and backends.")
]
Unpinned = Annotated[bool, typer.Option("--unpinned", help="Let known failures fail.")]
BaselineFile = Annotated[
    Path | None, typer.Option(metavar="REPORT.json", help="Fail only for what is worse than there.")
]
ReportFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", file_okay=False, help="Write the report here.")
]
JunitFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Allow stored values to change.")]

shared_plugins: list[str] = []


def load(plugins: Names, warn: bool = True) -> "Registry":
    from opconform._run.registry import load_registry
    from opconform._run.spelling import unmatched_names

    registry = load_registry([*shared_plugins, *(plugins or [])])
    for module, error in registry.broken_plugins.items():
        print(f"opconform: the plugin {module} failed to import: {error}", file=sys.stderr)
    for warning in unmatched_names(registry) if warn else ():
        print(f"opconform: warning: {warning}", file=sys.stderr)
    return registry


def known(kind: str, names: Names, valid: Iterable[str]) -> list[str]:
    from opconform._spec.errors import require_known

    for name in names or []:
        require_known(kind, name, valid)
    return names or []
