"""Which backend has which operator, as declared and as found on this machine."""

from collections.abc import Iterator

from opconform._report.summary import table_lines
from opconform._spec import Backend, Operator, Registry

from .checks import CHECKS
from .session import Session
from .settings import Settings
from .subject import Subject


def supported(registry: Registry, op: Operator, backend: Backend) -> list[Subject]:
    """One for each dtype that the backend declares."""
    subjects = [Subject(registry, op, backend, dtype) for dtype in op.dtypes]
    return [subject for subject in subjects if not subject.why_unsupported(CHECKS["golden"])]


def support_lines(registry: Registry) -> Iterator[str]:
    reasons: dict[tuple[str, str], None] = {}

    def cell(op: Operator, backend: Backend) -> str:
        subjects = supported(registry, op, backend)
        if not subjects:
            return "-"
        found = session.availability(subjects[0], CHECKS["golden"])
        if found.problem:
            reasons[backend.name, found.problem] = None
            return "broken" if found.is_broken else "unavailable"
        return "builds only" if found.only_builds else "yes"

    with Session(registry, Settings()) as session:
        rows = [
            [name, *(cell(op, backend) for backend in registry.backends.values())]
            for name, op in sorted(registry.operators.items())
        ]
    yield from table_lines([["operator", *registry.backends], *rows])
    if reasons:
        yield from (
            "",
            "Unavailable or broken:",
            *(f"  {name}: {reason}" for name, reason in sorted(reasons)),
        )
