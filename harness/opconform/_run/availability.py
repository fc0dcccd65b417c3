"""Whether this machine can run a backend: its runtime may be there, absent or broken."""

from dataclasses import dataclass, field

from opconform._process import Raised, Worker, WorkerCrash

from .checks import Check
from .execute import Probe
from .subject import Subject


@dataclass
class Availability:
    """Whether this machine can run a backend. With no `problem`, cases can be tried."""

    versions: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    is_broken: bool = False  # It is installed, so its problem is a failure.
    only_builds: bool = False


def find_availability(subject: Subject, check: Check, worker: Worker) -> Availability:
    assert subject.implementation is not None
    versions: dict[str, str] = {}
    for module in (
        *subject.backend.adapter.requires,
        *subject.implementation.requires,
        *check.requires,
    ):
        imported = worker.load(module)
        if imported.problem:
            return Availability(versions, imported.problem, not imported.is_absent)
        if imported.version:
            versions[module] = imported.version
    try:
        probe: Probe = worker.call(subject.backend.name, subject.op.name, None, patience=10)
    except (WorkerCrash, Raised) as error:
        return Availability(versions, f"looking for the runtime failed: {error}", is_broken=True)
    return Availability(
        versions | probe.versions, probe.why_unavailable, probe.is_broken, probe.only_builds
    )
