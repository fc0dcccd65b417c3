"""The third stage: a serialized engine runs on the GPU."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from opconform._spec import Array, dtype_name, numpy_dtype
from opconform._spec.errors import Violation

from .api import LOG, TYPE_NAMES, Refused, callback, granted, stage, trt
from .memory import Block
from .profile import Feeds


class Output(trt.IOutputAllocator):  # type: ignore[misc]
    """The allocator of one output of an engine.

    Where the shape depends on the data, TensorRT asks for the memory while it runs.
    """

    def __init__(self, dtype: str, shape: Sequence[int], device: str) -> None:
        trt.IOutputAllocator.__init__(self)
        self._dtype, self._device = numpy_dtype(dtype), device
        self.shape = None if -1 in shape else tuple(shape)
        self.block = Block(math.prod(self.shape or ()) * self._dtype.itemsize, device)

    def reallocate_output_async(
        self, name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        with callback():
            self.block = Block(size, self._device, max(alignment, 256))
            return self.block.address

    def notify_shape(self, name: str, shape: Any) -> None:
        self.shape = tuple(shape)

    def read(self) -> Array:
        return self.block.read(granted(self.shape, "notify_shape"), self._dtype)


@functools.cache
def _runtime() -> Any:
    return trt.Runtime(LOG)


@functools.cache
def _stream() -> Any:
    return torch.cuda.Stream()


class Engine:
    """A TensorRT engine that is loaded and ready to run. Every call uses one execution context."""

    def __init__(self, plan: bytes, output_names: Sequence[str]) -> None:
        with stage("load the engine"):
            engine = granted(_runtime().deserialize_cuda_engine(plan), "deserialize_cuda_engine")
            self._engine = engine
            self._context = granted(engine.create_execution_context(), "create_execution_context")
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        self._inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._output_names = output_names
        self._outputs: list[Output] = []  # The context keeps bare pointers to these.

    def __call__(self, feeds: Feeds) -> list[Array]:
        with stage("execute the engine"), torch.cuda.stream(_stream()):
            inputs = {name: self._bind_input(name, feeds[name]) for name in self._inputs}
            self._outputs = [self._bind_output(name) for name in self._output_names]
            launched = self._context.execute_async_v3(_stream().cuda_stream)
            _stream().synchronize()
            granted(launched, "execute_async_v3")
            results = [output.read() for output in self._outputs]
        for name, block in inputs.items():
            if block.read(feeds[name].shape, feeds[name].dtype).tobytes() != feeds[name].tobytes():
                raise Violation(f"modified its input {name}")
        return results

    def _bind_input(self, name: str, tensor: Array) -> Block:
        if dtype_name(tensor) != self._dtype(name):
            raise Refused(f"it takes {name} as {self._dtype(name)}, not {dtype_name(tensor)}")
        block = Block.holding(tensor, self._device(name))
        granted(self._context.set_input_shape(name, tensor.shape), f"set_input_shape of {name}")
        self._set_address(name, block)
        return block

    def _bind_output(self, name: str) -> Output:
        shape = tuple(self._context.get_tensor_shape(name))
        output = Output(self._dtype(name), shape, self._device(name))
        if output.shape is None:
            granted(self._context.set_output_allocator(name, output), "set_output_allocator")
        else:
            self._set_address(name, output.block)
        return output

    def _set_address(self, name: str, block: Block) -> None:
        answer = self._context.set_tensor_address(name, block.address)
        granted(answer, f"set_tensor_address of {name}")

    def _dtype(self, name: str) -> str:
        return TYPE_NAMES[self._engine.get_tensor_dtype(name)]

    def _device(self, name: str) -> str:
        on_host = self._engine.get_tensor_location(name) == trt.TensorLocation.HOST
        return "cpu" if on_host else "cuda"
