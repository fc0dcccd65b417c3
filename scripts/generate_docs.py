"""Writes docs/backends.md from the tables, and docs/findings.md by running each pinned input."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from opconform import Backend, Operator
from opconform._files import SUFFIX, encode
from opconform._run.checks import CHECKS
from opconform._run.pins import run_pinned
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._run.subject import Subject
from opconform._run.support import supported
from opconform._spec import Arithmetic, KnownFailure, NotRun, Registry, Unsupported
from opconform._standard.registering import register_standard

DOCS = Path(__file__).parent.parent / "docs"
SAVED_FINDINGS = DOCS / "findings"
MARK = "<!-- Below this line, scripts/generate_docs.py writes the page. -->\n"
END_MARK = "\n<!-- It leaves the rest as it is. -->\n"
SHORT = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield ""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        yield f"| {' | '.join(row)} |"


def catalogue(registry: Registry) -> list[Operator]:
    found = [
        op for op in registry.operators.values() if op.reference.__module__.startswith("ops_ref")
    ]
    return sorted(found, key=lambda op: op.name)


def backend_lines(registry: Registry) -> Iterator[str]:
    def cell(op: Operator, backend: Backend) -> str:
        subjects = supported(registry, op, backend)
        dtypes = [SHORT.get(s.dtype, s.dtype.replace("int", "i")) for s in subjects]
        marks = ["∇"] * any(s.has_gradients for s in subjects)
        marks += ["†"] * any(s.known_failures for s in subjects)
        return " ".join([*(["all"] if len(dtypes) == len(op.dtypes) else dtypes), *marks]) or "-"

    operators = catalogue(registry)
    backends = [b for _, b in sorted(registry.backends.items()) if b.name != "reference"]
    for title, own in (("Our kernels", True), ("Other people's kernels", False)):
        chosen = [backend for backend in backends if backend.own_code == own]
        yield f"\n## {title}"
        rows = [[op.name, *(cell(op, backend) for backend in chosen)] for op in operators]
        yield from table([["operator", *(backend.name for backend in chosen)], *rows])
    yield "\n## Cases left out, and coarser arithmetic"
    declared: dict[tuple[str, str], list[str]] = {}
    for backend in backends:
        for op in (op for op in operators if supported(registry, op, backend)):
            limits = registry.declared(Unsupported, backend, op)
            texts = [limit.reason for limit in limits if limit.when]
            texts += [f"`{kind.name}`" for kind in registry.declared(Arithmetic, backend, op)]
            for text in dict.fromkeys(texts):
                declared.setdefault((backend.name, text), []).append(op.name)
    rows = [
        [name, text, "all" if len(ops) == len(operators) else ", ".join(ops)]
        for (name, text), ops in declared.items()
    ]
    yield from table([["backend", "declaration", "operators"], *rows])


def finding_lines(
    session: Session, subject: Subject, pin: KnownFailure, path: Path
) -> Iterator[str]:
    """Also saves the pinned input at `path`."""
    op, backend = subject.op, subject.backend
    if reason := session.availability(subject, CHECKS[pin.check]).problem:
        sys.exit(f"{backend.name} is needed, but {reason}")
    case = pin.pinned_case(op)
    outcome = run_pinned(session.investigation(subject, CHECKS[pin.check]), pin)
    if isinstance(outcome, NotRun) or not outcome.problem:
        sys.exit(f"the pinned input does not fail here: {pin.reason}")
    path.write_bytes(encode(case, pin.check))
    versions = ", ".join(f"{name} {', '.join(seen)}" for name, seen in pin.versions.items())
    yield f"\n**{op.name}** ({versions}): {pin.reason}.\n\n```text\n{case}"
    # Some messages go on with paths and addresses of the machine that built the runtime.
    yield f"{outcome.problem.splitlines()[0][:150]}\n"
    yield f"opconform run {op.name} --backend {backend.name} --check {pin.check} \\"
    yield f"    --dtype {pin.dtype} --profile quick --no-shrink --unpinned"
    yield f"opconform replay {path.relative_to(DOCS.parent)} \\"
    yield f"    --backend {backend.name} --unpinned\n```"


def pins_of(registry: Registry) -> dict[str, list[tuple[Subject, KnownFailure]]]:
    """By the name of each backend that has any."""
    standard = register_standard(registry)
    found = {
        name: [
            (Subject(registry, op, backend, pin.dtype), pin)
            for op in (*catalogue(registry), *standard)
            if registry.implementation(backend, op)
            for pin in registry.declared(KnownFailure, backend, op)
        ]
        for name, backend in sorted(registry.backends.items())
    }
    return {name: pins for name, pins in found.items() if pins}


def overview_lines(registry: Registry) -> Iterator[str]:
    def operators(pins: list[tuple[Subject, KnownFailure]], invalid: bool) -> str:
        counts = Counter(x.op.name for x, pin in pins if (pin.check == "invalid") == invalid)
        return ", ".join(op if n == 1 else f"{op} ({n})" for op, n in counts.items()) or "-"

    rows = [
        [f"[{name}](#{name})", operators(pins, False), operators(pins, True)]
        for name, pins in pins_of(registry).items()
    ]
    yield from table([["backend", "faults on valid input", "crashes on invalid input"], *rows])


def findings_lines(registry: Registry) -> Iterator[str]:
    yield from overview_lines(registry)
    shutil.rmtree(SAVED_FINDINGS, ignore_errors=True)
    SAVED_FINDINGS.mkdir()
    with Session(registry, Settings()) as session:
        for name, pins in pins_of(registry).items():
            yield f"\n## {name}"
            numbers = Counter[str]()
            for subject, pin in pins:
                numbers[subject.op.name] += 1
                stem = f"{name}-{subject.op.name}-{numbers[subject.op.name]}"
                yield from finding_lines(session, subject, pin, SAVED_FINDINGS / (stem + SUFFIX))


def page(name: str, lines: Iterator[str]) -> str:
    before, _, after = (DOCS / name).read_text().partition(MARK)
    return before + MARK + "\n".join(lines) + "\n" + "".join(after.partition(END_MARK)[1:])


if __name__ == "__main__":
    for name, lines in (("backends.md", backend_lines), ("findings.md", findings_lines)):
        (DOCS / name).write_text(page(name, lines(load_registry())))
