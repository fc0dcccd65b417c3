"""The command line. Each command imports what it needs, so that --help is quick."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ._report.folder import clear_report
from ._run.settings import PROFILES, Settings

if TYPE_CHECKING:
    from ._api.replay import Saved
    from ._spec import Operator, Registry, Result

app = typer.Typer(
    help="Check that operators compute the same function, and gradients, in every runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
golden_app = typer.Typer(help="Verify and change golden files.", no_args_is_help=True)
app.add_typer(golden_app, name="golden")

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
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Allow stored values to change.")]

_shared_plugins: list[str] = []


@app.callback()
def _before_any_command(plugins: Plugins = None) -> None:
    _shared_plugins[:] = plugins or []


def _load(plugins: Names, warn: bool = True) -> "Registry":
    from ._run.registry import load_registry
    from ._run.spelling import unmatched_names

    registry = load_registry([*_shared_plugins, *(plugins or [])])
    for module, error in registry.broken_plugins.items():
        print(f"opconform: the plugin {module} failed to import: {error}", file=sys.stderr)
    for warning in unmatched_names(registry) if warn else ():
        print(f"opconform: warning: {warning}", file=sys.stderr)
    return registry


@app.command()
def run(
    operators: Operators = None,
    backends: Backends = None,
    dtypes: Annotated[Names, typer.Option("--dtype", metavar="NAME", help="Repeats.")] = None,
    checks: Annotated[Names, typer.Option("--check", metavar="NAME", help="Repeats.")] = None,
    require: Annotated[
        Names, typer.Option(metavar="NAME", help="Fail unless this backend compares. Repeats.")
    ] = None,
    profile: Annotated[str, typer.Option(metavar="NAME", help=" | ".join(PROFILES))] = "default",
    seed: Annotated[
        int | None, typer.Option(help="Default: 0, or a fresh one for nightly.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Write the report here.")
    ] = None,
    workers: Annotated[str | None, typer.Option("-n", metavar="WORKERS", help="Or auto.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    no_shrink: Annotated[
        bool, typer.Option("--no-shrink", help="Leave failures as found.")
    ] = False,
    unpinned: Unpinned = False,
    plugins: Plugins = None,
) -> None:
    """Run the conformance tests."""
    if report:
        clear_report(report)
    if junit:
        junit.unlink(missing_ok=True)
    # The references' matrices are small, so a second thread only spins. numpy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import pytest

    from ._run.checks import CHECKS
    from ._spec.dtypes import DTYPES
    from ._spec.errors import UsageError

    registry = _load(plugins, warn=False)  # The summary does.
    options: dict[str, Iterable[object]] = {
        "operator": [registry.operator(name).name for name in operators or []],
        "backend": [registry.backend(name).name for name in backends or []],
        "require": [registry.backend(name).name for name in require or []],
        "dtype": _known("dtype", dtypes, DTYPES),
        "check": _known("check", checks, CHECKS),
        "profile": _known("profile", [profile], PROFILES),
        "plugin": [*_shared_plugins, *(plugins or [])],
        "seed": [] if seed is None else [seed],
        "report": [report] if report else [],
        "shard": [shard] if shard else [],
    }
    arguments = [f"--conform-{name}={v}" for name, values in options.items() for v in values]
    arguments += ["--conform-unpinned"] * unpinned + ["--conform-no-shrink"] * no_shrink
    if junit:
        arguments.append(f"--junitxml={junit}")
    if workers:
        if not (workers.isdigit() or workers == "auto"):
            raise UsageError(f"-n takes a number or auto, not {workers!r}")
        arguments += ["-p", "xdist.plugin", f"-n={workers}", "--dist=worksteal"]
    # Nothing in the current folder or the environment may change what is tested.
    os.environ.pop("PYTEST_ADDOPTS", None)
    os.environ.pop("PYTEST_PLUGINS", None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    packaged = Path(__file__).parent / "_pytest" / "packaged"
    status = pytest.main(
        [
            str(packaged / "conformance.py"),
            *("-c", str(packaged / "pytest.ini"), "--noconftest", "--import-mode=importlib"),
            *(
                "-p",
                "opconform._pytest.plugin",
                "-p",
                "no:cacheprovider",
                "--assert=plain",
                "-q",
                "-rN",
            ),
            *arguments,
        ]
    )
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        print("FAILED: nothing was compared: no test fits these options")
        raise typer.Exit(1)
    raise typer.Exit(min(int(status), 2))


def _known(kind: str, names: Names, valid: Iterable[str]) -> list[str]:
    from ._spec.errors import require_known

    for name in names or []:
        require_known(kind, name, valid)
    return names or []


@app.command()
def replay(
    files: Files, backends: Backends = None, unpinned: Unpinned = False, plugins: Plugins = None
) -> None:
    """Run golden files, saved failures, JSON vectors or ONNX test folders."""
    from ._api.replay import is_a_models, read_saved

    registry = _load(plugins)
    asked = list(dict.fromkeys(_known("backend", backends, registry.backends)))
    # A folder of failures may hold those of models too.
    within = [x.parent for path in files for x in sorted(path.glob("model-*/model.onnx"))]
    models = [*filter(is_a_models, files), *within]
    cases = read_saved([x for x in files if x not in models], registry.operator, bool(within))
    results = _replayed(registry, cases, asked or list(registry.backends), unpinned)
    _print_replayed(itertools.chain(results, _replayed_models(models, asked)))


def _replayed(
    registry: "Registry", cases: Sequence["Saved"], backends: Sequence[str], unpinned: bool = False
) -> Iterator[tuple[str, "Result"]]:
    from ._api.replay import replay_all

    for saved, result in replay_all(registry, cases, backends, Settings(unpinned=unpinned)):
        yield saved.case.name, result


def _replayed_models(
    paths: Sequence[Path], backends: Sequence[str]
) -> Iterator[tuple[str, "Result"]]:
    for path in paths:
        from ._api.model_files import replay_model

        for report in replay_model(path, backends):
            yield from ((path.name, result) for result in report.results)


def _print_replayed(results: Iterable[tuple[str, "Result"]]) -> None:
    from ._run.outcome import decide

    records = []
    for name, result in results:
        records.append(result.record())
        message = f": {result.message}" if result.message else ""
        print(f"{result.status}: {result.op} {name} on {result.backend}{message}")
    outcome = decide(records)
    for problem in outcome.problems:
        print(f"FAILED: {problem}")
    passed, failed = sum(record["status"] == "passed" for record in records), len(outcome.failing)
    print(f"{passed} passed, {failed} failed, {len(records) - passed - failed} skipped")
    raise typer.Exit(0 if outcome.ok else 1)


@app.command()
def model(
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", readable=False)],
    inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=".npz, .safetensors or an ONNX test folder. Default: drawn."
        ),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="Default: the model's own graph.")
    ] = None,
    backends: Annotated[
        Names, typer.Option("--backend", metavar="NAME", help="Repeats. Default: onnxruntime.")
    ] = None,
    providers: Annotated[
        Names, typer.Option("--provider", metavar="NAME", help="Of ONNX Runtime. Repeats.")
    ] = None,
    dims: Annotated[
        Names, typer.Option("--dim", metavar="AXIS=N", help="A dynamic extent to draw. Repeats.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of drawn inputs.")] = 0,
    arithmetic: Annotated[str, typer.Option(metavar="NAME")] = "16bit_intermediates",
    report: Annotated[Path | None, typer.Option(metavar="DIR", file_okay=False)] = None,
    plugins: Plugins = None,
) -> None:
    """Check an ONNX model, and name the first node that is wrong."""
    if report:
        clear_report(report)
    from ._api.model_files import check_model_file

    keywords: dict[str, object] = {
        "reference": reference,
        "arithmetic": arithmetic,
        "providers": providers or None,
    }
    keywords |= {"backends": backends or ["onnxruntime"]}
    found = check_model_file(file, inputs, dims or [], seed, report, _load(plugins), keywords)
    print(found)
    raise typer.Exit(0 if found.ok else 1)


def _with_golden(registry: "Registry", names: Names) -> list["Operator"]:
    if names:
        return [registry.operator(name) for name in names]
    return [op for op in registry.operators.values() if op.golden]


@golden_app.command()
def verify(operators: Operators = None, plugins: Plugins = None) -> None:
    """Check that the references still give what the golden files hold."""
    from ._api.replay import Saved
    from ._files import golden_folder, read_golden
    from ._spec.errors import UsageError

    registry = _load(plugins)
    cases = []
    for op in _with_golden(registry, operators):
        if not (golden := read_golden(op)):
            raise UsageError(
                f"{golden_folder(op)} has no golden files: run `opconform golden update`"
            )
        cases += [Saved(path, case, "golden") for path, case in golden.items()]
    _print_replayed(_replayed(registry, cases, ["reference"]))


@golden_app.command()
def update(
    operators: Operators = None, overwrite: Overwrite = False, plugins: Plugins = None
) -> None:
    """Add the missing golden files, computed by the reference."""
    from ._run import golden
    from ._run.registry import load_registry

    installed = set(load_registry().operators)
    chosen = _with_golden(_load(plugins), operators)
    if not operators:  # Whoever names none means their own, not the catalogue too.
        chosen = golden.writable([op for op in chosen if op.name not in installed] or chosen)
    counts: Counter[str] = Counter()
    for op in chosen:
        for line in golden.update(op, overwrite):
            counts[line.split()[0].rstrip(":")] += 1
            print(line)
    print(f"{counts['added']} added, {counts['changed']} changed, {counts['differs']} differ")
    raise typer.Exit(1 if counts["differs"] else 0)


@golden_app.command()
def add(files: Files, overwrite: Overwrite = False, plugins: Plugins = None) -> None:
    """Make golden files of saved failures or JSON vectors."""
    from ._api.replay import read_saved, require_usable
    from ._run import golden
    from ._run.session import Session

    registry = _load(plugins)
    with Session(registry, Settings()) as session:
        for saved in read_saved(files, registry.operator):
            require_usable(session, saved)
            print(golden.add(registry.operator(saved.case.op), saved.case, overwrite))
            for note in saved.notes:
                print(f"warning: {note}")


@app.command("list")
def list_support(plugins: Plugins = None) -> None:
    """Show which backends have which operators, and why one is unavailable."""
    from ._run.support import support_lines

    print("\n".join(support_lines(_load(plugins))))


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    report: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Write it here.")],
) -> None:
    """Join the reports of a run's shards, or report what a killed run had finished."""
    from ._report.summary import summary_lines
    from ._run.shards import merge_reports

    outcome = merge_reports(folders, report)
    print(*summary_lines(outcome.records), *(f"FAILED: {p}" for p in outcome.problems), sep="\n")
    raise typer.Exit(0 if outcome.ok else 1)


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
        from ._spec.errors import UsageError

        if not isinstance(error, UsageError | OSError):
            raise
        print(f"opconform: {error}", file=sys.stderr)
        sys.exit(2)
