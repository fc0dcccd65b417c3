"""The base of every adapter for a runtime that reads ONNX."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from opconform._backends.native import NativeLibrary
from opconform._backends.saved import SavedFailure, Standalone
from opconform._spec import Adapter, Array, Case, NotRun, Operator, Runner
from opconform._spec.errors import TooLarge, describe_error
from opconform._spec.requests import Deployed, Guarded, Invalid, asks_only_for

from .graph import build_model, feeds_of
from .node import libraries_of

Session = Callable[[Mapping[str, Array]], Sequence[Array]]


class OnnxAdapter(Adapter):
    """The base of an adapter for a runtime that reads ONNX, which need only define `load`."""

    static_shapes = False  # Whether it takes no others, and so needs a model for each shape.
    _checks: Sequence[str] = ("deployed",)  # Whatever a subclass lists in `checks`.

    def load(self, model: bytes) -> Session | NotRun:
        """Gives a function from the model's inputs, by name, to its outputs, in order."""
        raise NotImplementedError

    def load_for(self, model: bytes, example: Mapping[str, Array]) -> Session | NotRun:
        """As `load`. A runtime that compiles for given shapes takes them from these inputs."""
        return self.load(model)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        def session_for(case: Case) -> Session | NotRun:
            model = build_model(call, op, case, self.static_shapes)
            return self.load_for(model.SerializeToString(), feeds_of(case))

        if isinstance(first := session_for(case), NotRun):
            return first
        sessions = {self._shapes(case): first}

        def run(case: Case) -> Sequence[Array]:
            if (key := self._shapes(case)) not in sessions:
                if isinstance(session := session_for(case), NotRun):
                    raise TooLarge(session.reason)
                sessions[key] = session
            return sessions[key](feeds_of(case))

        return run

    def _shapes(self, case: Case) -> object:
        return self.static_shapes and tuple(x.shape for x in case.tensors.values())

    def _standalone(self, saved: SavedFailure) -> Standalone | None:
        from .folder import onnx_folder

        if not asks_only_for(saved.case, Deployed, Guarded, Invalid):
            return None
        try:
            files = onnx_folder(saved.call, saved.judge, saved.case, self.static_shapes)
        except Exception as error:  # A table that cannot build the model is itself the failure.
            why = f"building it raised {describe_error(error)}"
            return Standalone({}, f"ONNX test folder: none, since {why}")
        libraries = [
            *getattr(self, "libraries", ()),
            *libraries_of(saved.call, self.requires[0] if self.requires else ""),
        ]
        libraries += [saved.call.file()] if isinstance(saved.call, NativeLibrary) else []
        needs = f" (its nodes are in {', '.join(map(str, libraries))})" if libraries else ""
        files = {f"{saved.path.stem}/{name}": contents for name, contents in files.items()}
        return Standalone(files, f"ONNX test folder: {saved.path.with_suffix('')}{needs}")


class TakesLibraries(OnnxAdapter):
    """An adapter for a runtime that loads custom nodes from shared libraries."""

    libraries: tuple[Path, ...] = ()

    def with_libraries(self, paths: Sequence[Path | str]) -> Self:
        other = copy.copy(self)
        other.libraries += tuple(Path(path).absolute() for path in paths)
        return other
