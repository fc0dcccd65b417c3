"""The files that a failure leaves, and how to run each of them."""

import hashlib
import re
import shlex
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from opconform._backends.native import NativeLibrary
from opconform._backends.onnx import OnnxAdapter
from opconform._backends.torch.adapter import TorchAdapter
from opconform._backends.torch.script import torch_script
from opconform._files import SUFFIX, encode
from opconform._spec import Case, Verdict, describe_error
from opconform._spec.requests import Guarded, Invalid, asks_only_for
from opconform._verdict import Judge

from .checks import Repro
from .settings import Settings
from .subject import Subject

FUNCTION_BACKEND = "function"  # The backend of opconform.check.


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
    if subject.backend.name == FUNCTION_BACKEND:
        made.lines.append(f"replay: the same opconform.check call with cases=[{str(made.path)!r}]")
    else:
        command = ["opconform", "replay", str(made.path), "--backend", subject.backend.name]
        command += ["--unpinned"] * settings.unpinned
        command += [word for module in plugins for word in ("--plugin", module)]
        made.lines.append(f"replay: {prefix}{shlex.join(command)}")
    assert subject.implementation is not None
    call, adapter = subject.implementation.call, subject.backend.adapter
    if isinstance(adapter, TorchAdapter):
        script = torch_script(call, subject.op, case, verdict, adapter.placement, list(plugins))
        if script:
            path = made.path.with_suffix(".py")
            made.files[path.name] = script.encode()
            made.lines.append(f"script: {prefix}python {shlex.quote(str(path))}")
    elif isinstance(adapter, OnnxAdapter) and asks_only_for(case, Guarded, Invalid):
        made.lines.append(f"ONNX test folder: {_add_onnx_folder(made, subject, call, case, judge)}")
    return made


def _add_onnx_folder(made: Repro, subject: Subject, call: object, case: Case, judge: Judge) -> str:
    from opconform._backends.onnx.folder import onnx_folder

    try:
        files = onnx_folder(call, judge, case)
    except Exception as error:  # A table that cannot build the model is itself the failure.
        return f"none, since building it raised {describe_error(error)}"
    made.files |= {f"{made.path.stem}/{name}": contents for name, contents in files.items()}
    libraries = [*getattr(subject.backend.adapter, "libraries", ())]
    libraries += [call.file()] if isinstance(call, NativeLibrary) else []
    needs = f" (its nodes are in {', '.join(map(str, libraries))})" if libraries else ""
    return f"{made.path.with_suffix('')}{needs}"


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
