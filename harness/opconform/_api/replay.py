"""Running cases from files: golden files, saved failures and JSON vectors."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opconform._files import SUFFIX, holds_vectors, read_case, read_vectors
from opconform._run.checks import CHECKS
from opconform._run.failures import save_files
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._run.subject import Subject, forward_only
from opconform._spec import Backend, Case, Invalid, InvalidInput, Operator, Registry, Result
from opconform._spec.errors import UsageError, require_known


@dataclass(frozen=True)
class Saved:
    """A case that was read from a file, and the check that it belongs to."""

    path: Path
    case: Case
    check: str
    notes: Sequence[str] = ()  # On what the file holds, but is not used.


def is_a_models(path: Path) -> bool:
    """Whether it is an ONNX test folder, or among the artefacts of a model."""
    is_artefact = re.fullmatch(rf"(example|other_\d+){SUFFIX}", path.name) is not None
    return ((path.parent if is_artefact else path) / "model.onnx").is_file()


def read_saved(
    paths: Iterable[Path], find_operator: Callable[[str], Operator], may_be_empty: bool = False
) -> list[Saved]:
    """A folder stands for the case files and JSON vectors under it."""
    saved = []
    for given in paths:
        files = sorted(filter(_holds_cases, given.rglob("*"))) if given.is_dir() else [given]
        if not (files or may_be_empty):
            raise UsageError(f"{given}: this folder has no {SUFFIX} file, and no JSON vectors")
        for path in files:
            if path.suffix.lower() == SUFFIX:
                case, check = read_case(path, find_operator)
                require_known(f"check in {path}:", check, CHECKS)
                saved.append(Saved(path, case, check))
            else:
                vectors = read_vectors(path, find_operator)
                saved += [Saved(path, case, "golden", notes) for case, notes in vectors]
    return saved


def _holds_cases(path: Path) -> bool:
    suffix = "" if is_a_models(path) else path.suffix.lower()
    return not path.is_dir() and (suffix == SUFFIX or (suffix == ".json" and holds_vectors(path)))


def require_usable(session: Session, saved: Saved) -> None:
    """Runs the reference in a worker first, since a small file can ask for a huge result."""
    case = saved.case
    if Invalid.of(case):
        return
    where = f"{saved.path}: {case.name}"
    op = session.registry.operator(case.op)
    try:
        outputs = dict(zip(op.output_dtypes(case), session.judge(op).outlines(forward_only(case))))
    except (InvalidInput, UsageError) as error:
        raise UsageError(f"{where}: the reference cannot take it: {error}") from error
    for name, cotangent in op.cotangents(case).items():
        given, shape = list(cotangent.shape), list(outputs[name].shape)
        if given != shape:
            whose = "the cotangent" + f" of {name}" * (name in case.later_cotangents)
            raise UsageError(f"{where}: {whose} has shape {given}, but the output {shape}")


def replay_all(
    registry: Registry, cases: Sequence[Saved], backends: Sequence[str], settings: Settings
) -> Iterator[tuple[Saved, Result]]:
    """Runs each case on each backend, and saves the failures. Nothing runs if one is unusable."""
    with Session(registry, settings) as session:
        for saved in cases:
            require_usable(session, saved)
        for saved, name in itertools.product(cases, backends):
            result = replay(session, saved, registry.backend(name))
            for failure in result.failures:
                save_files(failure.files, settings.failure_folder)
            yield saved, result


def replay(session: Session, saved: Saved, backend: Backend) -> Result:
    case = saved.case
    subject = Subject(session.registry, session.registry.operator(case.op), backend, case.dtype)
    is_optional = case.cotangent is not None and not CHECKS[saved.check].needs_gradients
    outputs_only = is_optional and not subject.has_gradients
    if outputs_only:
        case = forward_only(case)
    result = session.result(subject.op, backend, case.dtype, saved.check, [case])
    result.notes += saved.notes
    if outputs_only and result.cases:
        result.notes.append("outputs only: it has no gradients")
    return result
