"""The files that a failure leaves, and how to run each of them."""

import hashlib
import re
import shlex
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from opconform._backends.saved import SavedFailure
from opconform._files import SUFFIX, encode
from opconform._spec import Case, Verdict
from opconform._verdict import Judge

from .checks import Repro
from .settings import Settings
from .subject import Subject


def repro(
    subject: Subject, check: str, case: Case, verdict: Verdict, settings: Settings, judge: Judge
) -> Repro:
    contents = encode(case, check)
    label = f"{case.op}-{check}-{subject.backend.name}-{case.dtype}"
    name = (
        re.sub(r"[^\w-]", "_", label)[:150] + f"-{hashlib.sha256(contents).hexdigest()[:8]}{SUFFIX}"
    )
    made = Repro(settings.failure_folder.absolute() / name, {name: contents})
    plugins = dict(_plugins(subject))
    folders = ":".join(dict.fromkeys(str(f) for f in plugins.values() if f))
    prefix = f"PYTHONPATH={shlex.quote(folders)}:$PYTHONPATH " if folders else ""
    if settings.by_check:
        made.lines.append(f"replay: the same opconform.check call with cases=[{str(made.path)!r}]")
    else:
        command = ["opconform", "replay", str(made.path), "--backend", subject.backend.name]
        command += ["--unpinned"] * settings.unpinned
        command += [word for module in plugins for word in ("--plugin", module)]
        made.lines.append(f"replay: {prefix}{shlex.join(command)}")
    assert subject.implementation is not None
    saved = SavedFailure(
        subject.implementation.call, case, verdict, judge, made.path, list(plugins), prefix
    )
    write = getattr(subject.backend.adapter, "_standalone", None)
    if standalone := write and write(saved):
        made.files |= standalone.files
        made.lines.append(standalone.line)
    return made


def _plugins(subject: Subject) -> Iterator[tuple[str, Path | None]]:
    """The modules that no entry point loads, each with the folder to import it from."""
    installed = {point.module.split(".")[0] for point in entry_points(group="opconform")}
    for entry in (subject.op, subject.backend, subject.implementation):
        name = subject.registry.origins.get(id(entry), "")
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and name.split(".")[0] not in installed:
            path = Path(file).absolute()
            name = path.stem if name == "__main__" else name
            yield name, path.parents[name.count(".") + (path.stem == "__init__")]
