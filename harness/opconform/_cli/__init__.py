"""The command line. Each command imports what it needs, so that --help is quick."""

import sys
from collections.abc import Callable

import typer

from . import check, golden, model, replay, reports, run
from .options import Plugins, load, shared_plugins

app = typer.Typer(
    help="Check that operators compute the same function, and gradients, in every runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
golden_app = typer.Typer(help="Verify and change golden files.", no_args_is_help=True)
app.add_typer(golden_app, name="golden")

commands: list[Callable[..., None]] = [
    run.run,
    check.check,
    replay.replay,
    model.model,
    reports.merge,
    reports.diff,
]
for command in commands:
    app.command()(command)
for command in (golden.verify, golden.update, golden.add):
    golden_app.command()(command)


@app.callback()
def _before_any_command(plugins: Plugins = None) -> None:
    shared_plugins[:] = plugins or []


@app.command("list")
def list_support(plugins: Plugins = None) -> None:
    """Show which backends have which operators, and why one is unavailable."""
    from opconform._run.support import support_lines

    print("\n".join(support_lines(load(plugins))))


@app.command("cmake-dir")
def cmake_dir() -> None:
    """Print the folder to give CMake as opconform_DIR."""
    from importlib.metadata import distribution

    print(distribution("opconform").locate_file("opconform/native/cmake"))


def main() -> None:
    # Names from users' files must print in any locale.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="opconform")
    except (ValueError, OSError) as error:
        from opconform._spec.errors import UsageError

        if not isinstance(error, UsageError | OSError):
            raise
        print(f"opconform: {error}", file=sys.stderr)
        sys.exit(2)
