"""One IPluginV3 for every kernel behind the C ABI."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform._backends.native import COUNTED, MAX_RANK, Buffer, KernelCall, node_type

from .api import TYPE_NAMES, TYPES, callback, granted, trt
from .memory import Block, on_stream, write_int64
from .nodes import Kernel, Signature
from .one_byte import carrier

VERSION = "1"
# Text, since TensorRT cuts integer fields to 32 bits.
FIELDS = ("attributes", "signature")


class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):  # type: ignore[misc]
    """A TensorRT plugin that calls a kernel through the C ABI.

    A kernel whose outputs are counted gets one more output, the count.
    """

    def __init__(self, kernel: Kernel, fields: Mapping[str, str], device: str, phase: Any) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self._kernel, self._fields, self._device, self._phase = kernel, fields, device, phase
        self._signature = Signature.decode(fields["signature"])
        self._dtypes = [carrier(output.dtype) for output in self._signature.outputs]
        self._dtypes += ["int64"] * self._signature.is_counted
        self.plugin_name, self.plugin_version = node_type(kernel.name), VERSION
        self.plugin_namespace = str(kernel.library)
        self.num_outputs = len(self._dtypes)
        # A PluginField only points to its data.
        self._data = {name: np.frombuffer(fields[name].encode(), np.uint8) for name in FIELDS}
        self._serialized = trt.PluginFieldCollection(
            [trt.PluginField(name, self._data[name], trt.PluginFieldType.CHAR) for name in FIELDS]
        )

    def get_capability_interface(self, kind: Any) -> Plugin:
        return self

    def clone(self) -> Plugin:
        return Plugin(self._kernel, self._fields, self._device, self._phase)

    def attach_to_context(self, context: Any) -> Plugin:
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._serialized

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        with callback():
            return [TYPES[dtype] for dtype in self._dtypes]

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Any, exprs: Any) -> list[Any]:
        with callback():
            return list(map(trt.DimsExprs, self.extents(inputs, exprs)))

    def extents(self, inputs: Sequence[Any], exprs: Any) -> list[list[Any]]:
        signature = self._signature

        @functools.cache
        def count(bound: int) -> Any:
            most = exprs.constant(bound)
            return exprs.declare_size_tensor(len(signature.outputs), most, most)

        def extent(value: int, origin: int) -> Any:
            if origin >= 0:
                return inputs[signature.present.index(origin // MAX_RANK)][origin % MAX_RANK]
            return count(value) if origin == COUNTED else exprs.constant(value)

        shapes = [list(map(extent, output.shape, output.origins)) for output in signature.outputs]
        return [*shapes, []] if signature.is_counted else shapes

    def supports_format_combination(self, position: int, tensors: Any, input_count: int) -> bool:
        """In a strongly typed network the inputs' types are given."""
        tensor = tensors[position].desc
        fits = position < input_count or tensor.type == TYPES[self._dtypes[position - input_count]]
        return fits and tensor.format == trt.TensorFormat.LINEAR

    def configure_plugin(self, inputs: Any, outputs: Any) -> None:
        """Each enqueue plans for itself, so no shape is remembered."""

    def on_shape_change(self, inputs: Any, outputs: Any) -> None:
        """As configure_plugin."""

    def set_tactic(self, tactic: int) -> None:
        """There is only one."""

    def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
        """enqueue allocates its own, since the largest input need not ask for the most."""
        return 0

    def enqueue(
        self,
        input_descs: Sequence[Any],
        output_descs: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        with callback(), on_stream(stream, self._device):
            count = 0
            try:
                count = self._run(input_descs, output_descs, inputs, outputs, stream)
            except ValueError:
                # The builder times a layer on arbitrary data, which a kernel may well reject.
                if self._phase == trt.TensorRTPhase.RUNTIME:
                    raise
            finally:
                if self._signature.is_counted:
                    write_int64(outputs[-1], count, self._device)

    def _run(
        self,
        input_descs: Sequence[Any],
        output_descs: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        stream: int,
    ) -> int:
        """Gives the count."""
        signature = self._signature
        host = [None if v is None else np.array(v, np.int64) for v in signature.host_values]
        buffers: list[Buffer | None] = [None] * (signature.present[-1] + 1)
        given = zip(signature.present, signature.dtypes, input_descs, inputs, host)
        for index, dtype, desc, address, values in given:
            if TYPE_NAMES[desc.type] != carrier(dtype):
                raise RuntimeError(f"input {index} came as {TYPE_NAMES[desc.type]}, not {dtype}")
            data = address if values is None else values.ctypes.data
            buffers[index] = Buffer(dtype, tuple(desc.dims), data)
        call = KernelCall(*self._kernel, buffers, self._fields["attributes"])
        for needed, declared, desc in zip(call.outputs, signature.outputs, output_descs):
            room = list(desc.dims)
            if COUNTED in declared.origins:
                room[0] = min(declared.shape[0], needed.shape[0])
            if list(needed.shape) != room:
                problem = f"gives shape {list(needed.shape)}, but the engine has room for {room}"
                raise RuntimeError(f"{self._kernel.name} {problem}")
        scratch = Block(call.workspace_bytes, self._device)
        call.run(outputs[: len(signature.outputs)], scratch.address, stream)
        return next((done.shape[0] for done in call.outputs if COUNTED in done.origins), 0)


class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
    """What TensorRT's parser asks for the plugin of one kernel.

    The namespace is the library's path, so two libraries may have kernels of one name.
    """

    def __init__(self, kernel: Kernel, device: str) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self._kernel, self._device = kernel, device
        self.name, self.plugin_version = node_type(kernel.name), VERSION
        self.plugin_namespace = str(kernel.library)
        self._declared = [
            trt.PluginField(name, np.zeros(0, np.uint8), trt.PluginFieldType.CHAR)
            for name in FIELDS
        ]
        self.field_names = trt.PluginFieldCollection(self._declared)

    def create_plugin(self, name: str, fields: Any, phase: Any) -> Plugin:
        with callback():
            # The parser ends a string with NUL, and a serialized engine does not.
            texts = {field.name: bytes(field.data).rstrip(b"\0").decode() for field in fields}
            return Plugin(self._kernel, texts, self._device, phase)


@functools.cache  # Which also keeps the creator alive: the registry does not.
def register_kernel(kernel: Kernel) -> Creator:
    creator = Creator(kernel, "cuda")
    answer = trt.get_plugin_registry().register_creator(creator, creator.plugin_namespace)
    granted(answer, f"register_creator of {creator.name}")
    return creator
