"""TensorRT 10, 11 and RTX. A `call` is a NativeLibrary, or a function of a Graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opconform._backends.native import NativeLibrary, native_libraries
from opconform._backends.onnx import Session, TakesLibraries, build_model, feeds_of
from opconform._backends.onnx.node import libraries_of
from opconform._spec import Backend, Case, Invalid, NotRun, Operator, Runner
from opconform._spec.dtypes import ONNX_CODES, TABLE, Array

from . import IS_RTX, MODULE

if TYPE_CHECKING:
    from onnx import GraphProto

NO_GPU = "torch finds no CUDA GPU"
# Without a GPU: how many engines are built for an operator and dtype, from each source of cases.
SAMPLES = 3
NOT_SAMPLED = NotRun("unsupported", f"{NO_GPU}, so only a few engines are built")
# Without a GPU or example inputs: the extent that a dynamic axis is built for.
ASSUMED_EXTENT = 32


class TensorRTAdapter(TakesLibraries):
    """Builds TensorRT engines from ONNX models, and runs them where there is a GPU.

    Args:
        libraries: Libraries of TensorRT plugins to load.
        own_nodes: Run registered native kernels as plugins.
        tf32: Let TensorRT use TF32. Declare that Arithmetic too.
        optimization_level: The builder's. Levels pick different kernels, and 0 builds fastest.
    """

    requires = (MODULE, "onnx", "torch")
    dtypes = tuple(row.name for row in TABLE if row.tensorrt)
    builds_engines = True

    def __init__(
        self,
        libraries: Sequence[Path | str] = (),
        *,
        own_nodes: bool = False,
        tf32: bool = False,
        optimization_level: int = 0,
    ) -> None:
        self.libraries = tuple(Path(path).absolute() for path in libraries)
        self.checks = ("gradients",) if own_nodes else ()
        self._own_nodes, self._tf32, self._level = own_nodes, tf32, optimization_level
        self._sampled: dict[object, dict[bytes, tuple[str, Session | NotRun]]] = defaultdict(dict)
        self._latest: tuple[object, Session | NotRun] | None = None

    @property
    def only_builds(self) -> bool:
        return not _has_gpu()

    def unavailable(self, call: Any) -> str | None:
        paths = [path for path, _ in self._plugins(call)]
        missing = [f"the library {path} does not exist" for path in paths if not path.exists()]
        has_plugins = bool(paths) or isinstance(call, NativeLibrary)
        if IS_RTX and has_plugins:  # It would abort the process.
            missing.append("tensorrt is not installed, and tensorrt_rtx takes no plugins")
        if (has_plugins or not IS_RTX) and not _has_gpu():
            missing.append(NO_GPU)
        if isinstance(call, NativeLibrary) and (reason := call.unavailable("cuda")):
            missing.append(reason)
        if missing:
            return "; ".join(missing)
        self._load_libraries(call)  # One that does not load must fail here, and not in a case.
        return None

    def _plugins(self, call: Any) -> list[tuple[Path, str]]:
        """Each library, with the init function that may follow its name after a colon."""
        paths = (*self.libraries, *libraries_of(call, "tensorrt"))
        return [(x.with_name(x.name.partition(":")[0]), x.name.partition(":")[2]) for x in paths]

    def _load_libraries(self, call: Any) -> None:
        from .libraries import load_plugins

        for path, init in self._plugins(call):
            load_plugins(path, init)

    def load(self, model: bytes) -> Session | NotRun:
        return self._load(model, None, None)

    def load_for(self, model: bytes, example: Mapping[str, Array]) -> Session | NotRun:
        return self._load(model, example, None)

    def prepare(self, call: Any, op: Operator, case: Case) -> Runner | NotRun:
        from .libraries import missing_plugins

        # First of all, since whatever raises on invalid input counts as a pass.
        if Invalid.of(case) and not _has_gpu():
            return NotRun("unsupported", f"{NO_GPU} to run invalid input on")
        self._load_libraries(call)
        model = build_model(call, op, case)
        # A table may name more nodes than a library has.
        if self.libraries and not self._own_nodes and (missing := missing_plugins(model)):
            return NotRun("unsupported", f"its libraries have no plugin {missing[0]}")
        data = model.SerializeToString()
        loaded = self._shared(data, case, call) if _has_gpu() else self._sample(data, case)
        return loaded if isinstance(loaded, NotRun) else lambda case: loaded(feeds_of(case))

    def _shared(self, model: bytes, case: Case, call: Any) -> Session | NotRun:
        """Only among equal shapes, so that a case gets the same engine when it is replayed."""
        key = model, *(tensor.shape for tensor in case.tensors.values())
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._load(model, feeds_of(case), call)
        return self._latest[1]

    def _sample(self, model: bytes, case: Case) -> Session | NotRun:
        """Builds are slow and tell little, so only the first few distinct models get one."""
        sampled = self._sampled[case.op, case.dtype, case.stored is None]
        if model not in sampled and len(sampled) < SAMPLES:
            sampled[model] = case.fingerprint, self.load_for(model, feeds_of(case))
        fingerprint, answer = sampled.get(model, (None, NOT_SAMPLED))
        return answer if fingerprint == case.fingerprint else NOT_SAMPLED

    def _load(
        self, data: bytes, example: Mapping[str, Array] | None, call: Any
    ) -> Session | NotRun:
        import onnx

        from . import session

        own: list[Any] = [call] if isinstance(call, NativeLibrary) else []
        if self._own_nodes and not own:
            own = native_libraries(data)
        if reason := next(filter(None, map(self.unavailable, own or [None])), None):
            raise RuntimeError(reason)
        model = onnx.load_from_string(data)
        types = {v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)}
        if ONNX_CODES["float64"] in types:
            return NotRun("unsupported", "TensorRT has no float64")
        kernels = [library.file("cuda") for library in own]
        engines = session.Session(model, kernels, tf32=self._tf32, optimization_level=self._level)
        if _has_gpu():
            return engines
        engines.build(_assumed_inputs(model.graph) if example is None else example)
        return NotRun("built", f"built at optimization level {self._level}, but not run: {NO_GPU}")


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _assumed_inputs(graph: GraphProto) -> dict[str, Array]:
    """A build reads only their shapes, and the values of those that are shapes themselves."""
    weights = {tensor.name for tensor in graph.initializer}
    axes = {v.name: v.type.tensor_type.shape.dim for v in graph.input if v.name not in weights}
    return {
        name: np.broadcast_to(
            1, [axis.dim_value if axis.HasField("dim_value") else ASSUMED_EXTENT for axis in dims]
        )
        for name, dims in axes.items()
    }


BACKENDS = [
    Backend(
        "tensorrt", TensorRTAdapter(own_nodes=True), ["native", "tensorrt_node"], own_code=True
    ),
    Backend("tensorrt_builtin", TensorRTAdapter(), ["tensorrt_builtin", "onnx"]),
]
